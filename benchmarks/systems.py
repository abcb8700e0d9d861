"""Known systems, and noisy records of them. SciPy integrates the truth, so it owes nothing to the kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import odeint
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from ctsid.data.records import Dataset, Record
from ctsid.work import keyed_rng

Signal = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def smooth(spacing: float, amplitude: float = 1.0) -> Signal:
    """A cubic spline through uniform random knots."""

    def signal(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        knots = np.arange(time[0], time[-1] + 2 * spacing, spacing)
        return CubicSpline(knots, rng.uniform(-amplitude, amplitude, len(knots)))(time)

    return signal


def sines(*rates: float, amplitude: float = 1.0) -> Signal:
    return lambda time, rng: amplitude * sum(np.sin(rate * time + rng.uniform(0, 6.28)) for rate in rates)


def stairs(rows: int, amplitude: float = 1.0) -> Signal:
    return lambda time, rng: np.repeat(rng.uniform(-amplitude, amplitude, len(time)), rows)[: len(time)]


def places_of(monomial: str, order: int) -> list[int]:
    """The factors of a term such as `y^2*u'`, as places in [y, y', ..., u, u']."""
    places = []
    for factor in monomial.split("*") if monomial != "1" else ():
        signal, _, count = factor.partition("^")
        places += [signal.count("'") + order * signal.startswith("u")] * int(count or 1)
    return places


@dataclass(frozen=True)
class Known:
    """y⁽ⁿ⁾ = Σ coefficient × term, started from a random state of the given size."""

    order: int
    terms: dict[str, float]
    dt: float
    signal: Signal | None
    samples: int = 1000
    start: float = 0.3
    held: bool = False
    """The input is constant between samples instead of a spline through them."""

    def response(self, time: np.ndarray, inputs: np.ndarray, state: np.ndarray) -> np.ndarray:
        products = [(coefficient, places_of(name, self.order)) for name, coefficient in self.terms.items()]
        cubics = [[0, 0, 0, u] for u in inputs] if self.held else CubicSpline(time, inputs).c.T.tolist()

        def slope(x: np.ndarray, moment: float) -> list[float]:
            piece = min(int((moment - time[0]) / self.dt), len(time) - 2)
            (a, b, c, d), s = cubics[piece], moment - time[0] - piece * self.dt
            values = [*x.tolist(), ((a * s + b) * s + c) * s + d, (3 * a * s + 2 * b) * s + c]
            total = 0.0
            for product, places in products:
                for place in places:
                    product *= values[place]
                total += product
            return [*values[1 : self.order], total]

        return odeint(slope, state, time, rtol=1e-8, atol=1e-10, hmax=self.dt, mxstep=5000)[:, 0]

    def record(self, seed: int, snr_db: float = 20.0, colour: float = 0.0) -> Dataset:
        rng = keyed_rng(seed, *self.terms)
        time = self.dt * np.arange(self.samples)
        inputs = self.signal(time, rng) if self.signal else np.zeros(self.samples)
        truth = self.response(time, inputs, self.start * rng.uniform(-1, 1, self.order))
        names = ("u",) if self.signal else ()
        record = Record(
            time, inputs[:, None][:, : len(names)].copy(), noisy(truth, snr_db, colour, rng)[:, None]
        )
        return Dataset((record,), names, ("y",), "t", self.dt)


def noisy(truth: np.ndarray, snr_db: float, colour: float, rng: np.random.Generator) -> np.ndarray:
    """With stationary AR(1) noise whose coefficient is `colour`."""
    noise = lfilter([np.sqrt(1 - colour**2)], [1, -colour], rng.standard_normal(len(truth) + 500))[500:]
    return truth + truth.std() * 10 ** (-snr_db / 20) * noise


DEVELOPMENT = {
    "Bilinear lag": Known(1, {"y": -1.5, "u": 2, "y*u": -0.8}, 0.05, smooth(0.5)),
    "Cubic lag, slow sampling": Known(1, {"y": -1, "y^3": -0.5, "u": 1.5}, 0.5, smooth(1.5, 2)),
    "Logistic growth, stepped input": Known(
        1, {"1": 0.6, "y": -0.5, "y^2": -0.4, "u": 0.5}, 0.1, stairs(25), held=True
    ),
    "Lightly damped Duffing": Known(2, {"y": -1, "y'": -0.06, "y^3": -0.5, "u": 1}, 0.15, smooth(1.2, 0.5)),
    "Bistable Duffing": Known(2, {"y": 1, "y'": -0.3, "y^3": -1, "u": 1}, 0.1, smooth(1.5, 0.6)),
    "Forced Van der Pol": Known(2, {"y": -1, "y'": 1, "y^2*y'": -1, "u": 1}, 0.1, smooth(1.0, 1.5)),
    "Free Van der Pol": Known(2, {"y": -1, "y'": 2, "y^2*y'": -2}, 0.05, None, start=1.0),
    "Cubic damper, fast sampling": Known(
        2, {"y": -4, "y'": -0.5, "y'^3": -0.3, "u": 4}, 0.005, smooth(0.6, 1.5), samples=6000
    ),
    "Two sines only": Known(2, {"y": -2, "y'": -0.8, "y^3": -1, "u": 2}, 0.05, sines(0.7, 1.9), start=1.0),
    "Lead with a square": Known(2, {"y": -3, "y'": -2, "u": 3, "u'": 1, "y^2": -0.8}, 0.05, smooth(0.5)),
    "Third-order servo": Known(3, {"y": -2, "y'": -4, "y''": -2, "y^3": -1, "u": 3}, 0.08, smooth(0.8, 1.2)),
    "Resonance behind a lag": Known(
        3, {"y": -4, "y'": -4.4, "y''": -1.4, "u": 4, "u^2": 1.5}, 0.1, smooth(0.7)
    ),
}
"""The systems that were in view while the method was built."""

UNSEEN = {
    "Second-order reaction": Known(1, {"1": 1, "y^2": -1, "u": 0.6, "y*u": -0.4}, 0.08, smooth(0.9)),
    "Softening spring with a bias": Known(
        2, {"1": 0.5, "y": -6, "y'": -1, "y^2": 1.5, "u": 3}, 0.04, smooth(0.5)
    ),
    "Parametric drive": Known(2, {"y": -9, "y'": -0.9, "y*u": 3, "u": 5}, 0.06, smooth(0.4)),
    "Three lags with nonlinear damping": Known(
        3, {"y": -6, "y'": -8, "y''": -3, "y'^3": -2, "u": 8}, 0.05, smooth(0.6, 1.5)
    ),
}
"""Systems that played no part in building the method."""
