"""Branch and bound: the best subset with a proof, or the gap that remains.

This is Gatu and Kontoghiorghes's dropping-columns tree. A node has some columns fixed in and the triangular
factor of the free ones, most important first. Its leading subsets are scored at once. Child i fixes the
first i free columns and drops the next. No subset below a node fits better than all of the node's columns
together, and none is smaller than its fixed columns and one more: that is the bound.
"""

from typing import NamedTuple

import numpy as np

from ctsid.discrete.subsets.compiled import kernel, subroutine
from ctsid.discrete.subsets.problem import SSE_FLOOR, Found, SubsetProblem
from ctsid.discrete.subsets.scoring import orthogonal_sse, rotate
from ctsid.discrete.subsets.slices import slices

_LARGEST_SAFE_INVERSE = 1e10
_FIRST_NODES = 64


class _Path(NamedTuple):
    """The nodes from the root down to the current one, by depth."""

    factors: np.ndarray
    orders: np.ndarray
    bounds: np.ndarray
    fixed: np.ndarray
    next_child: np.ndarray


def branch_and_bound(problem: SubsetProblem, start: Found, budget: int) -> Found:
    """Improve on `start` or prove it best, within `budget` nodes. Column weights must all be 1."""
    order = np.argsort(~problem.required, kind="stable")
    fixed = int(problem.required.sum())
    root = np.linalg.qr(problem.columns[np.append(order, problem.size)].T).R[fixed:, fixed:]
    width = len(root)
    path = _Path(
        np.empty((width, width, width)),
        np.empty((width, len(order)), dtype=np.int64),
        np.empty((width, width)),
        np.empty(width, dtype=np.int64),
        np.zeros(width, dtype=np.int64),
    )
    path.factors[0], path.orders[0], path.fixed[0] = root, order, fixed
    best, fitness, depth, nodes, bound = start.chosen.copy(), start.fitness, 0, 0, np.inf
    for _, pause in slices(budget, _FIRST_NODES):
        depth, nodes, fitness, bound = _explore(problem, path, depth, best, fitness, nodes, pause, budget)
        if depth < 0:
            break
    fitness = problem.fitness(best)
    return Found(best, fitness, nodes, min(bound, fitness))


@kernel
def _explore(
    problem: SubsetProblem,
    path: _Path,
    depth: int,
    best: np.ndarray,
    fitness: float,
    nodes: int,
    pause: int,
    budget: int,
) -> tuple[int, int, float, float]:
    """Depth first from the new node at `depth`, until `pause` nodes have been visited in all.

    Returns the next node's depth, or -1 at the end; the nodes visited; the best fitness; and the least
    bound of the nodes that the budget left unvisited.
    """
    factors, orders, bounds, fixed, next_child = path
    width, count = orders.shape
    inverse = np.empty((width + 1, width))
    fresh, unvisited = True, np.inf
    while depth >= 0:
        free, factor = count - depth - fixed[depth], factors[depth]
        if fresh:
            if nodes >= pause:
                break
            nodes += 1
            _sort_by_importance(factor, free, orders[depth, fixed[depth] :], bounds[depth], inverse)
            fitness = _score_leading(problem, factor, free, fixed[depth], orders[depth], best, fitness)
            for child in range(free):
                bounds[depth, child] *= problem.by_size[fixed[depth] + child + 1]
            next_child[depth], fresh = 0, False
        child = next_child[depth]
        while child < free - 1 and bounds[depth, child] >= fitness:
            child += 1
        next_child[depth] = child + 1
        if child >= free - 1:
            depth -= 1
        elif nodes >= budget:
            unvisited = min(unvisited, bounds[depth, child])
        else:
            _drop_column(factor, free, child, factors[depth + 1])
            fixed[depth + 1] = fixed[depth] + child
            for place in range(count - depth - 1):
                orders[depth + 1, place] = orders[depth, place + (place >= fixed[depth + 1])]
            depth, fresh = depth + 1, True
    return depth, nodes, fitness, unvisited


@kernel
def _score_leading(
    problem: SubsetProblem,
    factor: np.ndarray,
    free: int,
    fixed: int,
    order: np.ndarray,
    best: np.ndarray,
    fitness: float,
) -> float:
    """The best fitness so far, after the node's leading subsets. `best` follows it."""
    sse = 0.0
    for size in range(fixed + free, fixed - 1, -1):
        sse += factor[size - fixed, free] ** 2
        if max(sse, SSE_FLOOR) * problem.by_size[size] < fitness * (1 - 1e-12):
            # Dependent columns make the factor promise too much, so the claim is checked.
            members = np.full(size + 1, len(best))
            for place in range(size):
                members[place] = order[place]
            confirmed = orthogonal_sse(problem.columns, members) * problem.by_size[size]
            if confirmed < fitness:
                fitness = confirmed
                for place in range(len(best)):
                    best[place] = False
                for place in range(size):
                    best[order[place]] = True
    return fitness


@subroutine
def _drop_column(factor: np.ndarray, free: int, dropped: int, child: np.ndarray) -> None:
    """The factor of the columns after `dropped`, with those before it fixed."""
    width = free - dropped
    for row in range(width + 1):
        source, target = factor[dropped + row, dropped + 1 :], child[row]
        for column in range(width):
            target[column] = source[column]
    for row in range(width):
        rotate(child, row, row, row, width)


@subroutine
def _sort_by_importance(
    factor: np.ndarray, free: int, order: np.ndarray, without: np.ndarray, inverse: np.ndarray
) -> None:
    """Reorder the free columns by falling `without`: a lower bound on the SSE once that one is dropped."""
    _sse_without_each(factor, free, without, inverse)
    for place in range(1, free):
        while place and without[place] > without[place - 1]:
            place -= 1
            without[place], without[place + 1] = without[place + 1], without[place]
            order[place], order[place + 1] = order[place + 1], order[place]
            for row in range(place + 2):
                factor[row, place], factor[row, place + 1] = factor[row, place + 1], factor[row, place]
            rotate(factor, place, place, place, free + 1)


@subroutine
def _sse_without_each(factor: np.ndarray, free: int, without: np.ndarray, inverse: np.ndarray) -> None:
    """Dropping column j adds θⱼ² / ‖row j of R⁻¹‖². Where R is nearly singular, that is taken as zero."""
    sse, trusted = max(factor[free, free] ** 2, SSE_FLOOR), True
    for row in range(free - 1, -1, -1):
        own = inverse[row, row:free]
        for column in range(free):
            inverse[row, column] = column == row
        for later in range(row + 1, free):
            entry, other = factor[row, later], inverse[later, row:free]
            for column in range(len(own)):
                own[column] -= entry * other[column]
        coefficient, square, scale = 0.0, 0.0, 1 / factor[row, row]
        for column in range(len(own)):
            own[column] *= scale
            coefficient += own[column] * factor[row + column, free]
            square += own[column] ** 2
        trusted &= square < _LARGEST_SAFE_INVERSE
        without[row] = max(factor[free, free] ** 2 + coefficient**2 / square, SSE_FLOOR)
    if not trusted:
        for row in range(free):
            without[row] = sse
