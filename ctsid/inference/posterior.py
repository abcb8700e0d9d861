"""The posterior of one structure: the prior times an acceptance kernel shaped like the noise."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.engine.simulator import Simulator
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import NOISE_MODEL
from ctsid.numerics import factorising
from ctsid.numerics.moves import Student
from ctsid.numerics.priors import PriorVector
from ctsid.tracing.program import Precision

_CERTAIN_SIGN = 4.0
"""A named parameter this many deviations from zero is sampled in the logarithm of its size."""
_FAR_OUT = 2.0
"""In deviations: just beyond the ends of a 90% interval."""


class Chart(NamedTuple):
    """The sampler's coordinates z. Where `signs` is ±1, a parameter is that times e^z; elsewhere it is z."""

    signs: np.ndarray

    def values(self, points: np.ndarray) -> np.ndarray:
        logs, values = self.signs != 0, points.copy(order="K")
        values[..., logs] = self.signs[logs] * np.exp(np.minimum(points[..., logs], 300))
        return values

    def points(self, values: np.ndarray) -> np.ndarray:
        """NaN for a value of the wrong sign."""
        logs, points = self.signs != 0, values.copy(order="K")
        with np.errstate(all="ignore"):
            points[..., logs] = np.log(values[..., logs] * self.signs[logs])
        return points

    def log_stretch(self, points: np.ndarray) -> np.ndarray:
        return points[..., self.signs != 0].sum(axis=-1)


class ChartedPrior(NamedTuple):
    priors: PriorVector
    chart: Chart

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.asfortranarray(self.chart.points(self.priors.draw(rng, count)))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.priors.log_density(self.chart.values(points)) + self.chart.log_stretch(points)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Call it on (particles, free parameters) in its chart for the log of prior times likelihood.

    NaN marks a particle that diverges.
    """

    objective: Objective
    fit: Fit
    chart: Chart
    simulations: int = 0
    """About how many lie ahead."""
    precision: Precision = "float64"

    @cached_property
    def prior(self) -> ChartedPrior:
        parameters = self.objective.family.parameters
        return ChartedPrior(
            PriorVector([parameters[i].prior for i in np.flatnonzero(self.fit.free)]), self.chart
        )

    @cached_property
    def simulator(self) -> Simulator:
        return self.objective.simulator(self.fit.free, self.fit.solver, self.simulations, self.precision)

    def thetas(self, points: np.ndarray) -> np.ndarray:
        return filled(self.fit.theta, self.fit.free, self.chart.values(points))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = self.prior.log_density(points)
        inside = np.isfinite(values)
        chosen = slice(None) if inside.all() else inside
        if inside.any():
            values[chosen] += self.objective.log_likelihoods(self.thetas(points[chosen]), self.simulator).sum(
                axis=1
            )
        return np.where(inside, values, -np.inf)


class Mode(NamedTuple):
    """Laplace's approximation about a fit."""

    posterior: Posterior
    shape: Student
    """With heavier tails."""
    log_evidence: float

    @classmethod
    def at(cls, objective: Objective, fit: Fit) -> "Mode | None":
        """None if the model diverges."""
        coordinates, free, values = objective.coordinates, fit.free, fit.theta[fit.free]
        if (quadratic := objective.quadratic(fit, free)) is None:
            return None
        noise_priors = (coordinates.prior_terms(fit.theta)[1] * coordinates.by_variance)[free]
        shape = Student(values, *quadratic.curvature.plus(noise_priors).root())
        shape = shape.stretched(coordinates.units(fit.theta)[free])
        certain = objective.family.of_kind("named")[free] & (np.abs(values) > _CERTAIN_SIGN * shape.scales)
        chart = Chart(np.sign(values) * (coordinates.positive[free] | certain))
        shape = shape.stretched(1 / np.where(chart.signs, values, 1.0))
        shape = structs.replace(shape, centre=chart.points(values))
        posterior = Posterior(objective, fit, chart)
        peak = float(np.nan_to_num(posterior(shape.centre[None])[0], nan=-np.inf, neginf=-np.inf))
        return cls(posterior, shape, peak + shape.log_volume + len(values) / 2 * math.log(math.tau))

    def log_weights(self, values: np.ndarray) -> np.ndarray:
        """The log of its evidence times its density, at (particles, free parameters)."""
        points = self.posterior.chart.points(values)
        density = self.shape.log_density(points) - self.posterior.chart.log_stretch(points)
        return np.where(np.isnan(density), -np.inf, density + self.log_evidence)

    def narrowing(self) -> float:
        """How many times narrower than this approximation the posterior is, far out along its worst axis.

        A ridge that bends leaves the axis. Draws from the approximation then miss its ends, and look well.
        """
        family, centre = self.posterior.objective.family, self.shape.centre
        plant = ~family.of_kind(*NOISE_MODEL)[self.posterior.fit.free]
        root = self.shape.root[plant]
        axes = factorising.svd(root / np.linalg.norm(root, axis=1)[:, None], full_matrices=False)[2]
        steps = _FAR_OUT * axes @ self.shape.root.T * plant
        peak, *ends = self.posterior(np.vstack([centre, centre + steps, centre - steps]))
        # An end beyond a bound says nothing of the shape within it.
        falls = [peak - end for end in ends if math.isfinite(end)]
        return math.sqrt(2 * max([0.0, *falls])) / _FAR_OUT
