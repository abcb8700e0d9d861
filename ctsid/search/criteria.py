"""What the search minimises: the evidence, or the free-run error on rows left out."""

import math
from dataclasses import dataclass

import numpy as np

from ctsid.inference.objective import Fit, Objective
from ctsid.inference.resampling import cross_validated
from ctsid.inference.safety import is_safe
from ctsid.model.family import NOISE_MODEL, PROCESS_NOISE, STRUCTURE, Family, Kind
from ctsid.model.noise import NOISE_FLOOR
from ctsid.search.tuning import TUNING


@dataclass(frozen=True)
class Evidence:
    """Minus twice the log of a structure's prior times its evidence, by Schwarz's approximation."""

    needs_process_noise: bool = False
    name = "evidence"

    def chosen(self, family: Family) -> np.ndarray:
        """The parameters that moves may add or drop."""
        kinds: tuple[Kind, ...] = (*STRUCTURE, "colour", "disturbance", "load")
        return family.having("optional") & family.of_kind(*kinds)

    def inflation(self, objective: Objective) -> float:
        """The deviance that counts as one unit of score."""
        return 1.0

    def prices(self, objective: Objective, fit: Fit) -> np.ndarray:
        """What each parameter adds to the score when it is free, under the fit's noise."""
        family, rows = objective.family, objective.rows
        # Slow noise leaves fewer independent rows, and so a wider posterior for each term.
        lags = fit.theta[family.of_kind("colour")]
        memory = np.clip(np.log((1 + lags) / (1 - lags)).sum() / len(family.spreads), 0, math.log(rows) / 2)
        # Schwarz's is a large-sample rule. With few rows to spare, fitting noise lowers the deviance more.
        spare = rows - family.having("free").sum() - 3 * len(family.spreads)
        return min(rows / max(spare, 1), 3) * (
            math.log(rows) - memory * family.of_kind("term") + family.costs()
        )

    def score(self, objective: Objective, fit: Fit) -> float:
        family = objective.family
        chosen = fit.theta[family.of_kind("disturbance", "load")].any()
        if self.needs_process_noise and not (chosen or family.states_process_noise):
            return math.inf
        # The default priors only steady a fit, but one that the user gave is part of the evidence.
        stated = fit.free & ~family.priors.broad & ~family.of_kind(*NOISE_MODEL)
        penalty = family.priors.penalties(fit.theta)[stated].sum() + family_cost(family)
        own = fit.free & (np.arange(len(fit.free)) >= family.space.shared)
        if len(objective.samples.edges) == 2 or not own.any() or not math.isfinite(fit.deviance):
            return float(fit.deviance + penalty + self.prices(objective, fit)[fit.free].sum())
        # Each experiment's own parameters see few rows, and absorb more under one noise model than another.
        quadratic = objective.quadratic(fit, own)
        volume = math.inf if quadratic is None else np.linalg.slogdet(quadratic.curvature)[1]
        return float(fit.deviance + penalty + volume + self.prices(objective, fit)[fit.free & ~own].sum())


@dataclass(frozen=True)
class FreeRun:
    """For data that no candidate fits: the same rule on the cross-validated error, as if of few rows."""

    rows: float
    """How many independent ones each output counts as."""
    safe: bool = False
    """Whether a structure that can run away is ruled out. The check costs more than a fit."""
    name = "free-run"

    @classmethod
    def suiting(cls, objective: Objective, fit: Fit) -> "FreeRun":
        """Cross-validation cannot see the luck in choosing terms, and slow residuals bring much of it."""
        errors, (fewest, most) = (
            np.nan_to_num(objective.errors_of(objective.free_run(fit))),
            TUNING.independent_rows,
        )
        means = np.array(
            [block.mean(axis=0) for block in np.array_split(errors, min(int(fewest) // 2, len(errors)))]
        )
        with np.errstate(all="ignore"):
            rows = len(means) * np.mean(errors.var(axis=0) / means.var(axis=0))
        return cls(float(np.clip(np.nan_to_num(rows), fewest, most)))

    def chosen(self, family: Family) -> np.ndarray:
        return family.having("optional") & family.of_kind(*STRUCTURE)

    def inflation(self, objective: Objective) -> float:
        return max(objective.rows / (self.rows * len(objective.family.spreads)), 1.0)

    def prices(self, objective: Objective, fit: Fit) -> np.ndarray:
        family, rows = objective.family, objective.rows / self.inflation(objective)
        return (math.log(rows) + family.costs()) * ~family.of_kind(*NOISE_MODEL)

    def score(self, objective: Objective, fit: Fit) -> float:
        if not math.isfinite(fit.deviance) or (self.safe and not is_safe(objective, fit)):
            return math.inf
        deviance = np.log(cross_validated(objective, fit) + NOISE_FLOOR**2) @ objective.samples.counts
        return float(deviance / self.inflation(objective) + self.prices(objective, fit)[fit.free].sum())


Criterion = Evidence | FreeRun


def family_cost(family: Family) -> float:
    """What makes the structures' prior odds into probabilities: a larger library spreads them thinner."""
    optional = family.having("optional") & ~family.of_kind(*PROCESS_NOISE)
    spread = 2 * np.logaddexp(0, -family.costs()[optional] / 2).sum()
    return float(spread - TUNING.zero_hold_credit * family.holds.count("zero"))


def fitting_gain(objective: Objective, criterion: Criterion) -> float:
    return TUNING.gain * max(objective.rows / 1000, criterion.inflation(objective))
