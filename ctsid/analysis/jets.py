"""Exact mixed derivatives of expressions, on arrays.

A jet is a polynomial in small quantities ε₀, ε₁, ... whose squares vanish. It maps each product of them, as a
bit mask, to its coefficient. So entry 0 is the value, and entry 0b11 the mixed second derivative.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np

from ctsid.errors import InputError
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import (
    CONDITIONS,
    OPERATIONS,
    ZERO,
    Call,
    Expr,
    Number,
    Power,
    Product,
    Role,
    Sum,
    Variable,
    evaluate,
)
from ctsid.expr.lookup import places_and_values, table, table_slope

Jet = dict[int, Any]

_X = Variable(Role.STATE, 0)


@np.errstate(all="ignore")
def expanded(expressions: Sequence[Expr], leaf: Callable[[Variable], Jet], smooth: bool = False) -> list[Jet]:
    """A corner takes the slope that `derivative` gives it. If they must be `smooth`, it is refused."""

    def require_smooth(function: str, gap: Any, *moved: Jet) -> None:
        if smooth and max(map(len, moved)) > 1 and np.any(gap == 0):
            raise InputError(f"The operating point is on the corner of {function}, where no series holds.")

    @cache
    def jet(expr: Expr) -> Jet:
        match expr:
            case Number(value):
                return {0: np.float64(value)}
            case Variable():
                return leaf(expr)
            case Sum(terms):
                return _sum(map(jet, terms))
            case Product(factors):
                return reduce(_product, map(jet, factors))
            case Power(base, Number() as exponent):
                return _composed(Power(_X, exponent), jet(base))
            case Power(base, exponent):
                return jet(Call("exp", (Product((exponent, Call("log", (base,)))),)))
            case Call(function, (left, right)) if function in CONDITIONS:
                a, b = jet(left), jet(right)
                require_smooth("a condition", a[0] - b[0], a, b)
                return {0: OPERATIONS[function](a[0], b[0])}
            case Call("where", (condition, chosen, other)):
                return _either(jet(condition)[0], jet(chosen), jet(other))
            case Call("table", (argument, *points)):
                x, (places, values) = jet(argument), places_and_values(list(map(jet, points)))
                for place in places:
                    require_smooth("a table", x[0] - place[0], x)
                return _looked_up(x, [place[0] for place in places], values)
            case Call(function, (left, right)):
                a, b = jet(left), jet(right)
                require_smooth(function, a[0] - b[0], a, b)
                first = a[0] > b[0] if function == "max" else a[0] < b[0]
                return _either(first, a, b) | {0: OPERATIONS[function](a[0], b[0])}
            case Call(function, (argument,)):
                if function in ("abs", "sign"):
                    require_smooth(function, jet(argument)[0], jet(argument))
                return _composed(Call(function, (_X,)), jet(argument))
        raise AssertionError(expr)

    return [jet(expr) for expr in expressions]


def coefficients(jets: Sequence[Jet], mask: int, shape: tuple[int, ...]) -> np.ndarray:
    """(jets, *shape)."""
    return np.array([np.broadcast_to(jet.get(mask, 0.0), shape) for jet in jets]).reshape(len(jets), *shape)


def _either(first: Any, a: Jet, b: Jet) -> Jet:
    return {mask: np.where(first, a.get(mask, 0.0), b.get(mask, 0.0)) for mask in a | b}


def _looked_up(x: Jet, places: Sequence[float], values: Sequence[Jet]) -> Jet:
    """A table is linear in its values, and on each piece in its argument too."""
    masks = sorted({mask for value in values for mask in value})
    level, slope = (
        {mask: function(x[0], *places, *(value.get(mask, 0.0) for value in values)) for mask in masks}
        for function in (table, table_slope)
    )
    return _sum([level, _product(slope, {mask: value for mask, value in x.items() if mask})])


def _sum(jets: Iterable[Jet]) -> Jet:
    total: Jet = {}
    for jet in jets:
        for mask, value in jet.items():
            total[mask] = total[mask] + value if mask in total else value
    return total


def _product(left: Jet, right: Jet) -> Jet:
    return _sum({a | b: x * y} for a, x in left.items() for b, y in right.items() if not a & b)


def _composed(function: Expr, inner: Jet) -> Jet:
    """By Taylor's series, which ends when the small part's powers vanish."""
    small, power, terms = {mask: value for mask, value in inner.items() if mask}, {0: 1.0}, list[Jet]()
    while power and (slope := _derivative(function, len(terms))) != ZERO:
        factor = evaluate(slope, lambda _: inner[0]) / math.factorial(len(terms))
        terms.append({mask: factor * value for mask, value in power.items()})
        power = _product(power, small)
    return _sum(terms)


@lru_cache(maxsize=256)
def _derivative(function: Expr, order: int) -> Expr:
    return derivative(_derivative(function, order - 1), _X) if order else function
