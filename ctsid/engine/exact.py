"""The exact step of a linear model that falls apart into single states and pairs, as a modal one does.

With inputs that are polynomials in time, x(h) = φ₀(hA) x + Σ hᵏ⁺¹ φₖ₊₁(hA) g⁽ᵏ⁾, where g is the forcing and
φₖ(Z) = Σ Zʲ/(j + k)!. The φ are computed again only when the interval changes.

A dead time puts the joint between two polynomials inside a step. One cubic then stands for
both, and more steps make that closer.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.engine.formulas import Scope, values_in
from ctsid.engine.inputs import Input, stage_inputs
from ctsid.engine.solvers import Matrix, identity
from ctsid.engine.stepping import Stepper
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import ZERO, Expr, Role, Variable, variables
from ctsid.model.state_space import StateSpace
from ctsid.tracing.program import Cell, Program, Value

_TERMS, _LARGEST_NORM, _MOST_HALVINGS = 12, 0.25, 60
"""Taylor's series reaches rounding error with that many terms, once the step is halved to that norm."""
_SAME_INTERVAL = 1e-9
CUBIC = 3
"""The degree of the polynomial that stands for a delayed input within a step."""


@lru_cache(maxsize=512)
def modes_of(space: StateSpace, holds: tuple[Hold, ...]) -> tuple[tuple[int, ...], ...]:
    """The groups of coupled states. Empty unless there are several, and the exact step serves."""
    plain = not (space.disturbed or space.limits or "impulse" in holds)
    if not plain or len(space.drift) < 3 or space.switches:
        return ()
    coupled = np.eye(len(space.drift), dtype=bool)
    for row, rate in zip(coupled, space.drift, strict=True):
        for signal in _signals_in(rate):
            if _signals_in(derivative(rate, signal)):
                return ()
            if signal.role is Role.STATE:
                row[signal.index] = True
    groups = tuple(dict.fromkeys(tuple(np.flatnonzero(row).tolist()) for row in coupled | coupled.T))
    return groups if max(map(len, groups)) <= 2 else ()


def _signals_in(expr: Expr) -> list[Variable]:
    return [variable for variable in dict.fromkeys(variables(expr)) if variable.role is not Role.PARAMETER]


class ExactStepper:
    """It lasts for one segment, in which the parameters stay the same."""

    def __init__(
        self, parameters: Scope, space: StateSpace, holds: tuple[Hold, ...], driving: Sequence[Variable]
    ) -> None:
        self._program = program = parameters.program
        self._driving = driving
        self._modes = [list(mode) for mode in modes_of(space, holds)]
        states = [Variable(Role.STATE, index) for index in range(len(space.drift))]
        rest = Scope(program, parameters.known | dict.fromkeys([*states, *driving], 0.0))
        slopes = np.array(
            [[rest(derivative(f, by)) for by in (*states, *driving)] for f in space.drift], object
        )
        self._dynamics, self._entries = np.hsplit(slopes, [len(states)])
        self._bias = rest.vector(space.drift)
        self._delayed = bool(set(space.delays) - {ZERO})
        count = 1 + max([CUBIC * self._delayed, *(HOLD_DEGREE[holds[v.index]] - v.shift for v in driving)])
        nodes = (1 + np.polynomial.legendre.leggauss(count)[0]) / 2
        self._nodes = nodes.tolist()
        self._to_derivatives = np.linalg.inv(
            [[t**k / math.factorial(k) for k in range(count)] for t in nodes]
        )
        self._interval = program.scalar_cell(0.0)
        self._phis = [[_Cells(program, len(mode)) for _ in range(count + 1)] for mode in self._modes]

    def advance(
        self, stepper: Stepper, inputs: Sequence[Input], row: Value, interval: Value, least_steps: Value
    ) -> None:
        """From the row before, which lies that interval earlier."""
        program, left = self._program, self._program.scalar_cell(interval)
        h = interval / least_steps if self._delayed else interval
        with program.repeat_while(lambda: left.value > h * 0.5):
            with program.when(abs(h - self._interval.value) > h * _SAME_INTERVAL, False):
                self._interval.value = h
                for mode, phis in zip(self._modes, self._phis, strict=True):
                    self._compute(self._dynamics[np.ix_(mode, mode)] * h, phis)
            stages = stage_inputs(inputs, self._driving, row, (interval - left.value, h), self._nodes)
            values = np.array([list(stage.values()) for stage in stages.values()], dtype=object)
            forcings = (self._to_derivatives.astype(object) @ values * h) @ self._entries.T
            forcings[0] += self._bias * h
            state = stepper.state
            for mode, phis in zip(self._modes, self._phis, strict=True):
                pushes = zip(phis, (state, *forcings), strict=True)
                state[mode] = sum(phi.value @ push[mode] for phi, push in pushes)
            stepper.state = state
            left.value -= h

    def _compute(self, scaled: Matrix, phis: list["_Cells"]) -> None:
        """By Taylor's series on a halved step, which is then doubled again."""
        program, unit, highest = self._program, identity(len(scaled)), len(phis) - 1
        norm = program.cell(sum(abs(entry) for entry in scaled.ravel())).value
        share, halvings = program.scalar_cell(1.0), program.count_cell(0)
        with program.repeat_while(
            lambda: program.any(norm * share.value > _LARGEST_NORM) & (halvings.value < _MOST_HALVINGS)
        ):
            share.value *= 0.5
            halvings.value += 1
        small, phis[-1].value = scaled * share.value, unit
        with program.each(0, _TERMS) as term:
            phis[-1].value = unit + small @ phis[-1].value * (1.0 / (float(highest + _TERMS) - term))
        phis[-1].value = phis[-1].value * (1 / math.factorial(highest))
        for k in reversed(range(highest)):
            phis[k].value = unit * (1 / math.factorial(k)) + small @ phis[k + 1].value
        with program.each(0, halvings.value):
            old = [phi.value for phi in phis]
            for k, phi in enumerate(phis):
                lower = (old[j] * (1 / math.factorial(k - j)) for j in range(1, k + 1))
                phi.value = sum(lower, old[0] @ old[k]) * 0.5**k


class _Cells:
    """A square matrix that changes while the kernel runs."""

    def __init__(self, program: Program, size: int) -> None:
        self._size, self._cells = size, list[Cell](program.cell(0.0) for _ in range(size * size))

    @property
    def value(self) -> Matrix:
        return values_in(self._cells).reshape(self._size, -1)

    @value.setter
    def value(self, entries: Matrix) -> None:
        for cell, entry in zip(self._cells, entries.ravel(), strict=True):
            cell.value = entry
