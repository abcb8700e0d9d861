"""Weighted particles, and the record of a sampler's run."""

import numpy as np
from msgspec import Struct


def log_sum_exp(values: np.ndarray) -> float:
    largest = values.max()
    return (
        float(largest + np.log(np.sum(np.exp(values - largest)))) if np.isfinite(largest) else float(largest)
    )


def effective_size(log_weights: np.ndarray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


class Population(Struct, frozen=True, eq=False):
    particles: np.ndarray
    """(particles, parameters)."""
    log_weights: np.ndarray
    """Unnormalised. Logarithms, because ratios of densities overflow."""

    @classmethod
    def equal(cls, particles: np.ndarray) -> "Population":
        return cls(particles, np.zeros(len(particles)))

    @property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_weights - log_sum_exp(self.log_weights))

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.particles

    @property
    def covariance(self) -> np.ndarray:
        deviations = self.particles - self.mean
        return (deviations.T * self.weights) @ deviations

    def quantiles(self, *levels: float) -> np.ndarray:
        """(levels, parameters), from the weighted distribution function."""
        if not np.ptp(self.log_weights):  # Ten times quicker than ordering the weights too.
            ranks = np.maximum(np.ceil(np.multiply(levels, len(self.particles))).astype(int) - 1, 0)
            return np.partition(np.ascontiguousarray(self.particles.T), ranks)[:, ranks].T
        return np.quantile(self.particles, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def resampled_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Systematic resampling: a particle is drawn within one of `count` times its weight."""
        cumulative = np.cumsum(self.weights)
        return np.searchsorted(cumulative, (rng.random() + np.arange(count)) / count * cumulative[-1])


class Generation(Struct, frozen=True, eq=False):
    population: Population
    threshold: float
    """The largest accepted distance or, for a smooth kernel, its width in units of the noise."""
    acceptance: float
    effective_size: float
    simulations: int
    diverged: int


class Sample(Struct, frozen=True, eq=False):
    """A sampler's whole run."""

    generations: tuple[Generation, ...]
    log_evidence: float | None
    converged: bool
    stop_reason: str

    @property
    def population(self) -> Population:
        return self.generations[-1].population

    @property
    def simulations(self) -> int:
        return sum(generation.simulations for generation in self.generations)
