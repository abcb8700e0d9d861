"""From one sample to the next, in as many steps as the tolerance asks.

All lanes take the same steps, and step lengths come from a ladder. So two nearly equal parameter vectors
make the same choices, and their finite differences are smooth.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from ctsid.engine.budget import Budget
from ctsid.engine.formulas import values_in
from ctsid.engine.solvers import Step, Vector
from ctsid.tracing.program import Cell, Program, Real, Value

_SHRINK, _GROW = 0.6, 1.5
_ROOM = 8.0
"""An error this many times below the tolerance leaves room for a step `_GROW` times as long."""
SHORTEST_STEP = 1e-14
"""A shorter share of an interval is lost in rounding, so a step that short would get nowhere."""

Attempt = Callable[[Real, Value], Step]
"""Takes the time elapsed within an interval, and a step's length."""
Accept = Callable[[Step, Value], Vector]
"""Returns the state from which to go on."""
Cut = Callable[[Value, Value, Value], tuple[Value, Value]]
"""From the time elapsed, a step's length and the live lanes: a length that suits, and lanes to give up."""
Locate = Callable[[Step, Value, Value], tuple[Value, Value]]
"""From a step, its length and the live lanes: a length to try instead, or infinity; and lanes to give up."""


class Control(NamedTuple):
    """The solver's settings, as kernel values."""

    tolerance: Value
    least_steps: Value
    budget: Value
    interval: Value


class Stepper:
    """The states, and the error allowed in each: the tolerance times the furthest that it has moved."""

    def __init__(self, program: Program, control: Control, states: int, new_cell: Callable[[], Cell]) -> None:
        self._program, self._control = program, control
        self._states, self._origins, self._allowed = ([new_cell() for _ in range(states)] for _ in range(3))
        self._longest, self._charged = program.scalar_cell(np.inf), program.scalar_cell(0.0)
        self._budget, self._judgements = (
            Budget(program, control.budget, control.interval),
            program.count_cell(0),
        )
        self._worst, self._heaviest = [program.cell(0.0) for _ in range(states)], program.scalar_cell(0.0)

    @property
    def state(self) -> Vector:
        return values_in(self._states)

    @state.setter
    def state(self, values: Vector) -> None:
        for cell, value in zip(self._states, values, strict=True):
            cell.value = value

    def reset(self, initial: Vector, scales: Sequence[Real]) -> None:
        self.state = initial
        for origin, allowed, value, scale in zip(self._origins, self._allowed, initial, scales, strict=True):
            origin.value, allowed.value = value, scale * self._control.tolerance

    def advance(
        self,
        now: Value,
        interval: Value,
        attempt: Attempt,
        accept: Accept,
        always_judge: bool,
        cut: Cut | None = None,
        locate: Locate | None = None,
    ) -> None:
        """The interval ends at the time `now`."""
        program, left = self._program, self._program.scalar_cell(interval)
        natural, aim = interval / self._control.least_steps, program.scalar_cell(np.inf)
        with program.repeat_while(lambda: left.value > 0.0):
            longest, length = self._longest.value, program.scalar_cell(left.value)
            with program.when(program.at_most(longest, natural) < left.value):
                parts = -program.unary("floor", 1e-9 - left.value / program.at_most(longest, natural))
                length.value = left.value / parts
            if locate:
                length.value = program.at_most(length.value, aim.value)
            if cut:
                length.value, spent = cut(interval - left.value, length.value, self._alive)
                self._give_up(spent)
            h = length.value
            step = attempt(interval - left.value, h)
            sizes = [abs(each * step.weight) for each in step.discrepancy]
            accepted = program.count_cell(1)
            # Most samples take one step with room to spare, and need none of the judging.
            doubtful = (h > 0.0) if always_judge else self._excess(sizes) | (longest < natural)
            if locate:
                aim.value, spent = locate(step, h, self._alive)
                self._give_up(spent)
                accepted.value = program.where((aim.value < h) | program.any(spent), 0, 1)
                doubtful = doubtful & (accepted.value > 0)
            with program.when(doubtful, False):
                accepted.value = self._judged(step, sizes, h, now - left.value, h < interval * SHORTEST_STEP)
                self._judgements.value += 1
            with program.when(accepted.value > 0, True):
                self.state = accept(step, h)
                left.value -= h

    def leap(self, interval: Value, steps: int, attempt: Attempt, accept: Accept) -> None:
        """Over the interval in this many equal steps, which are taken unjudged."""
        program, h = self._program, interval / steps
        for taken in range(steps):
            step = attempt(taken * h, h)
            self.state = accept(step, h)
            for cell, value in zip(self._worst, step.discrepancy, strict=True):
                cell.value = program.at_least(cell.value, abs(value))
            self._heaviest.value = program.at_least(self._heaviest.value, step.weight)

    @property
    def has_judged(self) -> Value:
        return self._judgements.value > 0

    @property
    def has_leapt_too_far(self) -> Value:
        """Whether `advance` might have judged one of the leaps so far."""
        return self._excess([cell.value * self._heaviest.value for cell in self._worst])

    @property
    def _alive(self) -> Value:
        return reduce(and_, (x.is_number() for x in self.state))

    def _give_up(self, lanes: Value) -> None:
        self.state = np.array([self._program.where(lanes, np.nan, x) for x in self.state], dtype=object)

    def _excess(self, sizes: list[Value]) -> Value:
        over = (size > cell.value for size, cell in zip(sizes, self._allowed, strict=True))
        return self._program.any(reduce(or_, over))

    def _judged(self, step: Step, sizes: list[Value], h: Value, now: Value, stalled: Value) -> Value:
        """1 if the step stands. A lane that has spent its budget becomes NaN, and holds up no other."""
        program, control = self._program, self._control
        allowed = [
            program.at_least(cell.value, abs(x - origin.value) * control.tolerance)
            for cell, x, origin in zip(self._allowed, step.state, self._origins, strict=True)
        ]
        alive = self._alive

        def wanting(room: float) -> Value:
            # As a difference, so that an infinite error is never within an infinite allowance.
            return alive & ~reduce(and_, (s * room - a <= 0.0 for s, a in zip(sizes, allowed, strict=True)))

        failing, cramped = wanting(1.0), wanting(_ROOM)
        rejected = program.any(failing)
        self._budget.earn(program.at_least(now - self._charged.value, 0.0))
        overdrawn, self._charged.value = self._budget.is_overdrawn, now
        self._budget.charge(cramped)
        with program.when(rejected):
            self._longest.value = h * _SHRINK
        with program.when(~rejected):
            longest = self._longest.value
            self._longest.value = program.where(program.any(cramped), longest, longest * _GROW)
            for cell, value in zip(self._allowed, allowed, strict=True):
                cell.value = value
        spent = alive & overdrawn | failing & stalled
        with program.when(program.any(spent), False):
            self._give_up(spent)
            self._longest.value = np.inf
        return program.where(rejected | program.any(spent), 0, 1)
