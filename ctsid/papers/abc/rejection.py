"""One round of ABC: draw, simulate, and keep what comes within the threshold."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from ctsid.numerics.population import Population, log_sum_exp
from ctsid.papers.abc.proposals import Box, Proposal
from ctsid.work import Key, Work, keyed_rng

Distance = Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]]
"""From (particles, parameters) and a threshold to each particle's distance, and whether it diverged.

A distance may be given as infinite once it is known to pass the threshold.
"""

BLOCK = 256
"""Simulations per work item. It fixes the random streams, so it must not depend on the cluster."""

_MOST_DRAWS = 32
"""Times its size: what a block may draw in search of particles inside the prior."""


class Round(Struct, frozen=True, eq=False):
    """The accepted particles, weighted by prior over proposal, and what they cost."""

    population: Population
    distances: np.ndarray
    drawn: int
    """Counts the draws that fell outside the prior too, which need no simulation."""
    simulations: int
    diverged: int

    @classmethod
    def joined(cls, parts: Sequence["Round"]) -> "Round":
        return cls(
            Population(
                np.concatenate([part.population.particles for part in parts]),
                np.concatenate([part.population.log_weights for part in parts]),
            ),
            np.concatenate([part.distances for part in parts]),
            sum(part.drawn for part in parts),
            sum(part.simulations for part in parts),
            sum(part.diverged for part in parts),
        )

    def __len__(self) -> int:
        return len(self.distances)

    @property
    def log_evidence(self) -> float:
        """The log of the chance that a draw from the prior comes within the threshold."""
        return log_sum_exp(self.population.log_weights) - math.log(self.drawn) if len(self) else -math.inf


def abc_round(
    distance: Distance,
    prior: Box,
    proposal: Proposal,
    threshold: float,
    *,
    wanted: int,
    budget: int,
    key: Key,
    work: Work,
    expected_acceptance: float = 1.0,
    block: int = BLOCK,
) -> Round:
    """Blocks of particles, until `wanted` are accepted or `budget` simulations are spent.

    With the prior as the proposal, this is basic ABC. How many blocks go out together depends only on the
    blocks before them, and they are joined in their own order, so workers and timing change nothing.
    """
    blocks: list[Round] = []
    most, accepted, acceptance = math.ceil(budget / block), 0, expected_acceptance
    while accepted < wanted and len(blocks) < most:
        last = min(len(blocks) + math.ceil((wanted - accepted) / acceptance / block), most)
        items = [(prior, proposal, threshold, block, (*key, number)) for number in range(len(blocks), last)]
        blocks += work.map(_block, distance, items)
        accepted = sum(map(len, blocks))
        acceptance = (accepted + 1) / (len(blocks) * block)
    return Round.joined(blocks)


def _block(distance: Distance, item: tuple[Box, Proposal, float, int, Key]) -> Round:
    prior, proposal, threshold, block, key = item
    particles, drawn = _inside(prior, proposal, block, keyed_rng(*key))
    distances, diverged = distance(particles, threshold)
    kept = ~diverged & np.isfinite(distances) & (distances <= threshold)
    population = Population(particles[kept], proposal.log_weights(particles[kept]))
    return Round(population, distances[kept], drawn, len(particles), int(diverged.sum()))


def _inside(prior: Box, proposal: Proposal, block: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Up to a block of particles inside the prior, and the number of draws that they took."""
    particles = proposal.draw(rng, 2 * block)
    inside = np.flatnonzero(prior.holds(particles))
    if len(inside) < block:
        needed = min(math.ceil(1.2 * block * len(particles) / (len(inside) + 1)), _MOST_DRAWS * block)
        particles = np.concatenate([particles, proposal.draw(rng, needed - len(particles))])
        inside = np.flatnonzero(prior.holds(particles))
    return particles[inside[:block]], int(inside[block - 1] + 1) if len(inside) >= block else len(particles)
