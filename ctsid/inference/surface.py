"""Minus twice the log posterior around many points at once, for a fitter that moves them all in step.

A point has the logarithms of positive parameters, and the others in their priors' units. A vector's lanes
share their steps, so each vector serves one point, and has that point itself in its first lane: differences
within it are then free of the solver's noise.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Simulator, Solver
from ctsid.inference.objective import Objective, filled
from ctsid.inference.sparsity import colours, reach

_NUDGE = 1e-6
_VALUES_AT_ONCE = 2**22
_ROUNDED_PEAK = 0.1
"""Within this many deviations of zero, Laplace's noise is taken for Gaussian, or the steps would stall."""


class Quadratics(NamedTuple):
    """For each point, as `Quadratic`."""

    slopes: np.ndarray
    curvatures: np.ndarray
    jacobians: np.ndarray
    """(points, parameters, measurements), of the errors."""
    weights: np.ndarray
    """(points, 1, measurements), that those have in the curvature."""


@dataclass(frozen=True, eq=False)
class Surface:
    """The `free` parameters move, and the others stay at their first guesses."""

    objective: Objective
    free: np.ndarray

    @cached_property
    def _own(self) -> Objective:
        """Its family has the free parameters alone, for their priors."""
        family = self.objective.family
        parameters = tuple(family.parameters[index] for index in np.flatnonzero(self.free))
        return replace(self.objective, family=structs.replace(family, parameters=parameters))

    def points(self, values: np.ndarray) -> np.ndarray:
        """From (..., free parameters)."""
        positive, unit = self._own.coordinates.positive, self._own.family.priors.unit
        with np.errstate(all="ignore"):
            return np.where(positive, np.log(values), values / unit)

    def values(self, points: np.ndarray) -> np.ndarray:
        coordinates, unit = self._own.coordinates, self._own.family.priors.unit
        return np.where(coordinates.positive, np.exp(np.minimum(points, 300)), points * unit)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """With room for a nudge."""
        priors = self._own.family.priors
        return self.points(priors.low) + 2 * _NUDGE, self.points(priors.high) - 2 * _NUDGE

    def drawn(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """From the priors that the model states or implies. Other parameters keep their guesses."""
        family = self._own.family
        drawn = family.of_kind("named", "table") | family.of_kind("initial") & ~family.priors.broad
        return np.where(drawn, np.clip(self.points(family.priors.draw(rng, count)), *self.bounds), self.guess)

    @cached_property
    def guess(self) -> np.ndarray:
        return np.clip(self.points(self._own.family.values()), *self.bounds)

    def thetas(self, points: np.ndarray) -> np.ndarray:
        """(points, all parameters), with the points' leading axes flattened."""
        values = self.values(points).reshape(-1, points.shape[-1])
        return filled(self.objective.family.values(), self.free, values)

    def simulator(self, solver: Solver) -> Simulator:
        return self.objective.simulator(self.free, solver, simulations=2**40)

    @cached_property
    def lanes(self) -> int:
        return self.simulator(Solver()).lanes

    def heights(self, points: np.ndarray, solver: Solver) -> np.ndarray:
        """At (groups, nearby points, free parameters). Infinite where the model diverges."""
        objective, simulator = self.objective, self.simulator(solver)
        with np.errstate(all="ignore"):
            whole = self._in_vectors(points)
            deviances = -2 * objective.log_likelihoods(self.thetas(whole), simulator).sum(axis=1)
            penalties = self._own.penalties(self.values(points), np.ones(points.shape[-1], dtype=bool))
            heights = deviances.reshape(len(points), -1)[:, : points.shape[1]] + penalties
        return np.where(np.isfinite(heights), heights, np.inf)

    def _in_vectors(self, points: np.ndarray) -> np.ndarray:
        """Padded so that no two groups share a vector."""
        return np.pad(points, ((0, 0), (0, -points.shape[1] % self.lanes), (0, 0)), mode="edge")

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Each measurement's row and output."""
        rows, outputs = np.nonzero(self.objective.samples.observed)
        return rows, outputs

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's lane, and (parameters, measurements, 2) of what it may move."""
        samples, space, (rows, outputs) = self.objective.samples, self.simulator(Solver()).space, self._cells
        reached = reach(self.objective.family, space, self.free, len(samples.edges) - 1)
        reached, censored = reached[:, samples.record_of[rows], outputs], samples.censored[rows, outputs]
        # A censored sample's residual is in deviations already.
        reached[:, censored, 0] |= reached[:, censored, 1]
        vector, place = np.divmod(colours(reached), self.lanes - 1)
        return vector * self.lanes + place + 1, reached

    @property
    def vectors(self) -> int:
        """That one point's quadratic takes."""
        return int(self._layout[0].max()) // self.lanes + 1

    def quadratics(self, points: np.ndarray, solver: Solver) -> Quadratics:
        """Of (points, free parameters), by Fisher's scoring."""
        each = self.vectors * self.lanes * max(self.objective.samples.measured.size, len(self.free))
        parts = np.array_split(points, -(-len(points) * each // _VALUES_AT_ONCE))
        with np.errstate(all="ignore"):
            found = [self._quadratics(part, solver) for part in parts if len(part)]
        return Quadratics(*map(np.concatenate, zip(*found, strict=True)))

    def _quadratics(self, points: np.ndarray, solver: Solver) -> Quadratics:
        (lanes, reached), (_, outputs) = self._layout, self._cells
        nudged = np.repeat(points[:, None], self.vectors * self.lanes, axis=1)
        nudged[:, lanes, np.arange(len(lanes))] += _NUDGE
        errors, weights = self._innovations(nudged, solver)
        firsts, roots = lanes - lanes % self.lanes, np.sqrt(weights[:, :1])
        standard = errors[:, :1] * roots
        means = (errors[:, lanes] - errors[:, firsts]) * (roots / _NUDGE)
        sizes = (1 - weights[:, lanes] / weights[:, firsts]) * (0.5 / _NUDGE)
        # A parameter whose perturbed run diverges is left to its prior.
        means = np.where(reached[..., 0] & np.isfinite(means), means, 0.0)
        sizes = np.where(reached[..., 1] & np.isfinite(sizes), sizes, 0.0)
        peaked = np.equal(self.objective.family.space.shapes, "laplace")[outputs]
        peaked &= ~self.objective.samples.censored[self._cells]
        trust = np.where(peaked, 2**0.5 / np.maximum(np.abs(standard), _ROUNDED_PEAK), 1.0)
        squares = trust * standard**2
        slopes = means @ (trust * standard).mT + sizes @ (1 - squares).mT
        curvatures = means * trust @ means.mT + sizes * self._stiffness(squares) @ sizes.mT
        coordinates, values = self._own.coordinates, self.values(points)
        (slope, curvature), share = coordinates.prior_terms(values), ~coordinates.by_variance
        for matrix, theta in zip(curvatures, values, strict=True):
            coordinates.add_prior_coupling(matrix, theta, np.ones(len(theta), dtype=bool))
        curvatures[:, *np.diag_indices(len(lanes))] += curvature * share * self._bent
        return Quadratics(slopes[..., 0] + slope * share, curvatures, means / roots, trust * roots**2)

    def bends(self, points: np.ndarray, steps: np.ndarray, local: Quadratics, solver: Solver) -> np.ndarray:
        """For (points, steps, parameters): the slope that the errors' curving adds along each."""
        errors = self._innovations(points[:, None] + np.pad(steps, ((0, 0), (1, 0), (0, 0))), solver)[0]
        with np.errstate(all="ignore"):
            return (
                (errors[:, 1:] - errors[:, :1] - steps @ local.jacobians) * local.weights @ local.jacobians.mT
            )

    @cached_property
    def _bent(self) -> np.ndarray:
        return np.array([p.prior.shape != "uniform" for p in self._own.family.parameters])

    def _stiffness(self, squares: np.ndarray) -> np.ndarray:
        """The curvature in a noise's logarithm that makes one step right, however far off its size is."""
        own = self._cells[1][:, None] == np.arange(len(self.objective.samples.counts))
        mean = (squares @ own / np.maximum(own.sum(axis=0), 1))[..., self._cells[1]].clip(1e-300)
        return 2 * np.where(np.abs(mean - 1) > 1e-6, (mean - 1) / np.log(mean), 1.0)

    def _innovations(self, points: np.ndarray, solver: Solver) -> tuple[np.ndarray, np.ndarray]:
        """The errors and their weights, each (points, lanes, measurements)."""
        (rows, outputs), count, points = self._cells, points.shape[1], self._in_vectors(points)
        found = np.empty((2, len(rows), points.shape[0] * points.shape[1]))
        for span, kept in self.simulator(solver).windows(self.thetas(points), Keep.INNOVATIONS):
            own = slice(*np.searchsorted(rows, [span.start, span.stop]))
            found[:, own] = kept[rows[own] - span.start, 2 * outputs[own] + [[0], [1]]]
        errors, weights = np.ascontiguousarray(found.mT).reshape(2, *points.shape[:2], -1)[:, :, :count]
        return errors, weights
