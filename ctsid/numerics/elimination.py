"""Damped steps from a curvature matrix, by Gauss's elimination in traced loops."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Real, Value

RIDGE = 1e-13
"""Above the rounding error of a curvature whose diagonal is scaled to one."""
_PINNING_PASSES = 4
_MOST_STEPS = 0.4
"""As a share."""


class Arrow(NamedTuple):
    """A symmetric matrix with a block for each experiment, and room to solve it. Its methods are traced.

    The first three are as in `Curvature` and `Blocks`.
    """

    core: Any
    edges: Any
    squares: Any
    scales: Any
    shared_rows: Any
    own_rows: Any

    @classmethod
    def empty(cls, shared: int, experiments: int = 0, own: int = 0) -> "Arrow":
        parts = (shared, shared), (experiments, own, shared), (experiments, own, own)
        room = shared + experiments * own, (shared, shared + 1), (experiments, own, own + shared + 1)
        return cls(*_empty(*parts, *room))

    def clear(self, loops: Loops) -> None:
        loops.clear(self.core)
        loops.clear(self.edges)
        loops.clear(self.squares)

    def add(self, loops: Loops, experiment: Value, i: Value, j: Value, value: Value) -> None:
        """To an entry that is shared, or that experiment's own."""
        shared = self.core.length
        first = shared + experiment * self.squares.shape[1]
        with loops.when((i < shared) & (j < shared)):
            self.core[i, j] += value
        with loops.when((i >= shared) & (j < shared)):
            self.edges[experiment, i - first, j] += value
        with loops.when((i >= shared) & (j >= shared)):
            self.squares[experiment, i - first, j - first] += value

    def diagonal(self, loops: Loops) -> Iterator[tuple[Value, Table, Value]]:
        """For `for`: each parameter's number, with the square that holds it and its place there."""
        shared, own = self.core.length, self.squares.shape[1]
        for i in loops.range(shared):
            yield i, self.core, i
        for experiment in loops.range(self.squares.length):
            for k in loops.range(own):
                yield shared + experiment * own + k, self.squares[experiment], k

    def multiply(self, loops: Loops, vector: Table, product: Table) -> None:
        shared, own = self.core.length, self.squares.shape[1]
        loops.clear(product)
        for j in loops.range(shared):
            for i in loops.range(shared):
                product[i] += self.core[j, i] * vector[j]
        for experiment in loops.range(self.squares.length):
            first = shared + experiment * own
            for j in loops.range(own):
                for i in loops.range(shared):
                    product[i] += self.edges[experiment, j, i] * vector[first + j]
                    product[first + j] += self.edges[experiment, j, i] * vector[i]
                for i in loops.range(own):
                    product[first + i] += self.squares[experiment, j, i] * vector[first + j]

    def solve(self, loops: Loops, right: Table, moving: Table, damping: Real = 0.0) -> None:
        """The solution takes the place of `right`. The damping is a share of the diagonal.

        A parameter whose `moving` is zero, and not one, is left out of the equations and gets zero.
        """
        shared, own, scales, rows = self.core.length, self.squares.shape[1], self.scales, self.shared_rows

        for i, square, k in self.diagonal(loops):
            scales[i] = moving[i] / loops.sqrt(square[k, k])

        def load(matrix: Table, first: Real, into: Table) -> None:
            for i in loops.range(matrix.length):
                for j in loops.range(i, matrix.length):
                    into[i, j] = matrix[i, j] * scales[first + i] * scales[first + j]
                into[i, i] += damping + RIDGE
                into[i, -1] = right[first + i] * scales[first + i]

        load(self.core, 0, rows)
        for experiment in loops.range(self.squares.length):
            first, block = shared + experiment * own, self.own_rows[experiment]
            load(self.squares[experiment], first, block)
            for k in loops.range(own):
                for i in loops.range(shared):
                    block[k, own + i] = self.edges[experiment, k, i] * scales[first + k] * scales[i]
            _eliminate(loops, block)
            for k in loops.range(own):
                for i in loops.range(shared):
                    factor = block[k, own + i] / block[k, k]
                    for j in loops.range(i, shared + 1):
                        rows[i, j] -= factor * block[k, own + j]
        _eliminate(loops, rows)
        _substitute(loops, rows, right, 0)
        for experiment in loops.range(self.squares.length):
            block = self.own_rows[experiment]
            for k in loops.range(own):
                for i in loops.range(shared):
                    block[k, -1] -= block[k, own + i] * right[i]
            _substitute(loops, block, right, shared + experiment * own)
        for i in loops.range(right.length):
            right[i] *= scales[i]


