"""The true plant, simulated by SciPy. It stands in for the hardware: the controller sees only its sensor."""

from pathlib import Path

import numpy as np
from scipy.integrate import odeint

DT = 1.0
NOISE = 0.05


class Rig:
    def __init__(self, upper: float, level: float, seed: int) -> None:
        self.levels = np.array([upper, level])
        self._rng = np.random.default_rng(seed)

    def measure(self) -> float:
        return float(self.levels[1] + NOISE * self._rng.normal())

    def run(self, pump: float) -> None:
        """For one sample time."""

        def rates(levels: np.ndarray, _: float) -> list[float]:
            transfer, drain = [0.3, 0.25] * np.sqrt(np.maximum(levels, 0))
            return [1.2 * pump - transfer, transfer - drain]

        self.levels = odeint(rates, self.levels, [0, DT])[-1]


def record_experiment(path: Path) -> None:
    """Random steps of the pump, as a CSV file."""
    rig, rows = Rig(2.0, 3.0, seed=0), []
    for row, pump in enumerate(np.repeat(np.random.default_rng(1).uniform(0.1, 0.8, 20), 15)):
        rows.append((row * DT, pump, rig.measure()))
        rig.run(pump)
    np.savetxt(path, rows, "%.5g", ",", header="t,pump,level", comments="")
