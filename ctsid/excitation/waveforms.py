"""Inputs within a rig's bounds.

The search works on levels, (rows, inputs). `limited` makes any levels admissible, and `played` turns those
into the samples of the file.
"""

import numpy as np
from numba import njit

from ctsid.excitation.rig import Rig
from ctsid.numba_cache import cached

_ROUNDING = np.convolve([1, 2, 1], [1, 4, 1]) / 24
"""The spline through samples filtered by (1, 4, 1)/6 is the B-spline whose coefficients are the unfiltered
ones, so it keeps within their bounds and their rates. (1, 2, 1)/4 removes the fastest alternation, on which
a spline, straight lines and steps would disagree."""
_CALM_ROWS = 5
"""At either end of a cubic input. The spline's end conditions then agree with the B-spline's."""


def limited(rig: Rig, levels: np.ndarray) -> np.ndarray:
    """Starting from rest, and within the bounds on the inputs and their rates."""
    calm = np.array([_CALM_ROWS * (hold == "cubic") for hold in rig.holds])
    struck = np.array([hold == "impulse" for hold in rig.holds])
    return _followed(levels, rig.rest, rig.inputs, rig.rates * rig.dt, np.maximum(calm, ~struck), calm)


def played(rig: Rig, levels: np.ndarray) -> np.ndarray:
    """The samples for `limited` levels. Between them, too, each input's hold keeps within the bounds."""
    samples, edge = levels.copy(), len(_ROUNDING) // 2
    for index, hold in enumerate(rig.holds):
        if hold == "cubic":
            rounded = np.convolve(levels[:, index], _ROUNDING, "valid")
            samples[edge:-edge, index] = rounded.clip(*rig.inputs[:, index])
    return samples


def resting(rig: Rig) -> np.ndarray:
    return np.tile(rig.rest, (rig.rows, 1))


def shrunk(rig: Rig, levels: np.ndarray, factor: float) -> np.ndarray:
    return limited(rig, rig.rest + factor * (levels - rig.rest))


def random_steps(rig: Rig, dwell: float, rng: np.random.Generator, binary: bool = False) -> np.ndarray:
    """Each input goes to a new level, uniform within its bounds or on one, every `dwell` rows on average."""
    changes = rng.random((rig.rows, len(rig.holds))) * dwell < 1
    shares = rng.random(changes.shape)
    latest = np.maximum.accumulate(changes * np.arange(rig.rows)[:, None])
    shares = np.take_along_axis(np.rint(shares) if binary else shares, latest, axis=0)
    levels = rig.inputs[0] + shares * (rig.inputs[1] - rig.inputs[0])
    return limited(rig, levels * (changes | [hold != "impulse" for hold in rig.holds]))


def square_wave(rows: int, periods: np.ndarray, duty: float, phase: float) -> np.ndarray:
    """True while it is high. Its period sweeps from the first of the two `periods` to the second."""
    cycles = phase + np.cumsum(1 / np.geomspace(periods[0], periods[1], rows))
    return cycles % 1 < duty


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (max(high, low) / low) ** rng.random())


@cached(njit, nogil=True)
def _followed(
    levels: np.ndarray,
    rest: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    lead: np.ndarray,
    tail: np.ndarray,
) -> np.ndarray:
    """Each input follows its levels as closely as it may, but keeps still in its `lead` and `tail` rows."""
    followed = np.empty_like(levels)
    for index in range(len(rest)):
        value = rest[index]
        for row in range(len(levels)):
            if lead[index] <= row <= len(levels) - tail[index]:
                wanted = min(max(levels[row, index], bounds[0, index]), bounds[1, index])
                value = min(max(wanted, value + steps[0, index]), value + steps[1, index])
            followed[row, index] = value
    return followed
