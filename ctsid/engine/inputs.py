"""The inputs within a kernel's step: their holds, their derivatives and their dead times."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Legendre, Polynomial

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.engine.elementary import polynomial
from ctsid.expr.expressions import Expr, Role, Variable, variables
from ctsid.tracing.program import Array, Program, Real, Value

_ROUNDING = 1e-9
"""A sample that a dead time puts this share of itself away from a row counts as arriving there."""


class Input:
    """One input that acts at once, so that a step lies within one piece of its polynomial."""

    def __init__(self, table: Array, record: Value, inputs: int, index: int, hold: Hold) -> None:
        self._record = record
        self._table, self._inputs, self._index, self.degree = table, inputs, index, HOLD_DEGREE[hold]

    def during(
        self, row: Value, elapsed: Real, h: Real, fractions: Sequence[float], order: int
    ) -> list[Real]:
        """A derivative at these fractions of a step, which begins `elapsed` after the row before `row`."""
        return [self._piece(row - 1, elapsed + fraction * h, order) for fraction in fractions]

    def after(self, row: Value, order: int) -> Real:
        return self.logged(row, order)

    def logged(self, row: Value, order: int) -> Real:
        """At the row, before any dead time."""
        return Input._piece(self, row, 0.0, order)

    def at_start(self, first: Value, order: int) -> Real:
        """When the initial state applies, in the record whose first row that is."""
        return self._piece(first - 1, 0.0, order)

    def _piece(self, row: Real, elapsed: Real, order: int) -> Real:
        first = ((row + self._record + 1) * self._inputs + self._index) * 4
        powers = range(order, self.degree + 1)
        return polynomial([self._table[first + k] * float(math.perm(k, order)) for k in powers], elapsed)


class DelayedInput(Input):
    """Each lane has its own dead time. A step goes through every piece that any of them needs.

    Before its record, the input rests at its first value.
    """

    def start_segment(
        self, program: Program, time: Array, delay: Real, first: Value, row: Value, jump_degree: int
    ) -> None:
        """Within a step, an input that jumps is given as the nearest polynomial of the `jump_degree`."""
        self._jump_degree = jump_degree
        self._program, self._time, self._delay, self._first = program, time, delay, first
        self._least, self._most = program.extremes(delay)
        self._cursor = cursor = program.count_cell(program.at_least(row - 1, first))
        earliest = time[cursor.value] - self._most
        with program.repeat_while(lambda: (cursor.value > first) & (time[cursor.value] > earliest)):
            cursor.value -= 1

    def during(
        self, row: Value, elapsed: Real, h: Real, fractions: Sequence[float], order: int
    ) -> list[Real]:
        if order < self.degree:
            return self._values(
                row - 1, self._moment(row, elapsed), [fraction * h for fraction in fractions], order
            )
        if order > self.degree:
            return [0.0] * len(fractions)
        # That is exact on the grid, and keeps the output continuous in the dead time.
        shapes = [_projected_jump(fraction, self._jump_degree) for fraction in fractions]
        values = self._projected(row, elapsed, h, order, shapes)
        return [values[shape] for shape in shapes]

    def after(self, row: Value, order: int) -> Real:
        return self._values(row, self._time[row], [_ROUNDING * self._most], order)[0]

    def until_jump(self, row: Value, elapsed: Real, h: Real, matters: Callable[[Real, Real], Value]) -> Value:
        """In each lane, the time to the first jump between two levels that `matters` in a step."""
        program, start = self._program, self._moment(row, elapsed)
        piece, soonest = self._first_piece(row - 1, start), program.cell(h)
        with program.repeat_while(lambda: self._begun(piece.value, row - 1, start + h - self._least)):
            wait = self._wait(row, elapsed, piece.value)
            within = (wait > h * (_ROUNDING / 2)) & (wait < soonest.value * (1 - _ROUNDING / 2))
            levels = (self._piece(piece.value - back, 0.0, 0) for back in (1, 0))
            soonest.value = program.where(within & matters(*levels), wait, soonest.value)
            piece.value += 1
        return program.where(soonest.value < h, soonest.value, np.inf)

    def _values(self, last: Value, start: Value, offsets: Sequence[Real], order: int) -> list[Real]:
        program, piece = self._program, self._first_piece(last, start)
        values = [program.cell(self._resting(order)) for _ in offsets]
        latest = start + offsets[-1] - self._least
        with program.repeat_while(lambda: self._begun(piece.value, last, latest)):
            since = (start - self._time[piece.value]) - self._delay
            for value, offset in zip(values, offsets, strict=True):
                own = self._piece(piece.value, since + offset, order)
                value.value = program.where(since + offset >= 0.0, own, value.value)
            piece.value += 1
        return [value.value for value in values]

    def _projected(
        self, row: Value, elapsed: Real, h: Real, order: int, shapes: Sequence[tuple[float, ...]]
    ) -> dict[tuple[float, ...], Real]:
        last, start = row - 1, self._moment(row, elapsed)
        program, piece = self._program, self._first_piece(last, start)
        cells = {shape: program.cell(self._resting(order)) for shape in dict.fromkeys(shapes)}
        # A derivative rests at a plain zero, which does not say whether the levels are in lanes.
        level = program.cell_like(self._resting(0))
        level.value = self._resting(order)
        with program.repeat_while(lambda: self._begun(piece.value, last, start + h - self._least)):
            lasted = h - self._wait(row, elapsed, piece.value)
            share, own = lasted * (1.0 / h), self._piece(piece.value, 0.0, order)
            # A level that lasts the whole step must be exact, or rounding would decide a condition on it.
            share = program.where(share < _ROUNDING, 0.0, share)
            for shape, cell in cells.items():
                mixed = cell.value + polynomial(shape, share) * (own - level.value)
                cell.value = program.where(share > 1.0 - _ROUNDING, own, mixed)
            level.value = own
            piece.value += 1
        return {shape: cell.value for shape, cell in cells.items()}

    def _moment(self, row: Value, elapsed: Real) -> Value:
        return self._time[self._program.at_least(row - 1, self._first)] + elapsed

    def _wait(self, row: Value, elapsed: Real, piece: Value) -> Value:
        """Until the piece arrives. The times cancel first, or their rounding would swamp a short step."""
        return self._delay - ((self._moment(row, 0.0) - self._time[piece]) + elapsed)

    def _first_piece(self, last: Value, start: Value) -> Real:
        """The latest that has begun at `start` in every lane."""
        cursor = self._cursor
        with self._program.repeat_while(lambda: self._begun(cursor.value + 1, last, start - self._most)):
            cursor.value += 1
        return self._program.count_cell(cursor.value)

    def _begun(self, piece: Value, last: Value, moment: Real) -> Value:
        return (piece <= last) & (
            self._time[self._program.at_most(piece, self._program.at_least(last, self._first))] <= moment
        )

    def _resting(self, order: int) -> Real:
        return 0.0 if order else self._piece(self._first - 1, 0.0, 0)


class SettlingInput(DelayedInput):
    """In a record with rows that were measured at rest. A rest outlasts a dead time, and all in transit."""

    def start_segment(
        self, program: Program, time: Array, delay: Real, first: Value, row: Value, jump_degree: int
    ) -> None:
        super().start_segment(program, time, delay, first, row, jump_degree)
        self.earliest, self._rested = self._cursor.value, program.count_cell(first - 1)

    def settle_if(self, steady: Value, row: Value) -> None:
        """To be told of every row in turn, from the `earliest` that the segment may still feel."""
        self._rested.value = self._program.where(steady, row, self._rested.value)

    def _piece(self, row: Real, elapsed: Real, order: int) -> Real:
        rested = self._rested.value
        level = 0.0 if order else self.logged(rested, 0)
        return self._program.where(rested > row, level, super()._piece(row, elapsed, order))


@cache
def _projected_jump(fraction: float, degree: int) -> tuple[float, ...]:
    """A unit jump's projection at that fraction of a step, by powers of the step's share after it."""
    kernel = Legendre([(2 * k + 1) * Legendre.basis(k)(1 - 2 * fraction) for k in range(degree + 1)], [0, 1])
    return tuple(map(float, np.real(kernel.convert(kind=Polynomial).integ().coef)))


def stage_inputs(
    inputs: Sequence[Input],
    used: Sequence[Variable],
    row: Value,
    step: tuple[Real, Real],
    at: Sequence[float],
) -> dict[float, dict[Expr, Real]]:
    """For each fraction of a step, the values of the `used` variables. `step` is its start and its length."""
    values = {variable: inputs[variable.index].during(row, *step, at, variable.shift) for variable in used}
    return {fraction: {v: own[place] for v, own in values.items()} for place, fraction in enumerate(at)}


def inputs_in(expressions: Sequence[Expr]) -> list[Variable]:
    found = {v for expr in expressions for v in variables(expr) if v.role is Role.INPUT}
    return sorted(found, key=lambda variable: (variable.index, variable.shift))
