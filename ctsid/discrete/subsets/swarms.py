"""The binary artificial bee colony (BABC) and binary particle swarm (BPSO).

An agent is a point in the unit cube with one coordinate per candidate; above 0.5 the candidate is on.
A move that flips no bit counts as an evaluation but is not scored again.
"""

from typing import Literal, NamedTuple

import numpy as np

from ctsid.discrete.subsets.compiled import kernel, subroutine
from ctsid.discrete.subsets.problem import Found, SubsetProblem
from ctsid.discrete.subsets.scoring import score, workspace
from ctsid.discrete.subsets.slices import slices

Swarm = Literal["babc", "bpso"]

# Clerc and Kennedy's constriction coefficients.
_CONSTRICTION = 0.7298
_ATTRACTION = 2.05
_MOST_ON_AT_FIRST = 32
"""In a larger library, half of all candidates would be too many to score, and far from any good model."""
_FIRST_EVALUATIONS = 8192


class _Flight(NamedTuple):
    problem: SubsetProblem
    members: np.ndarray
    scratch: np.ndarray
    chance: float
    """That a candidate is on in a new agent."""
    best: np.ndarray
    curve: np.ndarray
    """The swarm fills in these two: its best subset, and its best fitness after each iteration."""


class _Colony(NamedTuple):
    """Each has a row for every food source."""

    positions: np.ndarray
    bits: np.ndarray
    fitness: np.ndarray
    failures: np.ndarray


class _Particles(NamedTuple):
    positions: np.ndarray
    bits: np.ndarray
    velocities: np.ndarray
    own_best: np.ndarray
    own_fitness: np.ndarray


