"""Products of lagged signals, each measured from zero or from an operating point."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement

from ctsid.expr.expressions import (
    ONE,
    Expr,
    Number,
    Role,
    Sum,
    Variable,
    add,
    base_and_exponent,
    factors,
    multiply,
)

_POWERS = range(1, 65)

Monomial = tuple[Variable, ...]
"""A product's factors, with repeats."""

Origin = tuple[tuple[Role, int, float], ...]
"""The channels that are measured from a level other than zero: role, index and level."""


@lru_cache(maxsize=1 << 16)
def expression(monomial: Monomial, origin: Origin) -> Expr:
    levels = {(role, index): level for role, index, level in origin}
    return multiply(*(add(v, Number(-levels.get((v.role, v.index), 0.0))) for v in monomial))


@lru_cache(maxsize=1 << 16)
def monomial_of(expr: Expr) -> Monomial | None:
    """The inverse of `expression`, whatever the origin. None for any other kind of term."""
    found: list[Variable] = []
    for base, exponent in map(base_and_exponent, () if expr == ONE else factors(expr)):
        match base:
            case (Variable() as variable) | Sum((Variable() as variable, Number())) if exponent in _POWERS:
                found += [variable] * int(exponent)
            case _:
                return None
    return tuple(found)


def products(signals: Sequence[Variable], degree: int) -> Iterator[Monomial]:
    return combinations_with_replacement(signals, degree)
