"""ABC-SMC with an acceptance kernel that matches the noise, which makes its target the exact posterior.

Generation g holds reference^(1 − β) × (prior × kernel)^β. Raising β from 0 to 1 narrows the kernel to the
noise's own width; each rise is the largest that keeps half the effective sample size. The reference is the
prior, or a heavy-tailed guess at the posterior, which saves generations.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ctsid.errors import AllDiverged
from ctsid.numerics.moves import (
    Block,
    Bridge,
    CrankNicolson,
    LogDensity,
    Move,
    Reference,
    Student,
    evaluated,
    moved,
)
from ctsid.numerics.population import Generation, Population, Sample, effective_size, log_sum_exp
from ctsid.work import Key, Work, keyed_rng

LARGEST_BLOCK = 2048
"""Its arrays stay in the processor's cache."""
_FINAL_MEMORY = 0.1
_PASSING_MEMORY = 0.4
_SHARE_OF_THE_REST, _LEAST_SWEEPS = 0.25, 2
"""What one generation may spend. The first must not leave the later ones nothing."""


class Budget(NamedTuple):
    particles: int = 1000
    generations: int = 30
    sweeps: int = 40
    """Per generation, each of one simulation a particle."""
    settling: int = 30
    """The most generations at β = 1."""
    block: int | None = None
    """The particles in a work item, if not as many as suit a core."""
    simulations: float = math.inf
    """It ends with the generation that has spent so many."""

    def after(self, spent: int) -> "Budget":
        sweeps = max(_SHARE_OF_THE_REST * (self.simulations - spent) / self.particles, _LEAST_SWEEPS)
        return self._replace(sweeps=int(min(self.sweeps, sweeps)))

    def shared_by(self, samplers: int) -> "Budget":
        return self._replace(simulations=self.simulations / samplers)


class Scheme(NamedTuple):
    """`target` is the normalised prior times the kernel. `moves` fits the moves to a weighted population."""

    target: LogDensity
    reference: Reference
    moves: Callable[[Population], Sequence[Move]]
    budget: Budget

    @classmethod
    def around(cls, target: LogDensity, guess: Student, budget: Budget) -> "Scheme":
        """For a target with one mode, near the guess."""
        return cls(
            target, guess, lambda population: [CrankNicolson(Student.fitted_to(population, guess))], budget
        )


class Tempered(Struct, frozen=True, eq=False):
    """All that the next generation needs, and so the checkpoint."""

    generation: Generation
    log_target: np.ndarray
    beta: float
    log_evidence: float
    stride: float
    memory: float
    """The particles' estimated correlation with those of the last resampling."""

    @property
    def finished(self) -> bool:
        return self.beta == 1 and self.memory < _FINAL_MEMORY


def sample_tempered(scheme: Scheme, key: Key, work: Work) -> Sample:
    """The last of `key` names the checkpoints."""
    states, budget, spent = list[Tempered](), scheme.budget, 0
    for number in range(budget.generations):
        step = partial(next_generation, states[-1]) if states else first_generation
        compute = partial(step, scheme._replace(budget=budget.after(spent)), (*key, number), work)
        states.append(state := work.checkpoint(f"{key[-1]}-generation-{number}", Tempered, compute))
        work.progress(
            generation=number, threshold=state.generation.threshold, acceptance=state.generation.acceptance
        )
        spent += state.generation.simulations
        settled = sum(each.beta == 1 for each in states) >= budget.settling
        if state.finished or settled or spent >= budget.simulations:
            break
    if state.finished:
        reason = "reached the noise level"
    else:
        short = "the particles had mixed" if state.beta == 1 else "it reached the noise level"
        used = f"{spent:,} simulations" if spent >= budget.simulations else f"{len(states)} generations"
        reason = f"used its {used} before {short}"
    evidence = state.log_evidence if state.beta == 1 else None
    return Sample(tuple(state.generation for state in states), evidence, state.finished, reason)


