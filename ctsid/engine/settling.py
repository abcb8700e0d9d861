"""The state at which a plant comes to rest while its inputs are held.

The plant is simulated, with steps that grow as it calms down. So it keeps whatever it conserves and stays in
its own basin, which Newton's method would not ensure. It is at rest once its rates are lost in rounding.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

import numpy as np

from ctsid.engine.crossings import Sides
from ctsid.engine.formulas import Scope, values_in
from ctsid.engine.solvers import STAGE_TIMES, Field, Vector, rosenbrock, unpressed
from ctsid.engine.stepping import Control
from ctsid.engine.sticking import Sticking
from ctsid.expr.expressions import Expr, Role, Variable, variables
from ctsid.model.state_space import StateSpace, sticking_in
from ctsid.tracing.program import Array, Cell, Program, Value

_MOST_STEPS = 1500
_FIRST_STEP = 1e-4
"""As a share of the time between samples."""
_SHRINK, _GROWTHS = 0.25, ((2.0, 20.0), (2.5, 1000.0))
"""Each growth comes with how many times below the tolerance the error must be. They multiply."""
_PATIENCE, _LOOSENING, _LOOSEST = 600.0, 1.05, 1.0
"""After so many steps, each loosens the tolerance. Long steps damp a ringing, and end as Newton's do."""
_ROUNDING, _FLOOR = 1e-12, 1e-3
"""A rate is zero at this share of its terms. A state counts as at least that share of its travel."""
_CONVERGING = 0.05
"""Steps that shrink the rates this much grow no further, since a step's length magnifies rounding."""


class Settler:
    def __init__(
        self, program: Program, control: Control, scales: Array, limited: Callable[[Vector], Vector]
    ) -> None:
        self._program, self._control, self._scales, self.limited = program, control, scales, limited

    def settled(self, drift: Sequence[Expr], outer: Scope, start: Vector) -> Vector:
        """`outer` has the parameters and inputs. NaN in a lane that does not come to rest."""
        # What a scope computes within the loop cannot be used after it.
        program, outer = self._program, Scope(self._program, outer.known)
        cells = [program.cell(value) for value in start]
        reaches = [program.cell(self._scales[index]) for index in range(len(start))]
        h, unrest = program.cell(self._control.interval * _FIRST_STEP), program.cell(np.inf)
        taken, allowed = program.scalar_cell(0.0), program.scalar_cell(self._control.tolerance)
        with program.repeat_while(lambda: program.any(unrest.value > 1.0) & (taken.value < _MOST_STEPS)):
            x, field = values_in(cells), self._field(drift, outer, values_in(cells))
            before, unrest.value = unrest.value, self._unrest(field, x, values_in(reaches), h.value)
            step = rosenbrock(field, x, h.value, None)
            after = field.sticking.landed(outer, step.state, h.value, self.limited)
            # How far a loose step throws a state says nothing of its size.
            faithful = program.where(taken.value > _PATIENCE, 0.0, 1.0)
            reached = [
                program.at_least(reach.value, abs(now - origin) * faithful)
                for reach, now, origin in zip(reaches, after, start, strict=True)
            ]
            errors = [abs(error) / reach for error, reach in zip(step.discrepancy, reached, strict=True)]
            looser = program.at_most(allowed.value * _LOOSENING, _LOOSEST)
            allowed.value = tolerance = program.where(taken.value > _PATIENCE, looser, allowed.value)
            moves = _within(errors, tolerance) & (unrest.value > 1.0)
            for cell, value in zip([*cells, *reaches], [*after, *reached], strict=True):
                cell.value = program.where(moves, value, cell.value)
            length = program.where(moves, h.value, h.value * _SHRINK)
            for growth, room in _GROWTHS:
                grows = moves & _within(errors, tolerance / room) & (unrest.value > before * _CONVERGING)
                length = program.where(grows, length * growth, length)
            h.value, taken.value = length, taken.value + 1.0
        return np.array(
            [program.where(unrest.value <= 1.0, x, np.nan) for x in values_in(cells)], dtype=object
        )

    def _field(self, drift: Sequence[Expr], outer: Scope, x: Vector) -> Field:
        sticking = Sticking(self._program, drift, sticking_in(drift), x, {})
        sides = Sides(
            [], drift, lambda scope, at, _: sticking.scope(scope, at), outer, x, self._control.interval
        )
        return Field(drift, dict.fromkeys(STAGE_TIMES["stiff"], outer), [], self.limited, sticking, sides)

    def _unrest(self, field: Field, x: Vector, reaches: Vector, h: Value) -> Value:
        """The largest rate, in units of its rounding error. NaN once a state is lost."""
        program, scope = self._program, field.within_limits(0, x)
        rates = scope.vector(field.drift)
        rates = rates * unpressed(program, field, x, x + rates * h)
        terms = np.abs(scope.jacobian(field.drift, field.states)) @ (np.abs(x) + reaches * _FLOOR)
        worst = program.cell(0.0).value
        for rate, size in zip(rates, terms, strict=True):
            worst = program.at_least(worst, abs(rate) / (size * _ROUNDING + 1e-300))
        return program.at_most(worst, 1e300) + sum((each - each for each in (*x, *rates)), 0.0)


class RestingStart:
    """The rest before a record. Experiments often share theirs, and then it is found only once."""

    def __init__(self, space: StateSpace, settler: Settler, new_cell: Callable[[], Cell]) -> None:
        assert space.rest is not None
        self._rest, self._settler, self._found = space.rest, settler, new_cell()
        self._state = [new_cell() for _ in space.drift]
        self._circumstances = {variable: new_cell() for variable in circumstances(space)}

    def state(self, outer: Scope) -> Vector:
        program, known, settler = outer.program, outer.known, self._settler
        same = (cell.value.equals(known[variable]) for variable, cell in self._circumstances.items())
        with program.when(program.any(~reduce(and_, same, self._found.value > 0.0))):
            guess = settler.limited(Scope(program, known).vector(self._rest.guess))
            for cell, value in zip(self._state, settler.settled(self._rest.drift, outer, guess), strict=True):
                cell.value = value
            for variable, cell in self._circumstances.items():
                cell.value = known[variable]
            self._found.value = 1.0
        return values_in(self._state)


def circumstances(space: StateSpace) -> list[Variable]:
    """All that can make one record's rest differ from another's."""
    ends = (end for limit in space.limits for end in (limit.low, limit.high) if end is not None)
    read = (*space.rest.drift, *space.rest.guess, *ends) if space.rest else ()
    found = {variable for expr in read for variable in variables(expr)}
    own = (v for v in found if v.role is Role.INPUT or (v.role is Role.PARAMETER and v.index >= space.shared))
    return sorted(own, key=lambda variable: (variable.role, variable.index, variable.shift))


def _within(errors: Sequence[Value], tolerance: Value) -> Value:
    return reduce(and_, (error <= tolerance for error in errors))
