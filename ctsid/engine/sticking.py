"""Dry friction: a rate that switches with the sign of its own state, solved in Filippov's sense.

A step keeps each sign as it was at its start, so that the solver sees a smooth field. A state that passed zero is
then put right: it stays there for as long as the rates on both sides push it back.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ctsid.engine.elementary import call
from ctsid.engine.formulas import Scope
from ctsid.engine.program import Program, Real, Value
from ctsid.expr.expressions import Expr
from ctsid.model.state_space import own_sign


class Sticking:
    """For one step from the state `start`."""

    def __init__(
        self, program: Program, drift: Sequence[Expr], states: Sequence[int], start: np.ndarray
    ) -> None:
        self._program, self._drift, self.states, self._start = program, drift, states, start
        self.signs = {own_sign(state) for state in states}

    def scope(self, outer: Scope, x: np.ndarray, start: np.ndarray | None = None) -> Scope:
        """At `x`, with each sign that of `start`. At rest, it is the share of the friction that holds the state."""
        return self._resolved(outer, x, self._start if start is None else start)[0]

    def moving(self, outer: Scope, x: np.ndarray) -> np.ndarray:
        """0 for a state that sticks, and else 1."""
        stuck = self._resolved(outer, x, self._start)[1]
        return np.array(
            [self._program.where(stuck.get(i, False), 0.0, 1.0) for i in range(len(x))], dtype=object
        )

    def landed(
        self, end: Scope, x: np.ndarray, h: Real, limited: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The step's end, with the time since each state passed zero spent at the rates that hold from there."""
        program = self._program
        for state in self.states:
            cells, passed = [program.cell(value) for value in x], x[state] * self._start[state] < 0.0
            with program.when(program.any(passed), False):
                since = h * x[state] / (x[state] - self._start[state])
                stopped, restart = x.copy(), self._start.copy()
                stopped[state] = restart[state] = program.cell(0.0).value
                after = self.scope(end, stopped, restart).vector(self._drift)
                # The rates' error jumped at the crossing, and has changed evenly since.
                error = after - self.scope(end, stopped).vector(self._drift)
                stopped[state] = after[state] * since
                error += self.scope(end, stopped, restart).vector(self._drift) - self.scope(end, x).vector(
                    self._drift
                )
                right = x + error * (since * 0.5)
                right[state] = stopped[state]
                for cell, value in zip(cells, limited(right), strict=True):
                    cell.value = program.where(passed, value, cell.value)
            x = np.array([cell.value for cell in cells], dtype=object)
        return x

    def _resolved(self, outer: Scope, x: np.ndarray, start: np.ndarray) -> tuple[Scope, dict[int, Value]]:
        program, stuck = self._program, dict[int, Value]()
        signs: dict[Expr, Real] = {
            own_sign(i): call(program, "sign", program.where(abs(start[i]) > 0.0, start[i], x[i]))
            for i in self.states
        }

        def given(values: dict[Expr, Real]) -> Scope:
            scope = outer.at(x)
            scope.known |= values
            return scope

        for state in self.states:
            sign, resting = own_sign(state), abs(signs[own_sign(state)]) <= 0.0
            above, below = (
                program.cell(given(signs | {sign: side})(self._drift[state])).value for side in (1.0, -1.0)
            )
            stuck[state] = resting & (above <= 0.0) & (below >= 0.0)
            share = (above + below) / program.at_least(below - above, 1e-30)
            signs[sign] = program.where(
                resting, program.at_most(program.at_least(share, -1.0), 1.0), signs[sign]
            )
        scope = given(signs)
        rates = {self._drift[i]: program.where(stuck[i], 0.0, scope(self._drift[i])) for i in self.states}
        scope.known |= rates
        return scope, stuck
