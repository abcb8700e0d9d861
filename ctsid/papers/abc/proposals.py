"""Where particles come from: a uniform prior, or a uniform random walk from the last population."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np
from msgspec import Struct

from ctsid.numerics.population import Population

_LOOSE = 0.75
"""A parameter whose deviation is still this share of the prior's counts as filling its range."""
_STRIDE = 2.4
"""A step's length in the population's deviations, in many dimensions: the usual scale of a random walk."""


class Proposal(Protocol):
    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, parameters); some may lie outside the prior."""

    def log_weights(self, particles: np.ndarray) -> np.ndarray:
        """The log of the prior's density over the proposal's, at drawn particles inside the prior."""


class Box(Struct, frozen=True, eq=False):
    """Independent uniform priors. As a proposal, it makes basic ABC."""

    low: np.ndarray
    high: np.ndarray

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.at(rng.random((count, len(self.low))))

    def log_weights(self, particles: np.ndarray) -> np.ndarray:
        return np.zeros(len(particles))

    def holds(self, particles: np.ndarray) -> np.ndarray:
        return np.all((particles >= self.low) & (particles <= self.high), axis=1)

    def joined(self, other: "Box") -> "Box":
        return Box(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def at(self, shares: np.ndarray) -> np.ndarray:
        return self.low + shares * (self.high - self.low)

    def shares(self, particles: np.ndarray) -> np.ndarray:
        """Coordinates in which the box is the unit cube."""
        return (particles - self.low) / (self.high - self.low)


class Middle(Struct, frozen=True, eq=False):
    """The central `share` of each of the prior's ranges."""

    prior: Box
    share: float

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.prior.at(0.5 + self.share * (rng.random((count, len(self.prior.low))) - 0.5))

    def log_weights(self, particles: np.ndarray) -> np.ndarray:
        return np.full(len(particles), particles.shape[1] * math.log(self.share))


class Walk(Struct, frozen=True, eq=False, dict=True):
    """Algorithm 1's kernel K: an ancestor chosen by weight, then a step that is uniform on a sheared box.

    The box follows the population's correlations. Among dozens of `loose` parameters, which still fill their
    ranges, nearly every step would leave the prior somewhere. So their steps are cut to the prior, and an
    ancestor is chosen in proportion to what is left of its box: the same as drawing again, without the wait.
    """

    prior: Box
    loose: np.ndarray
    reach: float
    """The longest step of a loose parameter, as a share of its range."""
    slopes: np.ndarray
    """(loose, others): how the other parameters follow the loose ones."""
    edges: np.ndarray
    """(others, others): each row is half an edge of the box."""
    ancestors: Population

    @classmethod
    def around(cls, population: Population, prior: Box, reach: float = 1.0, shrunk: bool = True) -> "Walk":
        """A `reach` below 1 shortens every step. A shape that is not `shrunk` keeps to the thinnest ridge."""
        shares = prior.shares(population.particles)
        covariance = _covariance(shares, shrunk)
        loose = _loose(covariance, len(shares))
        across = covariance[loose][:, ~loose]
        slopes = np.linalg.solve(covariance[loose][:, loose], across)
        remaining = covariance[~loose][:, ~loose] - across.T @ slopes
        scale = math.sqrt(3 * reach) * min(1.0, _STRIDE / math.sqrt(max(len(remaining), 1)))
        return cls(prior, loose, reach, slopes, scale * np.linalg.cholesky(remaining).T, population)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        low, high, chances = self._boxes
        chosen = rng.choice(len(chances), count, p=chances / chances.sum())
        steps = low[chosen] + rng.random((count, len(self.loose))) * (high - low)[chosen]
        loose, others = self.reach * steps[:, self.loose], steps[:, ~self.loose]
        shares = np.empty_like(steps)
        shares[:, self.loose], shares[:, ~self.loose] = loose, others @ self.edges + loose @ self.slopes
        return self.prior.at(shares)

    def stepped(self, rng: np.random.Generator, particles: np.ndarray) -> np.ndarray:
        """A step from each particle, as likely as the step back. Loose parameters bounce off the bounds."""
        shares, steps = self.prior.shares(particles), rng.uniform(-1, 1, particles.shape)
        before = shares[:, self.loose]
        shares[:, self.loose] = after = 1 - np.abs(1 - np.abs(before + self.reach * steps[:, self.loose]))
        shares[:, ~self.loose] += steps[:, ~self.loose] @ self.edges + (after - before) @ self.slopes
        return self.prior.at(shares)

    def log_weights(self, particles: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist  # A slow import, which other methods need not pay.

        gaps = cdist(self._in_steps(particles), self._centres, "chebyshev")
        # Rounding must not put a particle beyond the reach of its own ancestor.
        reached = gaps <= np.maximum(gaps.min(axis=1, keepdims=True), 1)
        volume = np.log(2 * np.diag(self.edges)).sum() + self.loose.sum() * math.log(min(2 * self.reach, 1))
        return volume + math.log(self._boxes[2].sum()) - np.log(reached @ self.ancestors.weights)

    @cached_property
    def _per_edge(self) -> np.ndarray:
        return np.linalg.inv(self.edges)

    def _in_steps(self, particles: np.ndarray) -> np.ndarray:
        """Coordinates in which a step is uniform on ±1."""
        shares = self.prior.shares(particles)
        loose, others = shares[:, self.loose], shares[:, ~self.loose]
        shares[:, self.loose] = loose / self.reach
        shares[:, ~self.loose] = (others - loose @ self.slopes) @ self._per_edge
        return shares

    @cached_property
    def _centres(self) -> np.ndarray:
        return self._in_steps(self.ancestors.particles)

    @cached_property
    def _boxes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each ancestor's corners, in steps, and its weight times the share of a full box that it keeps."""
        centres = self._centres
        low = np.where(self.loose, np.maximum(centres - 1, 0), centres - 1)
        high = np.where(self.loose, np.minimum(centres + 1, 1 / self.reach), centres + 1)
        kept = (high - low)[:, self.loose] / min(2, 1 / self.reach)
        return low, high, self.ancestors.weights * kept.prod(axis=1)


def _covariance(shares: np.ndarray, shrunk: bool) -> np.ndarray:
    """Unweighted, so that a few heavy particles cannot collapse the walk; shrunk where particles are few."""
    count, size = shares.shape
    deviations = shares - shares.mean(axis=0)
    covariance = deviations.T @ deviations / count
    shrinkage = min(size / count, 1.0) ** 2 if shrunk or count < 2 * size else 1e-10
    return (1 - shrinkage) * covariance + np.diag(shrinkage * np.diag(covariance) + 1e-24)


def _loose(covariance: np.ndarray, count: int) -> np.ndarray:
    """Greedily, the parameters that fill their prior's range even when the earlier ones are known."""
    left, loose = covariance.copy(), np.zeros(len(covariance), dtype=bool)
    for known in range(len(loose)):
        widest = int(np.argmax(np.diag(left)))
        # Chance correlations with the known parameters explain about known/count of a variance.
        if 12 * left[widest, widest] < _LOOSE**2 * max(1 - known / count, 0.5):
            break
        loose[widest] = True
        left -= np.outer(left[widest], left[widest] / left[widest, widest])
    return loose
