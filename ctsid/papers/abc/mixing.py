"""ABC-MCMC: moves that spread a population evenly over all of the prior that lies within a threshold."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from ctsid.numerics.population import Generation, Population, Sample
from ctsid.papers.abc.proposals import Box, Walk
from ctsid.papers.abc.rejection import BLOCK, Distance
from ctsid.work import Key, Work, keyed_rng

_FEWEST_GENERATIONS = 8
"""Each learns the walk's shape afresh, and holds it while the particles move."""
_MEMORY = 0.5
"""Bounds each parameter's correlation with its past, and on its variance's growth."""
_MOVES_PER_PARAMETER, _FEWEST_MOVES, _MOST_MOVES = 1.5, 12, 40
"""In a generation. A random walk forgets its start in a number of moves that grows with the dimension."""
_ACCEPTANCE, _FIRST_REACH = 0.25, 0.2
_REMEMBERED = 4
"""The generations whose particles shape the walk. One alone is too few for dozens of parameters."""
_NEARER, _MOST_STEPS_NEARER = 0.7, 60


class Mixed(Struct, frozen=True, eq=False):
    generation: Generation
    reach: float
    """For the next generation's walk."""


def mix(
    distance: Distance,
    prior: Box,
    particles: np.ndarray,
    centre: np.ndarray,
    threshold: float,
    *,
    most: int,
    key: Key,
    work: Work,
) -> Sample:
    """Generations at one threshold, until the chains forget where they were or `most` generations are spent.

    Chains start from the `particles`, each drawn towards the `centre` until it meets the threshold too.
    The last of `key` names the checkpoints.
    """
    gather = partial(_gathered, distance, particles, centre, threshold)
    steps = [work.checkpoint(f"{key[-1]}-gathered", Mixed, gather)]
    while not (mixed := _forgotten(steps)) and (number := len(steps)) <= most:
        compute = partial(_next, distance, prior, steps, (*key, "mixing", number), work)
        steps.append(work.checkpoint(f"{key[-1]}-mixing-{number}", Mixed, compute))
        acceptance = steps[-1].generation.acceptance
        work.progress(model=key[-1], generation=number, threshold=threshold, acceptance=acceptance)
    reason = "ran until its population was mixed" if mixed else f"used its {most} generations of mixing"
    return Sample(tuple(step.generation for step in steps), None, mixed, reason)


def _forgotten(steps: Sequence[Mixed]) -> bool:
    """Whether the particles' places owe little to those of half the run ago. The first half is burn-in."""
    if len(steps) <= _FEWEST_GENERATIONS:
        return False
    then, now = (step.generation.population for step in (steps[len(steps) // 2], steps[-1]))
    moved = np.mean((now.particles - then.particles) ** 2, axis=0)
    before, after = then.covariance.diagonal(), now.covariance.diagonal()
    unrelated = before + after + (now.mean - then.mean) ** 2
    # A population that is still spreading fast looks unrelated to its past too.
    return bool(np.all((moved > (1 - _MEMORY) * unrelated) & (before > _MEMORY * after)))


def _gathered(distance: Distance, particles: np.ndarray, centre: np.ndarray, threshold: float) -> Mixed:
    particles, outside = particles.copy(), np.ones(len(particles), dtype=bool)
    simulations = diverged = 0
    for _ in range(_MOST_STEPS_NEARER):
        distances, lost = distance(particles[outside], threshold)
        simulations, diverged = simulations + len(lost), diverged + int(lost.sum())
        outside[outside] = lost | ~(distances <= threshold)
        if not outside.any():
            break
        particles[outside] = centre + _NEARER * (particles[outside] - centre)
    particles[outside] = centre
    count = len(particles)
    population = Population.equal(particles)
    return Mixed(
        Generation(population, threshold, count / simulations, count, simulations, diverged), _FIRST_REACH
    )


def _next(distance: Distance, prior: Box, earlier: Sequence[Mixed], key: Key, work: Work) -> Mixed:
    last, reach = earlier[-1].generation, earlier[-1].reach
    particles = last.population.particles
    seen = np.concatenate([each.generation.population.particles for each in earlier[-_REMEMBERED:]])
    walk, (count, size) = Walk.around(Population.equal(seen), prior, reach, shrunk=False), particles.shape
    moves = int(np.clip(_MOVES_PER_PARAMETER * size, _FEWEST_MOVES, _MOST_MOVES))
    parts = enumerate(np.array_split(particles, math.ceil(count / BLOCK)))
    items = [(walk, part, last.threshold, moves, (*key, number)) for number, part in parts]
    ends, tallies = zip(*work.map(_chains, distance, items), strict=True)
    accepted, simulations, diverged = np.sum(tallies, axis=0).tolist()
    acceptance, population = accepted / (moves * count), Population.equal(np.concatenate(ends))
    generation = Generation(population, last.threshold, acceptance, count, simulations, diverged)
    return Mixed(generation, min(reach * max(acceptance / _ACCEPTANCE, 0.1), 1.0))


def _chains(
    distance: Distance, item: tuple[Walk, np.ndarray, float, int, Key]
) -> tuple[np.ndarray, np.ndarray]:
    """The chains' ends; and the counts of accepted moves, simulations and divergences.

    The prior is flat and the step symmetric, so Metropolis's rule accepts whatever lies inside the prior and
    within the threshold. A refused particle stays where it is: trying again would favour the interior.
    """
    walk, particles, threshold, moves, key = item
    particles, rng, tally = particles.copy(), keyed_rng(*key), np.zeros(3, dtype=int)
    for _ in range(moves):
        proposed = walk.stepped(rng, particles)
        if len(inside := np.flatnonzero(walk.prior.holds(proposed))):
            distances, diverged = distance(proposed[inside], threshold)
            accepted = inside[~diverged & (distances <= threshold)]
            particles[accepted] = proposed[accepted]
            tally += len(accepted), len(inside), diverged.sum()
    return particles, tally