def first_generation(scheme: Scheme, key: Key, work: Work) -> Tempered:
    particles = scheme.reference.draw(keyed_rng(*key), scheme.budget.particles)
    if isinstance(scheme.reference, Student):
        # One particle at the centre: even on a ridge too thin for the draws to hit, there is then a start.
        particles[0] = scheme.reference.centre
    blocks = work.map(evaluated, scheme.target, _in_blocks(particles, scheme.budget))
    log_target = np.concatenate([block.log_target for block in blocks])
    alive = int(np.isfinite(log_target).sum())
    if not alive:
        raise AllDiverged("Every simulation of the first generation diverged or left the prior's bounds.")
    generation = _generation(blocks, math.inf, alive / len(particles), alive)
    return Tempered(generation, log_target, 0.0, 0.0, 1.0, 1.0)


def next_generation(state: Tempered, scheme: Scheme, key: Key, work: Work) -> Tempered:
    """Reweight, resample, move."""
    particles, log_target = state.generation.population.particles, state.log_target
    gain = np.where(np.isfinite(log_target), log_target - scheme.reference.log_density(particles), -np.inf)
    bridge = Bridge(scheme.reference, _next_beta(gain, state.beta))
    weighted = Population(particles, (bridge.beta - state.beta) * gain)
    chosen = weighted.resampled_indices(keyed_rng(*key), len(particles))
    inherited = state.memory if state.beta == 1 else 1.0
    goal, moves = _FINAL_MEMORY / inherited if bridge.beta == 1 else _PASSING_MEMORY, scheme.moves(weighted)
    starts = (
        Block(particles.take(part, axis=0), log_target[part], state.stride)
        for part in _in_blocks(chosen, scheme.budget)
    )
    items = [
        (bridge, moves, start, (*key, number), goal, scheme.budget.sweeps)
        for number, start in enumerate(starts)
    ]
    blocks = work.map(_move_block, scheme.target, items)

    sizes = [len(block.particles) for block in blocks]
    stride, memory, acceptance = np.average(
        [(b.stride, b.memory, b.acceptance) for b in blocks], 0, sizes
    ).tolist()
    size = state.generation.effective_size if state.beta == 1 else effective_size(weighted.log_weights)
    return Tempered(
        _generation(blocks, bridge.beta**-0.5, acceptance, size),
        np.concatenate([block.log_target for block in blocks]),
        bridge.beta,
        state.log_evidence + log_sum_exp(weighted.log_weights) - math.log(len(particles)),
        stride,
        memory * inherited,
    )


def block_size(particles: int) -> int:
    return min(256 * math.ceil(particles / 8192), LARGEST_BLOCK)


def _in_blocks(rows: np.ndarray, budget: Budget) -> list[np.ndarray]:
    """Work items. They fix the random streams, so their size must not depend on the cluster."""
    size = budget.block or block_size(len(rows))
    # Contiguous, or the way to a worker would reorder a block, and so change the rounding of its sums.
    return [np.asfortranarray(block) for block in np.split(rows, range(size, len(rows), size))]


def _move_block(target: LogDensity, item: tuple[Bridge, Sequence[Move], Block, Key, float, int]) -> Block:
    bridge, moves, block, key, goal, sweeps = item
    return moved(target, bridge, moves, block, keyed_rng(*key), goal, sweeps)


def _generation(blocks: Sequence[Block], threshold: float, acceptance: float, size: float) -> Generation:
    population = Population.equal(np.ascontiguousarray(np.concatenate([b.particles for b in blocks])))
    simulations, diverged = sum(b.simulations for b in blocks), sum(b.diverged for b in blocks)
    return Generation(population, threshold, acceptance, float(size), simulations, diverged)


def _next_beta(gain: np.ndarray, beta: float) -> float:
    alive = gain[np.isfinite(gain)]
    if effective_size((1 - beta) * alive) >= len(alive) / 2:
        return 1.0
    # By the logarithm, since a poor reference may allow only a minute rise.
    low, high = math.log(1e-100), math.log(1 - beta)
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if effective_size(math.exp(middle) * alive) >= len(alive) / 2 else (low, middle)
        )
    return beta + math.exp(low)
