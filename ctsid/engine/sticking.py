"""Dry friction: a rate that switches with the sign of its own state, solved in Filippov's sense.

A step keeps each sign as it was at its start, so that the solver sees a smooth field. A state that passed
zero is then put right: it stays there for as long as the rates on both sides push it back.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import permutations
from operator import or_

import numpy as np

from ctsid.engine.elementary import call
from ctsid.engine.formulas import Scope, values_in
from ctsid.expr.expressions import Expr, walk
from ctsid.model.state_space import own_sign
from ctsid.tracing.program import Program, Real, Value

_SWEEPS, _AGREED = 200, 1e-10


class Sticking:
    """For one step from the state `start`."""

    def __init__(
        self,
        program: Program,
        drift: Sequence[Expr],
        states: Sequence[int],
        start: np.ndarray,
        held: Mapping[Expr, Real],
    ) -> None:
        """`held` has the truths that the step keeps for its comparisons."""
        self._held = held
        self._program, self._drift, self.states, self._start = program, drift, states, start
        self.signs = {own_sign(state) for state in states}

    def scope(self, outer: Scope, x: np.ndarray, start: np.ndarray | None = None) -> Scope:
        """At `x`, with the signs of `start`. At rest, a sign is the share of the friction that is needed."""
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
        """The step's end, with the time since a state passed zero spent at the rates that hold from there."""
        program = self._program
        for state in self.states:
            cells, passed = [program.cell(value) for value in x], x[state] * self._start[state] < 0.0
            with program.when(program.any(passed), False):
                right = self._restarted(state, end, x, h)
                for cell, value in zip(cells, limited(right), strict=True):
                    cell.value = program.where(passed, value, cell.value)
            x = values_in(cells)
        return x

    def _restarted(self, state: int, end: Scope, x: np.ndarray, h: Real) -> np.ndarray:
        """By the trapezoid rule, back along the overshoot to the stop, and on from there."""
        program, stopped, restart = self._program, x.copy(), self._start.copy()
        stopped[state] = restart[state] = program.cell(0.0).value

        def rates(at: np.ndarray, start: np.ndarray) -> np.ndarray:
            return self.scope(end, at, start).vector(self._drift)

        overshooting = (rates(stopped, self._start) + rates(x, self._start)) * 0.5
        since = x[state] / overshooting[state]
        # Where the state only grazes zero, its rate tells little, and the chord is safer.
        since = program.where(
            (since > 0.0) & (since < h), since, h * x[state] / (x[state] - self._start[state])
        )
        leaving, guess = rates(stopped, restart), stopped.copy()
        guess[state] = leaving[state] * since
        onward = (leaving + rates(guess, restart)) * 0.5
        right = x + (onward - overshooting) * since
        right[state] = onward[state] * since
        return right

    def _resolved(self, outer: Scope, x: np.ndarray, start: np.ndarray) -> tuple[Scope, dict[int, Value]]:
        program, stuck = self._program, dict[int, Value]()
        signs: dict[Expr, Real] = {
            own_sign(i): call(program, "sign", program.where(abs(start[i]) > 0.0, start[i], x[i]))
            for i in self.states
        }

        def given(values: dict[Expr, Real]) -> Scope:
            scope = outer.at(x)
            scope.known |= {**self._held, **values}
            return scope

        at_rest = {state: abs(signs[own_sign(state)]) <= 0.0 for state in self.states}
        if coupled := _coupled(tuple(self._drift), tuple(self.states)):
            signs |= self._shared(given, signs, {state: at_rest[state] for state in coupled})
        for state in self.states:
            sign, resting = own_sign(state), at_rest[state]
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

    def _shared(
        self, given: Callable[[dict[Expr, Real]], Scope], signs: dict[Expr, Real], resting: dict[int, Value]
    ) -> dict[Expr, Real]:
        """The signs of frictions that act on each other's states, as through a mass matrix.

        Each takes the share that the others leave to it, in turn, until they agree.
        """
        program, shares = (
            self._program,
            {own_sign(i): self._program.cell(signs[own_sign(i)]) for i in resting},
        )
        sweeps = program.count_cell(program.where(program.any(reduce(or_, resting.values())), _SWEEPS, 0))
        rates = [self._drift[state] for state in resting]
        base = given(signs).vector(rates)
        effects = np.array([given(signs | {s: signs[s] + 1.0}).vector(rates) - base for s in shares]).T
        with program.repeat_while(lambda: sweeps.value > 0):
            moved: Real = 0.0
            for place, (share, rests) in enumerate(zip(shares.values(), resting.values(), strict=True)):
                rate = base[place] + effects[place] @ [cell.value - signs[s] for s, cell in shares.items()]
                wanted = share.value + rate / program.at_least(-effects[place, place], 1e-30)
                new = program.where(rests, program.at_most(program.at_least(wanted, -1.0), 1.0), share.value)
                moved, share.value = moved + abs(new - share.value), new
            sweeps.value = program.where(program.any(moved > _AGREED), sweeps.value - 1, 0)
        return {sign: cell.value for sign, cell in shares.items()}


@lru_cache(maxsize=64)
def _coupled(drift: tuple[Expr, ...], states: tuple[int, ...]) -> list[int]:
    """Those of the states whose rate holds another's sign, or whose sign is in another's rate."""
    pairs = (pair for pair in permutations(states, 2) if own_sign(pair[0]) in walk(drift[pair[1]]))
    return sorted({state for pair in pairs for state in pair})
