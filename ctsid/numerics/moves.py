"""Metropolis moves fitted to the population.

The proposal is the Student-t form of preconditioned Crank-Nicolson: it leaves the fitted
distribution unchanged for any stride, and at stride 1 it draws from it afresh. So a near-Gaussian target
is renewed in a few sweeps whatever its dimension, and a curved one falls back on short steps.

Arrays are (particles, parameters) in Fortran order, so that NumPy's inner loops run over the long axis.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

DEGREES_OF_FREEDOM = 8.0
_TARGET_ACCEPTANCE = 0.3

LogDensity = Callable[[np.ndarray], np.ndarray]
"""From (particles, parameters) to log densities: minus infinity outside the prior, NaN where diverged."""


class Student(Struct, frozen=True, eq=False, dict=True):
    """A multivariate t distribution: `centre + root @ z`."""

    centre: np.ndarray
    root: np.ndarray

    @cached_property
    def _inverse_and_log_volume(self) -> tuple[np.ndarray, float]:
        # Rows are equilibrated first, since parameters may differ in size by hundreds of orders.
        sizes = np.linalg.norm(self.root, axis=1)
        balanced = self.root / sizes[:, None]
        return np.linalg.inv(balanced) / sizes, np.linalg.slogdet(balanced)[1] + np.log(sizes).sum()

    def whitened(self, particles: np.ndarray) -> np.ndarray:
        return (self._inverse_and_log_volume[0] @ (np.asfortranarray(particles) - self.centre).T).T

    def coloured(self, whitened: np.ndarray) -> np.ndarray:
        return (self.root @ whitened.T).T + self.centre

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        spread = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, count))
        return self.coloured((spread * rng.standard_normal((len(self.centre), count))).T)

    def log_density(self, particles: np.ndarray) -> np.ndarray:
        size, freedom = len(self.centre), DEGREES_OF_FREEDOM
        constant = (
            math.lgamma((freedom + size) / 2)
            - math.lgamma(freedom / 2)
            - size / 2 * math.log(freedom * math.pi)
        )
        return constant - self._inverse_and_log_volume[1] + _log_shape(self.whitened(particles))

    def fitted_to(self, particles: np.ndarray, weights: np.ndarray) -> "Student":
        """The population's mean and covariance, drawn towards this one's where particles are few."""
        whitened = self.whitened(particles)
        mean = weights @ whitened
        scatter = ((whitened - mean).T * weights) @ (whitened - mean)
        size = len(mean)
        trust = 1 / (1 + size * (weights @ weights))
        typical = math.exp(np.sum(np.log(np.diag(scatter) + 1e-12)) / max(size, 1))
        blended = trust * scatter + (1 - trust) * typical * np.eye(size)
        return Student(
            self.coloured(mean), self.root @ np.linalg.cholesky(blended * (1 - 1 / DEGREES_OF_FREEDOM))
        )


class Block(NamedTuple):
    """Particles with the target's log density, and what moving them took."""

    particles: np.ndarray
    log_target: np.ndarray
    stride: float = 1.0
    memory: float = 1.0
    """An estimate of the particles' correlation with where they started."""
    acceptance: float = 1.0
    simulations: int = 0
    diverged: int = 0


def evaluated(log_density: LogDensity, particles: np.ndarray) -> Block:
    values = log_density(particles)
    diverged = np.isnan(values)
    return Block(
        particles,
        np.where(diverged, -np.inf, values),
        simulations=int(np.sum(values != -np.inf)),
        diverged=int(diverged.sum()),
    )


def moved(
    log_density: LogDensity,
    reference: Student,
    beta: float,
    proposal: Student,
    block: Block,
    rng: np.random.Generator,
    sweeps: int,
    memory_goal: float,
) -> Block:
    """Sweeps that keep reference^(1 − β) × target^β, until the particles have forgotten their start."""

    def log_ratio(particles: np.ndarray, whitened: np.ndarray, log_target: np.ndarray) -> np.ndarray:
        bridge = (1 - beta) * reference.log_density(particles) if beta < 1 else 0.0
        return beta * log_target + bridge - _log_shape(whitened)

    particles, log_target, stride = np.asfortranarray(block.particles), block.log_target, block.stride
    whitened = proposal.whitened(particles)
    current = log_ratio(particles, whitened, log_target)
    count, size = particles.shape
    memory, rates, simulations, diverged = 1.0, [], 0, 0
    for _ in range(sweeps):
        radius = DEGREES_OF_FREEDOM + _squared_lengths(whitened)
        spread = np.sqrt(radius / rng.chisquare(DEGREES_OF_FREEDOM + size, count))
        retained = math.sqrt(1 - stride**2)
        candidates = retained * whitened + (stride * spread * rng.standard_normal((size, count))).T
        trial = evaluated(log_density, proposal.coloured(candidates))
        proposed = log_ratio(trial.particles, candidates, trial.log_target)
        accepted = -rng.standard_exponential(count) < proposed - current
        particles = np.where(accepted[:, None], trial.particles, particles)
        whitened = np.where(accepted[:, None], candidates, whitened)
        log_target = np.where(accepted, trial.log_target, log_target)
        current = np.where(accepted, proposed, current)
        rates.append(float(accepted.mean()))
        simulations, diverged = simulations + trial.simulations, diverged + trial.diverged
        memory *= 1 - rates[-1] * (1 - retained)
        stride = min(stride * math.exp(2 * (rates[-1] - _TARGET_ACCEPTANCE)), 1.0)
        if memory < memory_goal:
            break
    return Block(particles, log_target, stride, memory, float(np.mean(rates)), simulations, diverged)


def _log_shape(whitened: np.ndarray) -> np.ndarray:
    squares = _squared_lengths(whitened)
    return -(DEGREES_OF_FREEDOM + whitened.shape[1]) / 2 * np.log1p(squares / DEGREES_OF_FREEDOM)


def _squared_lengths(whitened: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", whitened, whitened)
