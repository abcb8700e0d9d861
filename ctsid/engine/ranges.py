"""Interval arithmetic in a kernel: all the values that an expression takes while the time passes."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ctsid.engine.elementary import call
from ctsid.engine.formulas import Scope
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import Call, Expr, Number, Power, Product, Sum, Variable, is_condition, variables
from ctsid.tracing.program import Real


class Range(NamedTuple):
    low: Real
    high: Real


class Ranges:
    """The `clock` covers `times`, and all else keeps its value in `scope`, conditions too."""

    def __init__(self, scope: Scope, clock: Variable, times: Range) -> None:
        self._program, self._scope, self._clock = scope.program, scope, clock
        self._known: dict[Expr, Range] = {clock: times}

    def __call__(self, expr: Expr) -> Range:
        if expr not in self._known:
            moves = self._clock in variables(expr) and not is_condition(expr)
            self._known[expr] = self._computed(expr) if moves else Range(*[self._scope(expr)] * 2)
        return self._known[expr]

    def bend(self, expr: Expr) -> Real:
        """Its second difference over the times."""
        if self._clock not in variables(derivative(expr, self._clock)):
            return 0.0
        low, high = self._known[self._clock]
        fixed: dict[Expr, Real] = {v: self._scope(v) for v in variables(expr)}
        first, middle, last = (
            Scope(self._program, fixed | {self._clock: time})(expr)
            for time in (low, (low + high) * 0.5, high)
        )
        return first - middle * 2.0 + last

    def _computed(self, expr: Expr) -> Range:
        match expr:
            case Sum(terms):
                return Range(*map(sum, zip(*map(self, terms), strict=True)))
            case Product(factors):
                return reduce(self._product, map(self, factors))
            case Power(base, Number(exponent)) if exponent.is_integer():
                return self._whole_power(self(base), int(exponent))
            case Power(base, exponent):
                return self(as_exponential(base, exponent))
            case Call("abs", (argument,)):
                return self._sizes(self(argument))
            case Call("sin" | "cos" as function, (argument,)):
                return self._wave(function, self(argument))
            case Call("table", arguments):  # The step is cut at its points, so it is straight.
                ends = zip(*map(self, arguments), strict=True)
                return self._spanning(*(call(self._program, "table", *end) for end in ends))
            case Call(function, arguments):  # The others never fall as an argument rises.
                ends = zip(*map(self, arguments), strict=True)
                return Range(*(call(self._program, function, *end) for end in ends))
        raise AssertionError(f"{expr} does not move with the time")

    def _spanning(self, *values: Real) -> Range:
        return Range(reduce(self._program.at_most, values), reduce(self._program.at_least, values))

    def _product(self, left: Range, right: Range) -> Range:
        ends = [own[:1] if own.low is own.high else own for own in (left, right)]
        return self._spanning(*(a * b for a in ends[0] for b in ends[1]))

    def _sizes(self, own: Range) -> Range:
        at_least = self._program.at_least
        return Range(at_least(at_least(own.low, -own.high), 0.0), at_least(own.high, -own.low))

    def _whole_power(self, base: Range, exponent: int) -> Range:
        low, high = (
            reduce(lambda a, b: a * b, [end] * abs(exponent))
            for end in (base if exponent % 2 else self._sizes(base))
        )
        if exponent > 0:
            return Range(low, high)
        where, passes_zero = self._program.where, (low < 0.0) & (high > 0.0)
        return Range(where(passes_zero, -np.inf, 1.0 / high), where(passes_zero, np.inf, 1.0 / low))

    def _wave(self, function: str, phase: Range) -> Range:
        program = self._program
        low, high = self._spanning(*(call(program, function, end) for end in phase))
        crest = np.pi / 2 * (function == "sin")

        def passes(angle: float) -> Real:
            first, last = (program.unary("floor", (end - angle) / (2 * np.pi)) for end in phase)
            return last > first

        return Range(program.where(passes(crest + np.pi), -1.0, low), program.where(passes(crest), 1.0, high))


def as_exponential(base: Expr, exponent: Expr) -> Call:
    return Call("exp", (Product((exponent, Call("log", (base,)))),))