def fly(
    problem: SubsetProblem, swarm: Swarm, size: int, iterations: int, limit: float, rng: np.random.Generator
) -> Found:
    """`limit`, for the bee colony, is the share of the iterations that a source may go on failing for."""
    best, curve = problem.required.copy(), np.empty(iterations + 1)
    on_average = min(_MOST_ON_AT_FIRST, 0.8 * np.isfinite(problem.by_size).sum())
    flight = _Flight(problem, *workspace(problem), min(0.5, on_average / max(problem.size, 1)), best, curve)
    agents = max(size // 2, 2) if swarm == "babc" else size
    shape, spans = (agents, len(best)), slices(len(curve), _FIRST_EVALUATIONS // max(size, 1))
    positions, bits = np.empty(shape), np.empty(shape, dtype=bool)
    if swarm == "babc":
        colony = _Colony(positions, bits, np.empty(agents), np.full(agents, np.inf))
        evaluations = to_best = 0
        for span in spans:
            evaluations, to_best = _bee_colony(
                flight, colony, span, limit * iterations, evaluations, to_best, rng
            )
    else:
        particles = _Particles(positions, bits, np.zeros(shape), np.zeros(shape), np.full(agents, np.inf))
        evaluations, leader, to_best = size * len(curve), 0, 0
        for span in spans:
            leader, to_best = _particle_swarm(flight, particles, span, leader, to_best, rng)
    return Found(best, problem.fitness(best), evaluations, evaluations_to_best=to_best, curve=curve)


@subroutine
def _scatter(
    chance: float, required: np.ndarray, rng: np.random.Generator, position: np.ndarray, bits: np.ndarray
) -> None:
    for index in range(len(position)):
        on = rng.random() < chance
        position[index] = (on + rng.random()) / 2
        bits[index] = on or required[index]


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    # Slice assignment would take several seconds longer to compile.
    for index in range(len(source)):
        target[index] = source[index]


@subroutine
def _onlooker_odds(fitness: np.ndarray, cumulative: np.ndarray) -> None:
    """Running sums of the sources' ranks. The usual 1/(1 + cost) is uniform when costs are tiny."""
    total = 0.0
    for source in range(len(fitness)):
        for other in range(len(fitness)):
            total += fitness[other] >= fitness[source]
        cumulative[source] = total


@kernel
def _bee_colony(
    flight: _Flight,
    colony: _Colony,
    span: tuple[int, int],
    patience: float,
    evaluations: int,
    to_best: int,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Fly the iterations in `span`, and bring the two counts of evaluations up to date."""
    problem, members, scratch, chance, best, curve = flight
    count, required = len(best), problem.required
    positions, bits, fitness, failures = colony
    sources, odds = len(fitness), np.empty(len(fitness))
    best_fitness = curve[span[0] - 1] if span[0] else np.inf
    for iteration in range(span[0], span[1]):
        # At first every source is scouted. From then on come the employed bees, the onlookers and one scout.
        for bee in range(2 * sources + 1 if iteration else sources):
            source = bee
            if iteration == 0 or bee == 2 * sources:
                source = int(np.argmax(failures))
                if failures[source] <= patience:
                    continue
                _scatter(chance, required, rng, positions[source], bits[source])
                fitness[source], failures[source] = score(problem, bits[source], members, scratch), 0
            else:
                if bee == sources:
                    _onlooker_odds(fitness, odds)
                if bee >= sources:
                    source, draw = 0, rng.random() * odds[-1]
                    for other in range(sources - 1):
                        source += odds[other] <= draw
                index, partner = int(rng.random() * count), int(rng.random() * (sources - 1))
                partner += partner >= source
                here = positions[source, index]
                moved = min(max(here + (2 * rng.random() - 1) * (here - positions[partner, index]), 0.0), 1.0)
                failures[source] += 1
                if (moved > 0.5) != bits[source, index] and not required[index]:
                    bits[source, index] = moved > 0.5
                    tried = score(problem, bits[source], members, scratch)
                    if tried < fitness[source]:
                        positions[source, index], fitness[source], failures[source] = moved, tried, 0
                    else:
                        bits[source, index] = not moved > 0.5
            evaluations += 1
            if fitness[source] < best_fitness:
                best_fitness, to_best = fitness[source], evaluations
                _copy(bits[source], best)
        curve[iteration] = best_fitness
    return evaluations, to_best


@kernel
def _particle_swarm(
    flight: _Flight,
    particles: _Particles,
    span: tuple[int, int],
    leader: int,
    to_best: int,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Fly the iterations in `span`, and bring the leader and the evaluations to its best up to date."""
    problem, members, scratch, chance, best, curve = flight
    count, required = len(best), problem.required
    positions, bits, velocities, own_best, own_fitness = particles
    size, best_fitness = len(own_fitness), curve[span[0] - 1] if span[0] else np.inf
    for iteration in range(span[0], span[1]):
        for particle in range(size):
            flipped = iteration == 0
            if flipped:
                _scatter(chance, required, rng, positions[particle], bits[particle])
            for index in range(count if iteration else 0):
                here, speed = positions[particle, index], velocities[particle, index]
                speed += _ATTRACTION * rng.random() * (own_best[particle, index] - here)
                speed += _ATTRACTION * rng.random() * (own_best[leader, index] - here)
                # A swarm at rest would otherwise decay into subnormal numbers, which are very slow.
                speed = min(max(_CONSTRICTION * speed, -1.0), 1.0) if abs(speed) > 1e-100 else 0.0
                # Particles bounce off the walls. Stopped there, they would soon all agree on that coordinate.
                moved = here + speed
                velocities[particle, index] = speed if 0 <= moved <= 1 else -speed
                positions[particle, index] = 1 - abs(1 - abs(moved))
                on = (positions[particle, index] > 0.5) | required[index]
                flipped |= on != bits[particle, index]
                bits[particle, index] = on
            fitness = score(problem, bits[particle], members, scratch) if flipped else np.inf
            if fitness < own_fitness[particle] or iteration == 0:
                own_fitness[particle] = fitness
                _copy(positions[particle], own_best[particle])
            if fitness < best_fitness:
                best_fitness, leader, to_best = fitness, particle, iteration * size + particle + 1
                _copy(bits[particle], best)
        curve[iteration] = best_fitness
    return leader, to_best
