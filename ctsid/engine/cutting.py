"""Where a step must end early: at a delayed input's jump, or where a function of the time turns."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ctsid.engine.crossings import comparisons_in
from ctsid.engine.formulas import Scope
from ctsid.engine.inputs import DelayedInput, Input, inputs_in, stage_inputs
from ctsid.engine.pacing import Pace
from ctsid.engine.stepping import Cut, Stepper
from ctsid.expr.expressions import ZERO, Call, Expr, Role, Variable, variables
from ctsid.model.state_space import Limit
from ctsid.tracing.program import Program, Real, Value


class Cutter:
    """It lasts for one segment, whose parameters have these `values`."""

    def __init__(
        self,
        program: Program,
        values: dict[Expr, Real],
        drift: Sequence[Expr],
        limits: Sequence[Limit],
        inputs: Sequence[Input],
        stepper: Stepper,
        pace: Pace | None,
    ) -> None:
        self._program, self._values, self._drift, self._limits = program, values, drift, limits
        self._inputs, self._stepper, self._pace = inputs, stepper, pace
        self._late_conditions = list(self._conditions_on_delayed_steps())

    def towards(self, row: Value, interval: Value) -> Cut | None:
        """None if the model needs no cuts."""
        return partial(self._cut, row, interval) if self._pace or self._late_conditions else None

    def _cut(
        self, row: Value, interval: Value, elapsed: Value, h: Value, alive: Value
    ) -> tuple[Value, Value]:
        """A step sees a delayed input's jump as a blend of both levels, which misleads conditions."""
        program, pace = self._program, self._pace

        def known_in(expressions: Sequence[Expr]) -> dict[Expr, Real]:
            return (
                self._values | stage_inputs(self._inputs, inputs_in(expressions), row, (elapsed, h), [0])[0]
            )

        for signal, delayed, conditions in self._late_conditions:
            flips = partial(self._flips, conditions, known_in(conditions), signal)
            waits = program.where(alive, delayed.until_jump(row, elapsed, h, flips), np.inf)
            h = program.at_most(h, program.extremes(waits)[0])
        if pace is None:
            return h, alive & ~alive
        start = Scope(program, known_in(pace.functions)).at(self._stepper.state)
        return pace.step(start, h, interval, alive)

    def _flips(
        self, conditions: Sequence[Expr], known: dict[Expr, Real], signal: Variable, *levels: Real
    ) -> Value:
        before, after = (
            Scope(self._program, known | {signal: level}).at(self._stepper.state).vector(conditions)
            for level in levels
        )
        return self._program.cell(sum(abs(after - before))).value > 0.0

    def _conditions_on_delayed_steps(self) -> Iterator[tuple[Variable, DelayedInput, list[Call]]]:
        comparisons = [*comparisons_in(self._drift), *self._releases()]
        for signal in inputs_in(comparisons):
            source = self._inputs[signal.index]
            if isinstance(source, DelayedInput) and signal.shift == source.degree == 0:
                yield signal, source, [each for each in comparisons if signal in variables(each)]

    def _releases(self) -> Iterator[Call]:
        """For each limit, the condition that a state lies there and is pulled away."""
        for limit in self._limits:
            state, rate = Variable(Role.STATE, limit.state), self._drift[limit.state]
            for bound, lies, pulled in ((limit.low, "<=", ">"), (limit.high, ">=", "<")):
                if bound is not None:
                    yield Call("and", (Call(lies, (state, bound)), Call(pulled, (rate, ZERO))))
