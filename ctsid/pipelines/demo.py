"""The ABC paper's example: z'' = -2 z - 3 z' + u + 4 z'^2 + 10 z u + 2.5 u^3, measured with noise."""

import math
from typing import Any

import numpy as np
from scipy.integrate import odeint
from scipy.interpolate import CubicSpline

from ctsid.data.records import Dataset, Record
from ctsid.errors import CtsidError
from ctsid.expr.equations import Equation, Estimate
from ctsid.pipelines.gallery import Example
from ctsid.pipelines.jobs import settings_for
from ctsid.work import keyed_rng

PAPER_TERMS = {"y": -2.0, "y'": -3.0, "u": 1.0, "y'^2": 4.0, "y*u": 10.0, "u^3": 2.5}
"""The true coefficients. They serve to score a result, never to find one."""
PAPER_EQUATION = Equation("y''", tuple(Estimate(*term, None, None) for term in PAPER_TERMS.items()))

SETTINGS = {"order": 2}
"""All that the demo tells the identification."""

_SAMPLE_TIME = 0.01
_KNOT_SPACING = 0.025
_ESCAPE_SPEED = 10.0
_STRETCH = 1000
_MOST_REDRAWS = 10_000


def job(name: str | None, seed: int) -> tuple[Dataset, Any]:
    """The data and settings of the paper's example, or of the gallery's by that name."""
    if name is None:
        return paper_record(seed), settings_for("ode", SETTINGS | {"seed": seed})
    example = Example(name)
    return example.data(seed), settings_for("ode", {"model": example.model, "seed": seed})


def paper_record(seed: int = 0, snr_db: float = 20.0, samples: int = 1000) -> Dataset:
    """One experiment from rest, with channels t, u and y. An infinite `snr_db` gives the true output.

    The input is a cubic spline through uniform random knots. One seed gives the same input and the
    same noise, apart from its scale, at every `snr_db`.
    """
    time = _SAMPLE_TIME * np.arange(samples)
    inputs, truth = _experiment(seed, time)
    deviation = truth.std() * 10 ** (-snr_db / 20)
    outputs = truth + deviation * keyed_rng(seed, "paper noise").standard_normal(samples)
    return Dataset((Record(time, inputs[:, None], outputs[:, None]),), ("u",), ("y",), "t", _SAMPLE_TIME)


def _experiment(seed: int, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The input and the true output. Some inputs make the system escape in finite time.

    A long record would hardly ever be free of those, so it is integrated in stretches, and only the
    two stretches that lead up to an escape are drawn again.
    """
    rng = keyed_rng(seed, "paper input")
    knot_times = _KNOT_SPACING * np.arange(math.ceil(time[-1] / _KNOT_SPACING) + 2)
    knots = rng.uniform(-1, 1, len(knot_times))
    states = np.zeros((len(time), 2))
    start = 0
    for _ in range(_MOST_REDRAWS):
        inputs = CubicSpline(knot_times, knots)(time)
        escape = _integrate(CubicSpline(time, inputs), states, start)
        if escape is None:
            return inputs, states[:, 0]
        first, last = (escape - _STRETCH) * _SAMPLE_TIME, (escape + _STRETCH) * _SAMPLE_TIME
        redrawn = (knot_times >= first) & (knot_times <= last)
        knots[redrawn] = rng.uniform(-1, 1, redrawn.sum())
        # A knot also bends the spline before it, though not as far back as a whole stretch.
        start = max(0, escape - 2 * _STRETCH)
    raise CtsidError(f"The system escaped on {_MOST_REDRAWS:,} inputs. Try another seed.")


def _integrate(spline: CubicSpline, states: np.ndarray, start: int) -> int | None:
    """Fill `states` from row `start` on. Returns the first row of a stretch that escapes, if one does."""
    for first in range(start, len(states) - 1, _STRETCH):
        cubics = spline.c[:, first : first + _STRETCH].T.tolist()
        times = _SAMPLE_TIME * np.arange(len(cubics) + 1)
        stretch = odeint(_slope, states[first], times, args=(cubics,), rtol=1e-10, atol=1e-12)
        if np.abs(stretch[:, 1]).max() >= _ESCAPE_SPEED:
            return first
        states[first : first + len(times)] = stretch
    return None


def _slope(state: np.ndarray, time: float, cubics: list[list[float]]) -> tuple[float, float]:
    # Plain floats: a call of the spline itself would cost ten times as much as all of this.
    piece = min(int(time / _SAMPLE_TIME), len(cubics) - 1)
    a, b, c, d = cubics[piece]
    since = time - piece * _SAMPLE_TIME
    u = ((a * since + b) * since + c) * since + d
    z, speed = state.tolist()
    # The cap only keeps an escape finite. Such a stretch is thrown away.
    return speed, -2 * z - 3 * speed + u + 4 * min(speed, _ESCAPE_SPEED) ** 2 + 10 * z * u + 2.5 * u**3
