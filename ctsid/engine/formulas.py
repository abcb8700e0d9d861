"""Expressions as a kernel's arithmetic, arranged so that little is computed twice.

Terms that share a product of states are collected under one coefficient, which is computed once for each
time at which a solver looks at the inputs. Horner's rule then runs over those coefficients.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import add as plus
from operator import mul as times

import numpy as np

from ctsid.engine.elementary import call
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import (
    ONE,
    Call,
    Expr,
    Number,
    Power,
    Product,
    Role,
    Sum,
    Variable,
    add,
    base_and_exponent,
    children,
    factors,
    multiply,
    power,
    summands,
    variables,
    walk,
)
from ctsid.tracing.program import Cell, Program, Real

_LONGEST_CHAIN = 6
"""Longer sums are split, so that their multiply-adds can run side by side."""
_VERTICAL = 1e30
"""A root is this steep only at zero, where no tangent tells anything about its neighbourhood."""


class Scope:
    """Known values of expressions. One with states falls back on the scope that holds the rest."""

    def __init__(self, program: Program, known: Mapping[Expr, Real], outer: "Scope | None" = None) -> None:
        self.program, self.known, self._outer = program, dict(known), outer

    def at(self, states: Sequence[Real] | np.ndarray) -> "Scope":
        return Scope(self.program, {Variable(Role.STATE, i): x for i, x in enumerate(states)}, self)

    def vector(self, expressions: Sequence[Expr]) -> np.ndarray:
        return np.array([self(expr) for expr in expressions], dtype=object)

    def jacobian(self, expressions: Sequence[Expr], by: Sequence[Variable]) -> np.ndarray:
        rows = [
            [self._slope(_derivative(expr, variable)) if variable in read else 0.0 for variable in by]
            for expr, read in zip(expressions, map(variables, expressions), strict=True)
        ]
        return np.array(rows, dtype=object).reshape(len(expressions), len(by))

    def __call__(self, expr: Expr) -> Real:
        if self._outer and not holds_state(expr):
            return self._outer(expr)
        if expr not in self.known:
            nested = self._outer and isinstance(expr, Sum | Product)
            self.known[expr] = self._horner(_by_state_factor(expr)) if nested else self._computed(expr)
        return self.known[expr]

    def _slope(self, expr: Expr) -> Real:
        value = self(expr)
        return self.program.where(abs(value) < _VERTICAL, value, 0.0) if _holds_root(expr) else value

    def _computed(self, expr: Expr) -> Real:
        parts = [self(child) for child in children(expr)]
        match expr:
            case Number(value):
                return value
            case Sum():
                return _total(parts)
            case Product():  # Inputs come last, and their product is shared by all lanes.
                return reduce(times, reversed(parts))
            case Call(function):
                return call(self.program, function, *parts)
            case Power(_, Number(exponent)) if exponent.is_integer():
                repeated = reduce(times, parts[:1] * int(abs(exponent)))
                return repeated if exponent > 0 else np.inf if repeated == 0 else 1.0 / repeated
            case Power():
                return call(self.program, "exp", parts[1] * call(self.program, "log", parts[0]))
        raise AssertionError(f"{expr} has no value in the kernel")

    def _horner(self, terms: dict[Expr, Expr]) -> Real:
        counts = Counter(base for product in terms for base in _removable_factors(product))
        if not counts:
            return self(terms[ONE]) if terms else 0.0
        common = counts.most_common(1)[0][0]
        having = {p: c for p, c in terms.items() if common in _removable_factors(p)}
        inner = self._horner({multiply(p, power(common, -1)): c for p, c in having.items()})
        return self(common) * inner + self._horner({p: c for p, c in terms.items() if p not in having})


def values_in(cells: Sequence[Cell]) -> np.ndarray:
    return np.array([cell.value for cell in cells], dtype=object)


@lru_cache(maxsize=4096)
def holds_state(expr: Expr) -> bool:
    return expr.role is Role.STATE if isinstance(expr, Variable) else any(map(holds_state, children(expr)))


def _holds_root(expr: Expr) -> bool:
    return any(
        node.function == "sqrt"
        if isinstance(node, Call)
        else isinstance(node, Power)
        and not (isinstance(node.exponent, Number) and node.exponent.value % 1 == 0)
        for node in walk(expr)
    )


@lru_cache(maxsize=256)
def _by_state_factor(expr: Expr) -> dict[Expr, Expr]:
    """The sum as {product of factors that hold a state: its coefficient}."""
    groups: dict[Expr, list[Expr]] = {}
    for term in summands(expr):
        of_states = [factor for factor in factors(term) if holds_state(factor)]
        coefficient = multiply(*(factor for factor in factors(term) if factor not in of_states))
        groups.setdefault(multiply(*of_states), []).append(coefficient)
    return {product: add(*coefficients) for product, coefficients in groups.items()}


def _derivative(expr: Expr, by: Variable) -> Expr:
    return derivative(add(*(term for term, read in _collected(expr) if by in read)), by)


@lru_cache(maxsize=256)
def _collected(expr: Expr) -> list[tuple[Expr, set[Variable]]]:
    """The terms, each with its variables. They are collected so that a derivative reuses the coefficients."""
    terms = (multiply(product, coefficient) for product, coefficient in _by_state_factor(expr).items())
    return [(term, variables(term)) for term in terms]


def _removable_factors(product: Expr) -> list[Expr]:
    removable = []
    for factor in () if product == ONE else factors(product):
        base, exponent = base_and_exponent(factor)
        removable.append(base if exponent > 0 and exponent.is_integer() else factor)
    return removable


def _total(parts: list[Real]) -> Real:
    middle = len(parts) // 2
    return (
        reduce(plus, parts)
        if len(parts) <= _LONGEST_CHAIN
        else _total(parts[:middle]) + _total(parts[middle:])
    )
