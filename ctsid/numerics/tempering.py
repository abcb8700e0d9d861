"""ABC-SMC with an acceptance kernel that matches the noise, which makes its target the exact posterior.

Generation g holds reference^(1 − β) × (prior × kernel)^β. Raising β from 0 to 1 narrows the kernel to the
noise's own width; each rise is the largest that keeps half the effective sample size. The reference is a
heavy-tailed guess at the posterior: a good one saves generations, a poor one only costs them.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ctsid.errors import CtsidError
from ctsid.numerics.moves import Block, LogDensity, Student, evaluated, moved
from ctsid.numerics.population import Generation, Population, Sample, effective_size, log_sum_exp
from ctsid.work import Key, Work, keyed_rng

_FINAL_MEMORY = 0.1
_PASSING_MEMORY = 0.4


class Budget(NamedTuple):
    particles: int = 1000
    generations: int = 30
    sweeps: int = 40
    """Per generation, each of one simulation a particle."""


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


def sample_tempered(
    log_density: LogDensity, reference: Student, budget: Budget, key: Key, work: Work
) -> Sample:
    """`log_density` is the normalised prior times the kernel. The last of `key` names the checkpoints."""
    states: list[Tempered] = []
    for number in range(budget.generations):
        step = partial(next_generation, states[-1]) if states else first_generation
        compute = partial(step, log_density, reference, budget, (*key, number), work)
        states.append(state := work.checkpoint(f"{key[-1]}-generation-{number}", Tempered, compute))
        work.progress(
            generation=number, threshold=state.generation.threshold, acceptance=state.generation.acceptance
        )
        if state.finished:
            break
    if state.finished:
        reason = "reached the noise level"
    else:
        short = "the particles had mixed" if state.beta == 1 else "it reached the noise level"
        reason = f"used its {budget.generations} generations before {short}"
    evidence = state.log_evidence if state.beta == 1 else None
    return Sample(tuple(state.generation for state in states), evidence, state.finished, reason)


def first_generation(
    log_density: LogDensity, reference: Student, budget: Budget, key: Key, work: Work
) -> Tempered:
    particles = reference.draw(keyed_rng(*key), budget.particles)
    # One particle at the centre: even on a ridge too thin for the draws to hit, there is then a start.
    particles[0] = reference.centre
    blocks = work.map(evaluated, log_density, _in_blocks(particles))
    log_target = np.concatenate([block.log_target for block in blocks])
    alive = int(np.isfinite(log_target).sum())
    if not alive:
        raise CtsidError("Every simulation of the first generation diverged or left the prior's bounds.")
    generation = _generation(blocks, math.inf, alive / len(particles), alive)
    return Tempered(generation, log_target, 0.0, 0.0, 1.0, 1.0)


def next_generation(
    state: Tempered, log_density: LogDensity, reference: Student, budget: Budget, key: Key, work: Work
) -> Tempered:
    particles, log_target = state.generation.population.particles, state.log_target
    gain = log_target - reference.log_density(particles)
    beta = _next_beta(gain, state.beta)
    weighted = Population(particles, (beta - state.beta) * gain)
    proposal = reference.fitted_to(particles, weighted.weights)
    chosen = weighted.resampled_indices(keyed_rng(*key), len(particles))
    inherited = state.memory if state.beta == 1 else 1.0
    goal = _FINAL_MEMORY / inherited if beta == 1 else _PASSING_MEMORY
    items = [
        (
            reference,
            beta,
            proposal,
            Block(particles.take(part, axis=0), log_target[part], state.stride),
            (*key, number),
            budget.sweeps,
            goal,
        )
        for number, part in enumerate(_in_blocks(chosen))
    ]
    blocks = work.map(_move_block, log_density, items)
    sizes = [len(block.particles) for block in blocks]
    stride, memory, acceptance = np.average(
        [(b.stride, b.memory, b.acceptance) for b in blocks], 0, sizes
    ).tolist()
    size = state.generation.effective_size if state.beta == 1 else effective_size(weighted.log_weights)
    return Tempered(
        _generation(blocks, beta**-0.5, acceptance, size),
        np.concatenate([block.log_target for block in blocks]),
        beta,
        state.log_evidence + log_sum_exp(weighted.log_weights) - math.log(len(particles)),
        stride,
        memory * inherited,
    )


def _in_blocks(rows: np.ndarray) -> list[np.ndarray]:
    """Work items. They fix the random streams, so their size depends on the population alone."""
    size = min(256 * math.ceil(len(rows) / 8192), 2048)
    # Contiguous, or the way to a worker would reorder a block, and so change the rounding of its sums.
    return [np.asfortranarray(block) for block in np.split(rows, range(size, len(rows), size))]


def _move_block(
    log_density: LogDensity, item: tuple[Student, float, Student, Block, Key, int, float]
) -> Block:
    reference, beta, proposal, block, key, sweeps, goal = item
    return moved(log_density, reference, beta, proposal, block, keyed_rng(*key), sweeps, goal)


def _generation(blocks: Sequence[Block], threshold: float, acceptance: float, size: float) -> Generation:
    population = Population.equal(np.ascontiguousarray(np.concatenate([b.particles for b in blocks])))
    simulations, diverged = sum(b.simulations for b in blocks), sum(b.diverged for b in blocks)
    return Generation(population, threshold, acceptance, float(size), simulations, diverged)


def _next_beta(gain: np.ndarray, beta: float) -> float:
    alive = gain[np.isfinite(gain)]
    if effective_size((1 - beta) * alive) >= len(alive) / 2:
        return 1.0
    # By the logarithm, since a poor reference may allow only a minute rise.
    low, high = math.log(1e-14), math.log(1 - beta)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if effective_size(math.exp(middle) * alive) >= len(alive) / 2 else (low, middle)
        )
    return beta + math.exp(low)
