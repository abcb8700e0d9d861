"""Steps that follow what a model states in the time.

An error estimate sees the rates at a few moments only, so it misses a pulse between them, and takes a fast
oscillation for a slow one. So before a step is tried, it is cut until every function of the time is smooth
over all of it. A corner is found by bisection, and crossed in a step too short to matter.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from ctsid.engine.budget import Budget
from ctsid.engine.formulas import Scope
from ctsid.engine.ranges import Range, Ranges, as_exponential
from ctsid.expr.expressions import Call, Number, Power, Variable
from ctsid.expr.lookup import places_and_values
from ctsid.model.timing import CORNERS, MOST_CYCLES
from ctsid.tracing.program import Kind, Program, Value

_STRIDE = 4.0
"""An argument may move by this times the tolerance's fourth root. Simpson's rule then meets the tolerance."""
FLAT = {"exp": 36.0, "tanh": 18.0}
"""Beyond these arguments, a function's change is lost in rounding."""
INSTANT = 1e-9
"""The step across a corner, as a share of the interval."""
ROUNDING = {Kind.WIDE: 2.0**-48, Kind.NARROW: 2.0**-20}
"""Of the time. It is many times what the rates' arithmetic can move a corner by."""
STEPS_PER_CYCLE = 32.0
"""The budget, in strides of a radian: enough for a sine that is cut into halves, and for their corners."""


class Pace:
    """It lasts for one segment. A lane that needs too many steps is given up, and holds up no other."""

    def __init__(
        self,
        program: Program,
        functions: Sequence[Call | Power],
        clock: Variable,
        tolerance: Value,
        typical_interval: Value,
    ) -> None:
        self._program, self.functions, self._clock = program, functions, clock
        self._stride = program.at_most(_STRIDE * program.unary("sqrt", program.unary("sqrt", tolerance)), 1.0)
        self._budget = Budget(program, MOST_CYCLES * STEPS_PER_CYCLE / self._stride, typical_interval)

    def step(self, start: Scope, longest: Value, interval: Value, alive: Value) -> tuple[Value, Value]:
        """The length of the step from `start`, and the lanes that have spent their budget."""
        program, now = self._program, start(self._clock)
        instant = program.at_least(interval * INSTANT, (abs(now) + interval) * ROUNDING[program.vector])

        def trouble(length: Value) -> tuple[Value, Value]:
            # With a margin, since a sign is zero where a step ends on its corner.
            ranges = Ranges(start, self._clock, Range(now - instant * 0.25, now + length + instant * 0.25))
            return self._trouble(ranges, alive)

        length, (rough, cornered) = program.scalar_cell(longest), trouble(longest)
        with program.when(program.any(rough | cornered), False):
            length.value = self._bisected(trouble, longest, instant, program.any(cornered))
        self._budget.charge(rough | cornered)
        self._budget.earn(length.value)
        return length.value, alive & self._budget.is_overdrawn

    def _bisected(
        self, trouble: Callable[[Value], tuple[Value, Value]], longest: Value, instant: Value, corner: Value
    ) -> Value:
        """Up to a corner, or else the first halving that is smooth: nearly equal lanes then choose alike."""
        program = self._program
        good, bad = program.scalar_cell(0.0), program.scalar_cell(longest)
        precise = program.count_cell(program.where(corner, 1, 0))
        with program.repeat_while(
            lambda: (bad.value - good.value > instant) & ((precise.value > 0) | (good.value <= 0.0))
        ):
            middle = (good.value + bad.value) * 0.5
            rough, cornered = map(program.any, trouble(middle))
            precise.value = program.where(rough, 0, program.where(cornered, 1, precise.value))
            good.value = program.where(rough | cornered, good.value, middle)
            bad.value = program.where(rough | cornered, middle, bad.value)
        return program.where(good.value > 0.0, good.value, bad.value)

    def _trouble(self, ranges: Ranges, alive: Value) -> tuple[Value, Value]:
        """The lanes in which a function changes too much, and those in which one has a corner."""
        rough, cornered = [alive & ~alive], [alive & ~alive]
        for node in self.functions:
            if isinstance(node, Call) and node.function == "table":
                low, high = self._in_lanes(ranges(node.arguments[0]))
                places = (ranges(place).low for place in places_and_values(node.arguments[1:])[0])
                cornered += [(low <= place) & (high >= place) & (low < high) for place in places]
            elif isinstance(node, Call) and node.function in CORNERS:
                first, second = (*map(ranges, node.arguments), Range(0.0, 0.0))[:2]
                low, high = self._in_lanes(Range(first.low - second.high, first.high - second.low))
                cornered.append((low <= 0.0) & (high >= 0.0) & (low < high))
            else:
                rough += self._rough(node, ranges)
        return alive & reduce(or_, rough), alive & reduce(or_, cornered)

    def _rough(self, node: Call | Power, ranges: Ranges) -> list[Value]:
        program, scale = self._program, 1.0
        match node:
            case Call("sin" | "cos", (argument,)):
                low, high = self._in_lanes(ranges(argument))
            case Call("exp" | "tanh" as function, (argument,)):
                flat, ends = FLAT[function], self._in_lanes(ranges(argument))
                low, high = (program.at_most(program.at_least(end, -flat), flat) for end in ends)
            case Call("log", (argument,)) | Power(argument, Number()):
                low, high = self._in_lanes(ranges(argument))
                scale = program.at_most(abs(low), abs(high))  # They are as steep as that is near zero.
            case Power(base, exponent):
                return self._rough(as_exponential(base, exponent), ranges)
            case _:
                return []
        # At the top of a bell, the argument hardly moves but turns.
        bend = program.converted(ranges.bend(argument), program.vector)
        turns = (high > low) & (abs(bend) > scale * self._stride * self._stride * 0.25)
        return [high - low > scale * self._stride, turns]

    def _in_lanes(self, own: Range) -> Range:
        return Range(*(self._program.converted(end, self._program.vector) for end in own))
