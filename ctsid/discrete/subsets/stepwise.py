"""Iterated local search: the best add, drop or swap until none helps, restarted from random kicks."""

from collections.abc import Sequence

import numpy as np

from ctsid.discrete.subsets.problem import Found, SubsetProblem
from ctsid.discrete.subsets.tableau import Tableau


def stepwise(
    problem: SubsetProblem,
    rng: np.random.Generator,
    kicks: int | None = None,
    starts: Sequence[np.ndarray] = (),
    rough: bool = False,
) -> Found:
    """The best subset found. By default, small problems get many kicks and large ones fewer."""
    tableau = Tableau(problem, rough)
    best, best_fitness = tableau.chosen, tableau.fitness
    if kicks is None:
        kicks = int(np.clip(3e6 / (problem.size + 1) ** 2, 60, 600))
    starts = list(starts) or [best]
    for step in range(-len(starts), kicks):
        tableau.move_to(starts[step] if step < 0 else best)
        if step >= 0:
            _kick(tableau, rng, step)
        tableau.walk()
        if tableau.fitness < best_fitness * (1 - 1e-12):
            best, best_fitness = tableau.chosen, tableau.fitness
    return Found(best, problem.fitness(best), tableau.evaluations)


def _kick(tableau: Tableau, rng: np.random.Generator, kick: int) -> None:
    if kick == 0:
        return tableau.walk(steps=0, overshoot=12)
    if kick % 3 == 0:
        flips = rng.permutation(np.flatnonzero(~tableau.chosen))[: min(rng.integers(1, 5), tableau.room)]
    else:
        optional = tableau.members[~tableau.required[tableau.members]]
        flips = rng.permutation(optional)[: rng.integers(1, max(4, len(optional) // 2 + 1))]
    return tableau.walk(flips, overshoot=3 * (kick % 2))
