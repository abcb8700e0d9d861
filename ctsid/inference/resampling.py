"""Leaving out one stretch of the records at a time: error on unseen rows, and spread of the estimates.

The fit without a stretch is taken to first order, so all of them together cost one Jacobian.
"""

import numpy as np

from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import NOISE_MODEL
from ctsid.numerics.population import Population
from ctsid.numerics.quadratics import covariance

_FOLDS = 4
_JACKKNIFE_BLOCKS = 12
_LEFT_OUT = 0.9
"""Not all of a stretch's curvature goes: one that alone determines a parameter would send it to infinity."""


def cross_validated(objective: Objective, fit: Fit) -> np.ndarray:
    """Each output's mean squared free-run error on rows left out, as a share of its variance."""
    samples, spreads = objective.samples, np.array(objective.family.spreads)
    # The first rows always stay, for the sake of the initial state.
    folds = np.where(samples.progress < 0.05, _FOLDS, samples.progress * _FOLDS).astype(int)
    steps, squares = _steps_without(objective, fit, folds, _FOLDS), np.zeros(len(spreads))
    if steps is None:
        return squares + np.inf
    thetas = np.vstack([objective.coordinates.moved(fit.theta, steps, _plant(objective, fit)), fit.theta])
    for rows, outputs in objective.free_runs(thetas, fit):
        errors = objective.errors_of(outputs[np.arange(len(outputs)), :, folds[rows]], rows)
        with np.errstate(over="ignore"):
            squares += np.sum(np.where(samples.observed[rows], errors, 0) ** 2, axis=0)
    return np.nan_to_num(squares / samples.counts / spreads**2, nan=np.inf, posinf=np.inf)


def widened(
    objective: Objective, fit: Fit, sampled: np.ndarray, population: Population, rng: np.random.Generator
) -> tuple[Population, float]:
    """The population of the `sampled` parameters plus the jackknife's covariance; and the most it grew.

    Unlike the posterior, the jackknife assumes only that the residuals' blocks are independent.
    """
    rows, family = len(objective.samples), objective.family
    blocks = min(_JACKKNIFE_BLOCKS, rows // 2)
    steps = _steps_without(objective, fit, np.arange(rows) * blocks // rows, blocks)
    if steps is None:
        return population, 1.0
    shifts = np.zeros((blocks, len(sampled)))
    shifts[:, _plant(objective, fit)] = (steps - steps.mean(axis=0)) * np.sqrt(1 - 1 / blocks)
    # Whole shifts, rather than a stretch of each parameter, keep their correlations for the bands.
    steps = rng.standard_normal((len(population.particles), blocks)) @ shifts[:, sampled]
    by_ratio, own = objective.coordinates.positive[sampled], population.particles
    particles = np.where(
        by_ratio, own * np.exp(np.clip(steps, -9, 9)), own + steps * family.priors.unit[sampled]
    )
    particles = np.clip(particles, family.priors.low[sampled], family.priors.high[sampled])
    factors = particles.std(axis=0) / (population.particles.std(axis=0) + 1e-300)
    return Population(particles, population.log_weights), float(
        factors[~family.of_kind("initial")[sampled]].max(initial=1)
    )


def _plant(objective: Objective, fit: Fit) -> np.ndarray:
    return fit.free & ~objective.family.of_kind(*NOISE_MODEL)


def _steps_without(objective: Objective, fit: Fit, groups: np.ndarray, count: int) -> np.ndarray | None:
    whole = objective.quadratic(fit, _plant(objective, fit), groups)
    if whole is None:
        return None
    mean = whole.slope / count
    return np.array(
        [
            covariance(whole.curvature - _LEFT_OUT * part[1:, 1:]) @ (part[0, 1:] - mean)
            for part in whole.parts[:count]
        ]
    )
