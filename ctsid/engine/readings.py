"""What a sensor reads while the plant sticks, or slides along a threshold.

The rates then hold the share of a friction, or the blend of a switch's two sides, that keeps the state in
place. An output that holds the same `sign` or condition must read the same, as an accelerometer does.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctsid.data.holds import Hold
from ctsid.engine.crossings import Sides, rate_of, sliding_in
from ctsid.engine.formulas import Scope
from ctsid.engine.sticking import Sticking
from ctsid.expr.expressions import Expr, Role, walk
from ctsid.model.state_space import own_sign, sticking_in
from ctsid.tracing.program import Program, Real, Value

_LEEWAY = 1e3
"""A step may drift off a curved threshold, and only the next one returns. So a reading looks further."""


class Readings:
    """Of the `expressions`, which may be functions of the `outputs`."""

    def __init__(
        self,
        drift: Sequence[Expr],
        holds: Sequence[Hold],
        outputs: Sequence[Expr],
        expressions: Sequence[Expr],
    ) -> None:
        self._drift, self._sticking = drift, sticking_in(drift)
        self._thresholds = sliding_in(drift, expressions, holds)
        switches = {
            *map(own_sign, self._sticking),
            *(c for each in self._thresholds for c in each.comparisons),
        }
        nodes = {expr: {*walk(expr)} for expr in expressions}
        switched = [expr for expr in nodes if nodes[expr] & switches]
        self._is_switched = bool(switched)
        # A blend's logarithm is not the blend of two logarithms, so a function of an output follows that.
        inner = [each for each in outputs if any(each in nodes[expr] for expr in switched)]
        self._blended = [*inner, *(expr for expr in switched if not nodes[expr].intersection(inner))]
        moving = (v for each in self._thresholds for v in each.signals if v.role is Role.INPUT)
        self.needs: list[Expr] = [*expressions, *([*drift, *map(rate_of, moving)] if switched else ())]
        """All whose inputs must be known."""

    def scopes(
        self, program: Program, known: Mapping[Expr, Real], state: np.ndarray, interval: Value
    ) -> Callable[[np.ndarray], Scope]:
        """The switches stay as they are at `state`, since the filter's corrections would nudge them off."""
        if not self._is_switched:
            return lambda x: Scope(program, known).at(x)

        def resolved(outer: Scope, x: np.ndarray, held: Mapping[Expr, Real]) -> Scope:
            return Sticking(program, self._drift, self._sticking, state, held).scope(outer, x)

        outer = Scope(program, known)
        sides = Sides(self._thresholds, self._drift, resolved, outer, state, interval * _LEEWAY)
        own = resolved(outer, state, sides.held)
        held = sides.held | {sign: own(sign) for sign in map(own_sign, self._sticking)}
        added = sides.added_to(self._blended, outer, state)

        def at(x: np.ndarray) -> Scope:
            scope = Scope(program, known).at(x)
            scope.known |= held
            scope.known |= dict(zip(self._blended, scope.vector(self._blended) + added, strict=True))
            return scope

        return at
