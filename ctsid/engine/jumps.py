"""Events: the states jump when a condition becomes true."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctsid.engine.crossings import Sides, Threshold
from ctsid.engine.formulas import Scope, values_in
from ctsid.expr.expressions import Expr
from ctsid.model.state_space import Event
from ctsid.tracing.program import Cell, Program, Real, Value

_HOLDS, _HOLDS_SINCE_ITS_JUMP = 1.0, 2.0
"""What is remembered of a condition. It is zero if the condition is false."""


class Jumps:
    """`known` is always the parameters and the inputs at one moment."""

    def __init__(
        self,
        program: Program,
        events: Sequence[Event],
        drift: Sequence[Expr],
        limited: Callable[[np.ndarray], np.ndarray],
        new_cell: Callable[[], Cell],
    ) -> None:
        self._program, self._drift, self._limited = program, drift, limited
        self._events = [(event, new_cell()) for event in events]

    def reset(self, known: Mapping[Expr, Real], x: np.ndarray) -> None:
        """A condition that holds at the start has not become true."""
        for event, memory in self._events:
            memory.value = Scope(self._program, known).at(x)(event.condition)

    def applied(self, known: Mapping[Expr, Real], x: np.ndarray, sides: Sides | None = None) -> np.ndarray:
        """The state after the events that are due, in their order. One may set off another."""
        if not self._events:
            return x
        program, cells = self._program, [self._program.cell(value) for value in x]
        with program.each(0, len(self._events)):
            for event, memory in self._events:
                before = values_in(cells)
                scope = Scope(program, known).at(before)
                due = program.cell(scope(event.condition)).value > memory.value
                after = self._chosen(due, self._jumped(event, known, before, sides), before)
                for cell, value in zip(cells, after, strict=True):
                    cell.value = value
                for other, own in self._events:
                    if {*other.states} & {*event.states}:
                        own.value = program.where(due, program.at_most(own.value, _HOLDS), own.value)
                holds = Scope(program, known).at(after)(event.condition)
                memory.value = holds * program.where(due, _HOLDS_SINCE_ITS_JUMP, memory.value)
        return values_in(cells)

    def after_step(self, known: Mapping[Expr, Real], x: np.ndarray, sides: Sides) -> np.ndarray:
        for event, memory in self._events:
            for floor in _floors(event, sides):
                x = self._chosen(memory.value > _HOLDS, self._supported(event, floor, known, x, sides), x)
        return self.applied(known, x, sides)

    def _supported(
        self, event: Event, floor: Threshold, known: Mapping[Expr, Real], x: np.ndarray, sides: Sides
    ) -> np.ndarray:
        """A step's end, for a body whose bounces have died away and which would now sink through the floor.

        It gets that share of the jump which stops it, and is put back to where it lay.
        """
        program, at = self._program, Scope(self._program, known).at
        jumped = self._jumped(event, known, x, None)
        speed, rebound = (self._speed(floor, at(each)) for each in (x, jumped))
        deeper = (floor.truths(program, speed)[event.condition] > 0.0) & (abs(speed) > 0.0)
        stopped, normal = x + (jumped - x) * (speed / (speed - rebound)), floor.gradient(at(x), len(x))
        depth = floor.gap(at(stopped)) - sides.gaps[floor]
        back = normal * (depth / program.at_least(program.cell(normal @ normal).value, 1e-30))
        sinks = deeper & (speed * rebound <= 0.0) & (at(x)(event.condition) > 0.0)
        return self._chosen(sinks, self._limited(stopped - back), x)

    def _jumped(
        self, event: Event, known: Mapping[Expr, Real], x: np.ndarray, sides: Sides | None
    ) -> np.ndarray:
        """A bounce that also puts the body on the floor leaves it an instant below, as one without that does.

        Else the last bounces, which are too short to follow, would never end.
        """
        at, jumped = Scope(self._program, known).at, x.copy()
        jumped[list(event.states)] = at(x).vector(event.values)
        jumped = self._limited(jumped)
        for floor in _floors(event, sides) if sides else ():
            if sides and (placed := [v.index for v in floor.states if v.index in event.states]):
                bounces = self._speed(floor, at(x)) * self._speed(floor, at(jumped)) <= 0.0
                located = (sides.held[event.condition] <= 0.0) & floor.gap(at(jumped)).equals(0.0)
                jumped[placed] = self._chosen(bounces & located, x[placed], jumped[placed])
        return jumped

    def _speed(self, floor: Threshold, scope: Scope) -> Value:
        return floor.speed(scope, scope.vector(self._drift))

    def _chosen(self, lanes: Real, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return np.array(
            [self._program.where(lanes, *pair) for pair in zip(new, old, strict=True)], dtype=object
        )


def _floors(event: Event, sides: Sides) -> list[Threshold]:
    """The threshold of a state that the event waits for, if its condition is no more than that."""
    return [each for each in sides.gaps if event.condition in each.comparisons and each.states]
