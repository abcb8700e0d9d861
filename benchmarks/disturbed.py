"""Plants that a disturbance drives, in open and closed loop. Fine Euler-Maruyama steps make the truth."""

from dataclasses import dataclass

import numpy as np

from benchmarks.systems import places_of
from ctsid.work import keyed_rng

_SUBSTEPS = 20


@dataclass(frozen=True)
class Disturbed:
    """y⁽ⁿ⁾ = Σ coefficient × term + disturbance, with an input that is held between samples."""

    order: int
    terms: dict[str, float]
    dt: float
    size: float
    """A slow disturbance's deviation, or a white one's intensity."""
    memory: float
    """The disturbance's time constant; zero for white."""
    sensor: float
    level: float
    dwell: tuple[int, int]
    """The reference moves within ±level, and rests for this many rows."""
    control: tuple[float, float] | None = None
    """A PI controller's gain and integral time. Without it the reference is the input."""
    samples: int = 2000

    def record(self, seed: int) -> dict[str, np.ndarray]:
        rng, rows = keyed_rng(seed, "disturbed", *self.terms), self.samples
        reference = np.repeat(rng.uniform(-self.level, self.level, rows), rng.integers(*self.dwell, rows))
        products = [(coefficient, places_of(name, self.order)) for name, coefficient in self.terms.items()]
        h = self.dt / _SUBSTEPS
        kept = np.exp(-h / self.memory) if self.memory else 0.0
        fresh = self.size * (np.sqrt(1 - kept**2) if self.memory else h**-0.5)
        shocks = (fresh * rng.standard_normal((rows, _SUBSTEPS))).tolist()
        y, u = self.sensor * rng.standard_normal(rows), reference[:rows].copy()
        x, load, integral = [0.0] * self.order, self.size * rng.standard_normal(), 0.0

        def slope(state: list[float], push: float) -> list[float]:
            values, total = [*state, push], load
            for product, places in products:
                for place in places:
                    product *= values[place]
                total += product
            return [*state[1:], total]

        for k in range(rows):
            y[k] += x[0]
            if self.control:
                integral += self.dt * (reference[k] - y[k]) / self.control[1]
                u[k] = self.control[0] * (reference[k] - y[k] + integral)
            push = float(u[k])
            for shock in shocks[k]:
                load = kept * load + shock
                middle = [a + h / 2 * b for a, b in zip(x, slope(x, push), strict=True)]
                x = [a + h * b for a, b in zip(x, slope(middle, push), strict=True)]
        return {"t": self.dt * np.arange(rows), "u": u, "y": y}


_LAG = {"y": -1 / 3, "u": 2 / 3}
_CUBIC_LAG = {"y": -0.5, "u": 1.0, "y^3": -0.8}
_DUFFING = {"y": -1.0, "y'": -0.4, "u": 1.0, "y^3": -1.0}
_BILINEAR = {"y": -1.0, "u": 1.5, "y*u": -0.4}

DISTURBED = {
    "Lag under PI control, slow load": Disturbed(1, _LAG, 0.2, 0.133, 6, 0.02, 0.5, (150, 400), (1.5, 3)),
    "Cubic lag, slow load": Disturbed(1, _CUBIC_LAG, 0.1, 0.15, 4, 0.02, 1.5, (10, 60)),
    "Cubic lag under PI control": Disturbed(1, _CUBIC_LAG, 0.1, 0.15, 4, 0.02, 1.0, (30, 90), (1.5, 2)),
    "Duffing, white force": Disturbed(2, _DUFFING, 0.1, 0.1, 0, 0.02, 1.2, (10, 60)),
    "Duffing under PI control": Disturbed(2, _DUFFING, 0.1, 0.1, 0, 0.02, 1.0, (40, 120), (0.8, 5)),
    "Bilinear lag, white force": Disturbed(1, _BILINEAR, 0.1, 0.1, 0, 0.03, 1.0, (10, 60)),
    "Bilinear lag under PI control": Disturbed(1, _BILINEAR, 0.1, 0.1, 0, 0.03, 0.7, (30, 90), (1.0, 1.5)),
}
