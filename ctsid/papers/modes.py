"""A structure's mode, polished by the core's fitter: its BIC, its neighbours and its curvature."""

import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset
from ctsid.engine.simulator import Solver
from ctsid.inference.fitting import fitted
from ctsid.inference.objective import Fit
from ctsid.model.family import Family
from ctsid.proposers.annealing import with_matched_noise
from ctsid.proposers.equations.losses import Evidence
from ctsid.proposers.equations.moves import Linearisation
from ctsid.proposers.gains import inflation_of
from ctsid.proposers.study import Study

_GAIN = 0.02
"""A fall of the deviance that is too small to matter beside a term's price."""
_ITERATIONS = 40


class ScoredFit(Struct, frozen=True, eq=False):
    fit: Fit
    """The noises' sizes are among its free parameters."""
    bic: float
    """With the prior odds against each term. Infinite if the model diverges."""


class Polisher:
    """`free` masks leave the noises out, as everywhere in the paper's methods."""

    def __init__(self, study: Study, family: Family, data: Dataset) -> None:
        self.noises, self._values = family.of_kind("noise"), family.values()
        self.objective = study.objective(family.where(self.noises, lambda _: {"status": "free"}), data)
        self.simulations = 0

    def free(self, fit: Fit) -> np.ndarray:
        return fit.free & ~self.noises

    def polished(self, free: np.ndarray, guesses: Iterable[np.ndarray], solver: Solver) -> ScoredFit:
        """The best of the optima that lie downhill of the guesses."""
        modes = (self._polished(free, theta, solver) for theta in guesses)
        return min(modes, key=lambda mode: mode.bic)

    def linearised(self, mode: ScoredFit) -> Linearisation | None:
        self.simulations += 1 + int((~self.objective.family.having("fixed")).sum())
        return Linearisation.about(self.objective, Evidence(), mode.fit) if mode.bic < math.inf else None

    def inflation(self, mode: ScoredFit) -> float:
        """The rows for each independent one."""
        return inflation_of(self.objective, mode.fit)

    def information(self, mode: ScoredFit) -> np.ndarray:
        """The curvature at the mode, in the free parameters' own units: the inverse of their covariance."""
        free = self.free(mode.fit)
        units, quadratic = (
            self.objective.coordinates.units(mode.fit.theta)[free],
            self.objective.quadratic(mode.fit, free),
        )
        return (quadratic.curvature.dense() if quadratic else np.eye(len(units))) / np.outer(units, units)

    def _polished(self, free: np.ndarray, theta: np.ndarray, solver: Solver) -> ScoredFit:
        objective, theta = self.objective, np.where(free, theta, self._values)
        theta[self.noises] = objective.family.spreads
        start = with_matched_noise(objective, Fit(theta, free | self.noises, solver))
        fit = fitted(objective, start, _GAIN, _ITERATIONS)
        self.simulations += fit.simulations
        return ScoredFit(structs.replace(fit, simulations=0), Evidence().score(objective, fit))
