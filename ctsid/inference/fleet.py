"""The posterior of what a fleet's units share: typical values, spreads and the other parameters.

The joint mode of those and the units' own values means nothing, since it runs to a spread of zero. So each
unit's values are integrated out, and the units go to the workers in batches.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import Struct, structs
from scipy.special import logsumexp

from ctsid.engine.simulator import Solver
from ctsid.inference.fitting import tightened
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.units import Expansions, Units, some_units
from ctsid.numerics import factorising
from ctsid.numerics.levenberg_marquardt import Step, levenberg_marquardt
from ctsid.numerics.moves import Student
from ctsid.numerics.population import Generation, Population, Sample, effective_size
from ctsid.numerics.priors import PriorVector
from ctsid.work import Work, keyed_rng

_UNITS_IN_A_BATCH, _ROWS_IN_A_BATCH = 24, 2000
_FIRST_TRIES, _LATER_TRIES, _TRIES_FOR_A_DRAW = 256, 32, 16
_ITERATIONS, _GAIN, _DAMPING_AFTER_FAILURE = 60, 0.02, 2.0
_STENCIL = 0.5
"""Derivatives are taken across this share of a posterior deviation, which drowns the solver's error."""
_WIDEST_STENCIL, _LONGEST_STEP = 0.25, 1.5
_LEAST_CURVATURE = 0.05
"""As a share of the last iteration's."""
_RIDGES = np.append(0.0, np.geomspace(1e-2, 1e12, 57))
_NEGLIGIBLE = 0.01
_PARTICLES, _GENERATIONS = 512, 8
_MOST_HALVINGS = 8
"""Of the log weights, to spread them over enough draws."""
_ENOUGH, _USABLE = 1.0, 0.25
"""Effective sample sizes, as shares of one generation."""
DRAWS = 1024


class Expanded(Struct, frozen=True, eq=False):
    """The whole fleet at one point."""

    batches: tuple[Expansions, ...]
    solver: Solver

    @property
    def point(self) -> np.ndarray:
        return self.batches[0].point


class FleetMode(Struct, frozen=True, eq=False):
    expanded: Expanded
    root: np.ndarray
    """Of the covariance in Laplace's approximation."""
    simulations: int


