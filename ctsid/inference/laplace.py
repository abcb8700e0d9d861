"""Draws from Laplace's approximation, for where sampling is dear and would change little."""

import numpy as np
from msgspec import structs

from ctsid.engine.simulator import LOOSEST
from ctsid.inference.posterior import Mode
from ctsid.model.family import NOISE_MODEL
from ctsid.numerics.population import Generation, Population, Sample
from ctsid.work import Key, keyed_rng

_MOST_SAMPLED_WORK = 20
"""In compiles."""
_LEAST_SIMULATIONS = 4000
"""What sampling takes at best."""
DEAR_FOR_BLACK_BOXES = 65_536
"""The simulations that sampling a series, or a linear or block model, takes with its many parameters."""
_MANY_PARAMETERS, _SIMULATIONS_A_PARAMETER = 100, 500
_PROBES = 48
_MOST_SCATTER = 0.3
"""To first order, no mean is further from the posterior's than this many of its own deviations."""


def is_dear(mode: Mode, simulations: int = _LEAST_SIMULATIONS) -> bool:
    return simulations > affordable_simulations(mode)


def affordable_simulations(mode: Mode) -> float:
    """A fine solver takes several steps a row, and a filter follows a covariance for each state."""
    objective, fit = mode.posterior.objective, mode.posterior.fit
    steps = max(fit.solver.least_steps, (LOOSEST / fit.solver.tolerance) ** 0.25)
    width = len(objective.family.state_names) if objective.is_disturbed(fit) else 1
    return _MOST_SAMPLED_WORK / (objective.compiles_repaid(1) * steps * width)


def is_beyond_sampling(mode: Mode) -> bool:
    """A sampler needs sweeps in proportion to the parameters, so with hundreds it may never arrive."""
    shared = int(mode.posterior.fit.free[: mode.posterior.objective.family.space.shared].sum())
    return shared > _MANY_PARAMETERS and is_dear(mode, _SIMULATIONS_A_PARAMETER * shared)


def is_hemmed_in(mode: Mode, count: int, key: Key) -> bool:
    """Whether the bounds leave too few of that many draws to span the parameters, once half are resampled.

    A sampler that began with those would stay in their span, and report intervals that are far too narrow.
    """
    draws = mode.shape.draw(keyed_rng(*key, "bounds"), count)
    inside = np.isfinite(mode.posterior.prior.log_density(draws)).sum()
    return bool(inside < min(count / 2, 2 * len(mode.shape.centre)))


def rough_sample(mode: Mode, count: int, key: Key, cause: str) -> Sample:
    """In place of a sampling that cannot be done."""
    sample = laplace_sample(mode, count, key)
    reason = f"{sample.stop_reason}, as {cause}"
    return structs.replace(sample, converged=laplace_holds(mode, key), stop_reason=reason)


def laplace_holds(mode: Mode, key: Key) -> bool:
    """Whether the log posterior is the approximation's, but for a constant, at draws of the plant."""
    posterior, shape = mode.posterior, mode.shape
    plant = ~posterior.objective.family.of_kind(*NOISE_MODEL)[posterior.fit.free]
    points = np.where(plant, _drawn(mode, _PROBES, (*key, "check")), shape.centre)
    with np.errstate(invalid="ignore"):
        return bool(
            np.std(posterior(points) + np.sum(shape.whitened(points) ** 2, axis=1) / 2) < _MOST_SCATTER
        )


def laplace_sample(mode: Mode, count: int, key: Key) -> Sample:
    priors, values = mode.posterior.prior.priors, mode.posterior.chart.values(_drawn(mode, count, key))
    draws = Population.equal(np.clip(values, priors.low, priors.high))
    generation = Generation(
        draws, threshold=1.0, acceptance=1.0, effective_size=count, simulations=0, diverged=0
    )
    reason = "drew from a Gaussian around the best fit (Laplace's approximation)"
    return Sample((generation,), mode.log_evidence, True, reason)


def _drawn(mode: Mode, count: int, key: Key) -> np.ndarray:
    normals = keyed_rng(*key).standard_normal((count, len(mode.shape.centre)))
    return mode.shape.coloured(normals)
