"""Inputs that act in an instant, such as doses and hammer blows.

The kernel reads each as the staircase of its summed areas. A step starts with all that the staircase averages
during it, so an impulse that a dead time puts within a step is shared between its two ends, and the output is
continuous in the dead time.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctsid.data.holds import Hold
from ctsid.engine.formulas import Scope
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import ZERO, Expr, Role, Variable, substitute, variables
from ctsid.tracing.program import Cell, Real


class Impulses:
    """The rates must be linear in each."""

    def __init__(self, drift: Sequence[Expr], holds: Sequence[Hold], new_cell: Callable[[], Cell]) -> None:
        self._all = [Variable(Role.INPUT, index) for index, hold in enumerate(holds) if hold == "impulse"]
        self.used = [each for each in self._all if any(each in variables(rate) for rate in drift)]
        self._gains = {each: [derivative(rate, each) for rate in drift] for each in self.used}
        self._delivered = {each: new_cell() for each in self.used}

    @property
    def gains(self) -> list[Expr]:
        return [gain for gains in self._gains.values() for gain in gains]

    def between(self, expr: Expr) -> Expr:
        """Its value between impulses."""
        return substitute(expr, lambda v: ZERO if v in self._all else v) if self._all else expr

    def struck(self, outer: Scope, x: np.ndarray, totals: Mapping[Expr, Real]) -> np.ndarray:
        """The state once the summed areas have reached `totals`."""
        for each, gains in self._gains.items():
            x = x + outer.at(x).vector(gains) * (totals[each] - self._delivered[each].value)
        return x

    def deliver(self, totals: Mapping[Expr, Real]) -> None:
        for each, cell in self._delivered.items():
            cell.value = totals[each]