def _empty(*shapes: int | tuple[int, ...]) -> list[np.ndarray]:
    return [np.empty(shape) for shape in shapes]


def _eliminate(loops: Loops, rows: Table) -> None:
    """Only the upper triangle is kept. A curvature needs no pivoting."""
    for k in loops.range(rows.length):
        for i in loops.range(k + 1, rows.length):
            factor = rows[k, i] / rows[k, k]
            for j in loops.range(i, rows.shape[1]):
                rows[i, j] -= factor * rows[k, j]


def _substitute(loops: Loops, rows: Table, solution: Table, first: Real) -> None:
    for i in loops.backwards(rows.length):
        rest = loops.scalar_cell(rows[i, -1])
        for j in loops.range(i + 1, rows.length):
            rest.value -= rows[i, j] * solution[first + j]
        solution[first + i] = rest.value / rows[i, i]


class DampedSteps(NamedTuple):
    """Levenberg-Marquardt steps within limits, for several dampings. Its methods are traced."""

    curvature: Arrow
    slope: Any
    dampings: Any
    limits: Any
    """(2, parameters): the least and the greatest step."""
    steps: Any
    """(dampings, parameters), with further rows for the caller."""
    room: Any

    @classmethod
    def empty(cls, curvature: Arrow, dampings: int, further: int = 0) -> "DampedSteps":
        size = len(curvature.scales)
        return cls(curvature, *_empty(size, dampings, (2, size), (dampings + further, size), (4, size)))

    def find(self, loops: Loops) -> None:
        """A parameter that most of the steps would take past a limit stops there, and the others make up."""
        slope, steps, (low, high) = self.slope, self.steps, (self.limits[0], self.limits[1])
        moving, beyond, pinned, rest = (self.room[row] for row in range(4))
        for i in loops.range(slope.length):
            moving[i] = loops.where(loops.where(slope[i] > 0.0, -low[i], high[i]) <= 0.0, 0.0, 1.0)
        loops.clear(beyond)
        loops.clear(steps)
        passes = loops.count_cell(_PINNING_PASSES)
        with loops.repeat_while(lambda: passes.value > 0):
            for number in loops.range(self.dampings.length):
                for i in loops.range(slope.length):
                    pinned[i] = steps[number, i] * (1.0 - moving[i])
                self.curvature.multiply(loops, pinned, rest)
                for i in loops.range(slope.length):
                    rest[i] += slope[i]
                self.curvature.solve(loops, rest, moving, self.dampings[number])
                for i in loops.range(slope.length):
                    free = pinned[i] - rest[i]
                    steps[number, i] = step = loops.at_most(loops.at_least(free, low[i]), high[i])
                    beyond[i] += loops.where(step.equals(free), 0.0, 1.0)
            left, passes.value = passes.value - 1, 0
            for i in loops.range(slope.length):
                with loops.when(beyond[i] > self.dampings.length * _MOST_STEPS):
                    moving[i], passes.value = 0.0, left
                beyond[i] = 0.0

    def greatest_gain(self, loops: Loops) -> Value:
        """That the quadratic promises to any of the steps."""
        greatest, bent = loops.scalar_cell(0.0), self.room[0]
        for number in loops.range(self.dampings.length):
            self.curvature.multiply(loops, step := self.steps[number], bent)
            gain = loops.scalar_cell(0.0)
            for i in loops.range(bent.length):
                gain.value -= step[i] * (2.0 * self.slope[i] + bent[i])
            greatest.value = loops.at_least(greatest.value, gain.value)
        return greatest.value
