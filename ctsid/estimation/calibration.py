"""Allowing for misfit: wider intervals, and the errors that a free run makes on new rows."""

import numpy as np

from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import NOISE_MODEL
from ctsid.numerics.population import Population
from ctsid.selection.criterion import independent_rows
from ctsid.selection.splits import block_numbers
from ctsid.selection.tuning import TUNING

_RANDOM_WALK_GROWTH = 5
"""About its mean in one record, a random walk's mean square is so many times larger in the next."""


def widened(
    objective: Objective, fit: Fit, population: Population, rng: np.random.Generator
) -> tuple[Population, float]:
    """The population plus the covariance of a block jackknife; and the most that it grew.

    Unlike the posterior, the jackknife assumes only that the residuals' blocks are independent. The fit
    without a block is taken to first order, so all of them together cost one Jacobian.
    """
    family, numbers = objective.family, block_numbers(len(objective.samples))
    plant, blocks = fit.free & ~family.of_kind(*NOISE_MODEL), int(numbers[-1]) + 1
    if not plant.any() or (whole := objective.quadratic(fit, plant, numbers)) is None:
        return population, 1.0
    # A block that alone sets a parameter would send it to infinity, so its even share stays in.
    steps = np.vstack(
        [
            whole.curvature.less(curvature, 1 - 1 / blocks).solved(slope - whole.slope / blocks)
            for slope, curvature in map(whole.part, range(blocks))
        ]
    )
    shifts = np.zeros((blocks, len(plant)))
    shifts[:, plant] = (steps - steps.mean(axis=0)) * np.sqrt(1 - 1 / blocks)
    # Whole shifts, rather than a stretch of each parameter, keep their correlations for the bands.
    steps = rng.standard_normal((len(population.particles), blocks)) @ shifts[:, fit.free]
    own, priors = population.particles, family.priors
    with np.errstate(over="ignore"):
        ratios = np.exp(np.clip(steps, *objective.coordinates.limits(fit.theta, fit.free)))
    particles = np.where(
        objective.coordinates.positive[fit.free], own * ratios, own + steps * priors.unit[fit.free]
    )
    particles = np.clip(particles, priors.low[fit.free], priors.high[fit.free])
    factors = particles.std(axis=0) / (own.std(axis=0) + np.finfo(float).tiny)
    shared = ~family.of_kind("initial")[fit.free]
    return Population(particles, population.log_weights), float(factors[shared].max(initial=1))


@np.errstate(all="ignore")
def error_quantiles(errors: np.ndarray, parameters: int) -> np.ndarray:
    """(levels, outputs), from a free run's (rows, outputs) errors, which are NaN where unobserved.

    Fitting leaves them smaller than new ones, and much so if they are slow.
    """
    counts = np.sum(~np.isnan(errors), axis=0)
    if not np.all(np.isfinite(np.nansum(errors**2, axis=0)) & (counts > 0)):
        return np.full((1, errors.shape[1]), np.nan)
    rows = independent_rows(
        np.nan_to_num(errors / (np.nanstd(errors, axis=0) + np.finfo(float).tiny)), counts
    )
    optimism = np.sqrt(np.minimum(1 + parameters / errors.shape[1] / rows, TUNING.surprise))
    return np.nanquantile(errors, (np.arange(TUNING.quantiles) + 0.5) / TUNING.quantiles, axis=0) * optimism


def further_drift(errors: np.ndarray) -> np.ndarray:
    """What the slowest part of (rows, outputs) errors adds to their mean square in a new record."""
    means = [part.sum(axis=0) / max(len(part), 1) for part in np.array_split(errors, TUNING.stretches)]
    return (_RANDOM_WALK_GROWTH - 1) * np.var(means, axis=0)