@dataclass(frozen=True, eq=False)
class Fleet:
    objective: Objective
    guess: Fit
    seed: int

    @cached_property
    def batches(self) -> tuple[Units, ...]:
        count = len(self.objective.samples.edges) - 1
        size = int(np.clip(_ROWS_IN_A_BATCH * count // len(self.objective.samples), 1, _UNITS_IN_A_BATCH))
        return tuple(
            some_units(self.objective, self.guess, slice(first, first + size), (self.seed, "units", first))
            for first in range(0, count, size)
        )

    def fit_at(self, expanded: Expanded) -> Fit:
        """With each unit at its mode."""
        theta, units = self.guess.theta.copy(), self.batches[0]
        theta[units.shared] = units.chart.values(expanded.point)
        own = [each.own_values(at.places) for each, at in zip(self.batches, expanded.batches, strict=True)]
        theta[self.objective.family.by_experiment] = np.vstack(own)
        return Fit(theta, self.guess.free, expanded.solver)

    def expanded(self, theta: np.ndarray, solver: Solver, work: Work) -> Expanded | None:
        """At the shared values in θ, from the guesses of the units' own. None if a unit diverges."""
        point, places = self.batches[0].point_of(theta), [each.first_places() for each in self.batches]
        return self._expanded(point, places, solver, _FIRST_TRIES, work)

    def moved(self, expanded: Expanded, point: np.ndarray, work: Work) -> Expanded | None:
        places = [each.likeliest(at, point) for each, at in zip(self.batches, expanded.batches, strict=True)]
        return self._expanded(point, places, expanded.solver, _LATER_TRIES, work)

    def log_posterior(self, expanded: Expanded, points: np.ndarray, work: Work) -> np.ndarray:
        """Up to a constant. The `points` must lie near the expansions'."""
        chart, items = self.batches[0].chart, list(enumerate(expanded.batches))
        values = chart.values(points)
        totals = work.map(_log_marginal, self.batches, [(*item, points, expanded.solver) for item in items])
        return (
            np.sum(totals, axis=0) + self._priors.log_density(values) + chart.log_stretch(values).sum(axis=1)
        )

    def completed(self, expanded: Expanded, points: np.ndarray, work: Work) -> np.ndarray:
        """(points, free parameters): the shared values, and a draw of each unit's own that goes with them."""
        items = [(*item, points, expanded.solver) for item in enumerate(expanded.batches)]
        return np.hstack([self.batches[0].chart.values(points), *work.map(_drawn, self.batches, items)])

    @property
    def nodes(self) -> int:
        return self.batches[0].nodes

    @cached_property
    def _priors(self) -> PriorVector:
        return PriorVector([self.objective.family.parameters[i].prior for i in self.batches[0].shared])

    def _expanded(
        self, point: np.ndarray, places: list[np.ndarray], solver: Solver, tries: int, work: Work
    ) -> Expanded | None:
        items = [(number, point, own, solver, tries) for number, own in enumerate(places)]
        found = tuple(filter(None, work.map(_expansions, self.batches, items)))
        return Expanded(found, solver) if len(found) == len(items) else None


_AtPoints = tuple[int, Expansions, np.ndarray, Solver]


def _expansions(
    batches: tuple[Units, ...], item: tuple[int, np.ndarray, np.ndarray, Solver, int]
) -> Expansions | None:
    return batches[item[0]].expanded(*item[1:])


def _log_marginal(batches: tuple[Units, ...], item: _AtPoints) -> np.ndarray:
    return batches[item[0]].log_marginals(*item[1:]).sum(axis=1)


def _drawn(batches: tuple[Units, ...], item: _AtPoints) -> np.ndarray:
    units = batches[item[0]]
    values = units.own_values(units.drawn(*item[1:], _TRIES_FOR_A_DRAW, keyed_rng(*units.key, "draws")))
    return values[:, units.fit.free[units.objective.family.by_experiment]]


def fleet_mode(fleet: Fleet, start: Expanded, work: Work) -> FleetMode:
    """By Newton's method. Each iteration takes its differences along the axes that the last one found."""
    count = len(fleet.objective.samples.edges) - 1
    root = np.diag((sum(each.information for each in start.batches) + 2 * count) ** -0.5)
    evaluations = 0

    def loss(expanded: Expanded, points: np.ndarray) -> np.ndarray:
        nonlocal evaluations
        evaluations += len(points)
        return -fleet.log_posterior(expanded, points, work)

    def linearised(here: Expanded) -> tuple[float, Callable[[float], Step[Expanded]]] | None:
        nonlocal root
        here = structs.replace(here, solver=tightened(fleet.objective, fleet.fit_at(here), _NEGLIGIBLE))
        axes = root * np.minimum(_WIDEST_STENCIL / np.abs(root).max(axis=0), _STENCIL)
        if (local := _differences(lambda steps: loss(here, here.point + steps @ axes.T), len(root))) is None:
            return None
        value, slope, curvature = local
        work.progress(log_posterior=-value)
        sizes, directions = factorising.eigh(curvature)
        root = axes @ directions / np.sqrt(np.maximum(np.abs(sizes), _LEAST_CURVATURE * _STENCIL**2))
        # Principal axes in the coordinates themselves, where a ridge shortens the least certain steps most.
        directions, widths, _ = factorising.svd(root)
        pulls = -directions.T @ factorising.solve(axes.T, slope)
        root, steps = directions * widths, pulls / (widths**-2 + _RIDGES[:, None]) @ directions.T
        lengths = np.abs(steps).max(axis=1)

        def step(damping: float) -> Step[Expanded]:
            if np.sum((pulls * widths) ** 2) / 2 < _GAIN:
                return Step(here, value, math.inf)
            reach = min(lengths[0], _LONGEST_STEP) / max(damping, 1)
            there = fleet.moved(here, here.point + steps[np.argmax(lengths <= reach)], work)
            return (
                Step(there, loss(there, there.point[None])[0], damping)
                if there
                else Step(here, value, damping)
            )

        return value, step

    first = Step(start, math.inf, 1.0)
    best = levenberg_marquardt(first, linearised, _ITERATIONS, _GAIN, _DAMPING_AFTER_FAILURE).point
    solver = tightened(fleet.objective, fleet.fit_at(best), _NEGLIGIBLE)
    return FleetMode(structs.replace(best, solver=solver), root, evaluations * fleet.nodes)


def _differences(
    function: Callable[[np.ndarray], np.ndarray], size: int
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The value, slope and curvature at zero, by central differences. Steps shrink where it is not finite."""
    rows, columns = np.triu_indices(size, 1)
    steps = np.vstack([np.eye(size), np.eye(size)[rows] + np.eye(size)[columns]])
    for length in (1, 0.1, 0.01):
        values = function(length * np.vstack([np.zeros(size), steps, -steps]))
        if np.isfinite(values).all():
            ahead, behind = np.split(values[1:] - values[0], 2)
            bends = (ahead + behind) / length**2
            curvature = np.diag(bends[:size])
            curvature[rows, columns] = curvature[columns, rows] = (
                bends[size:] - bends[rows] - bends[columns]
            ) / 2
            return float(values[0]), (ahead - behind)[:size] / (2 * length), curvature
    return None


def sample_fleet(
    fleet: Fleet, mode: FleetMode, particles: int | None, generations: int | None, work: Work
) -> Sample:
    """By adaptive importance sampling: each draw so far is weighed against the mixture of all guesses."""
    expanded, count, rng = mode.expanded, particles or _PARTICLES, keyed_rng(fleet.seed, "fleet")
    guesses, points, densities = (
        [Student(expanded.point, mode.root)],
        np.empty((0, len(mode.root))),
        np.empty(0),
    )
    for number in range(generations or _GENERATIONS):
        fresh = guesses[-1].draw(rng, count)
        weigh = partial(fleet.log_posterior, expanded, fresh, work)
        points = np.vstack([points, fresh])
        densities = np.append(densities, work.checkpoint(f"generation-{number}", np.ndarray, weigh))
        population = Population(
            points, densities - logsumexp([g.log_density(points) for g in guesses], axis=0)
        )
        size = effective_size(population.log_weights)
        work.progress(generation=number + 1, effective_size=round(size))
        if size >= _ENOUGH * count:
            break
        guesses.append(Student.fitted_to(_flattened(population, _USABLE * count), guesses[-1]))
    chosen = rng.permutation(population.resampled_indices(rng, max(DRAWS, count)))
    draws = Population.equal(fleet.completed(expanded, points[chosen], work))
    spent = len(points) * fleet.nodes + len(chosen) * _TRIES_FOR_A_DRAW
    generation = Generation(draws, 1.0, size / len(points), size, spent, int(np.isinf(densities).sum()))
    converged = size >= _USABLE * count
    reason = "integrated each unit's values out" if converged else "found too few draws of any weight"
    return Sample((generation,), None, converged, reason)


def _flattened(population: Population, least: float) -> Population:
    """A few draws with all the weight would make the next guess far too narrow."""
    powers = (population.log_weights / 2**halvings for halvings in range(_MOST_HALVINGS))
    log_weights = next((each for each in powers if effective_size(each) >= least), 0 * population.weights)
    return Population(population.particles, log_weights)
