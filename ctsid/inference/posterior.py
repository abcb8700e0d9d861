"""The posterior of one structure: the prior times an acceptance kernel shaped like the noise."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from ctsid.engine.program import Precision
from ctsid.engine.simulator import Simulator
from ctsid.errors import CtsidError
from ctsid.inference.densities import UNIFORM_REACH
from ctsid.inference.fitting import descended
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.state_space import NoiseShape
from ctsid.numerics.moves import Student
from ctsid.numerics.population import Sample
from ctsid.numerics.priors import PriorVector
from ctsid.numerics.quadratics import covariance_root
from ctsid.numerics.tempering import Budget, sample_tempered
from ctsid.work import Key, Work, keyed_rng

_SWEEPS_EXPECTED = 100
_COMPILES_FOR_FLOAT32 = 30
_PROBES = 32
_ROUNDING_ALLOWED = 0.5
"""What float32 may do to a posterior mean, in Monte Carlo standard errors."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Call it on (particles, free parameters) for the log of prior times likelihood; NaN marks divergence."""

    objective: Objective
    fit: Fit
    simulations: int = 0
    """About how many lie ahead."""
    precision: Precision = "float64"

    @cached_property
    def priors(self) -> PriorVector:
        parameters = self.objective.family.parameters
        return PriorVector([parameters[index].prior for index in np.flatnonzero(self.fit.free)])

    @cached_property
    def simulator(self) -> Simulator:
        return self.objective.simulator(self.fit.free, self.fit.solver, self.simulations, self.precision)

    def thetas(self, particles: np.ndarray) -> np.ndarray:
        return filled(self.fit.theta, self.fit.free, particles)

    def __call__(self, particles: np.ndarray) -> np.ndarray:
        values = self.priors.log_density(particles)
        inside = np.isfinite(values)
        chosen = slice(None) if inside.all() else inside
        if inside.any():
            values[chosen] += self.objective.log_likelihoods(
                self.thetas(particles[chosen]), self.simulator
            ).sum(axis=1)
        return values

    def laplace(self) -> tuple[Student, float]:
        """Laplace's approximation about the fit, with heavier tails, and its log evidence."""
        fit = self.fit
        quadratic = self.objective.quadratic(fit, fit.free)
        if quadratic is None:
            raise CtsidError("The fitted model diverges on the data.")
        root, units = (
            covariance_root(quadratic.curvature),
            self.objective.coordinates.units(fit.theta)[fit.free],
        )
        volume = np.linalg.slogdet(root)[1] + np.log(units).sum() + len(units) / 2 * math.log(math.tau)
        centre = fit.theta[fit.free]
        return Student(centre, units[:, None] * root), float(self(centre[None])[0] + volume)


def with_shape(objective: Objective, fit: Fit, shape: NoiseShape, gain: float) -> tuple[Objective, Fit]:
    """A Gaussian fit carried over to noise of another shape."""
    if shape == "gaussian":
        return objective, fit
    family, theta = objective.family, fit.theta.copy()
    freedom = family.of_kind("freedom") & (shape == "student")
    theta[freedom] = family.priors.centre[freedom]
    family = family.where(freedom, lambda index: {"status": "free", "value": float(theta[index])})
    shaped = replace(
        objective, family=structs.replace(family, space=structs.replace(family.space, shape=shape))
    )
    if shape != "uniform":
        start = structs.replace(fit, theta=theta, free=fit.free | freedom)
        return shaped, descended(shaped, start, start.free, gain, 40)[0]
    # That likelihood has no slope to follow, so the noise just grows to hold every error.
    errors, weights = objective.innovations(fit)
    theta[family.of_kind("noise")] *= (
        np.nanmax(np.abs(errors) * np.sqrt(weights), axis=0) / UNIFORM_REACH * 1.001
    )
    return shaped, structs.replace(fit, theta=theta)


def sample_posterior(
    posterior: Posterior, reference: Student, budget: Budget, key: Key, work: Work
) -> Sample:
    """Long work is done in float32, which is twice as quick, if float64 confirms it before and after."""
    exact = replace(posterior, simulations=_SWEEPS_EXPECTED * budget.particles)
    if exact.objective.compiles_repaid(exact.simulations) > _COMPILES_FOR_FLOAT32:
        quick, rng = replace(exact, precision="float32"), keyed_rng(*key, "probes")
        tolerance = _ROUNDING_ALLOWED / np.sqrt(budget.particles)
        if _rounding(quick, exact, reference.draw(rng, _PROBES))[1] < tolerance:
            sample = sample_tempered(quick, reference, budget, (*key[:-1], f"{key[-1]}-float32"), work)
            offset, scatter = _rounding(quick, exact, rng.choice(sample.population.particles, _PROBES))
            if scatter < tolerance:
                evidence = None if sample.log_evidence is None else sample.log_evidence - offset
                return structs.replace(sample, log_evidence=evidence)
    return sample_tempered(exact, reference, budget, key, work)


def _rounding(quick: Posterior, exact: Posterior, particles: np.ndarray) -> tuple[float, float]:
    """The mean and deviation of the log density's error.

    The mean only shifts the evidence. The deviation bounds, to first order, how many of its own deviations
    any posterior mean can move.
    """
    expected = exact(particles)
    usable = np.isfinite(expected)
    if usable.sum() < len(particles) / 4:
        return 0.0, np.inf
    errors = quick(particles[usable]) - expected[usable]
    return (float(errors.mean()), float(errors.std())) if np.isfinite(errors).all() else (0.0, np.inf)
