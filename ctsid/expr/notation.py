"""Expressions as text in any notation: that of terms, a programming language, LaTeX or MathML."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctsid.expr.expressions import (
    Call,
    Expr,
    Number,
    Power,
    Product,
    Sum,
    Variable,
    base_and_exponent,
    factors,
    negate,
    power,
    summands,
)


@dataclass(frozen=True, kw_only=True)
class Notation:
    """The spelling of each kind of node. The defaults are those that programming languages share."""

    variable: Callable[[Variable], str]
    number: Callable[[float], str] = repr
    plus: str = " + "
    minus: str = " - "
    negative: str = "-"
    times: str = "*"
    comma: str = ", "
    brackets: str = "({})"
    fraction: str | None = None
    """Given by notations in two dimensions, where neither a fraction's parts nor exponents need brackets."""
    power: str = "{}^{}"
    call: str = "{}({})"
    special_calls: Mapping[str, str] = field(default_factory=dict)
    """By function, a pattern for its arguments that replaces `call`."""

    def text(self, expr: Expr) -> str:
        return "".join(self.signed_terms(expr))

    def signed_terms(self, expr: Expr) -> list[str]:
        """The summands, each after its sign, so that a line may break between any two."""
        return [
            (self.minus if place else self.negative) + self._operand(negate(term), Sum)
            if _is_negative(term)
            else self.plus * bool(place) + self._unsigned(term)
            for place, term in enumerate(summands(expr))
        ]

    def _unsigned(self, expr: Expr) -> str:
        match expr:
            case Number(value):
                return self.number(value)
            case Variable():
                return self.variable(expr)
            case Sum():
                return self.text(expr)
            case Call(function, arguments):
                listed = self.comma.join(map(self.text, arguments))
                special = self.special_calls.get(function)
                return special.format(listed) if special else self.call.format(function, listed)
            case Power(base, exponent) if base_and_exponent(expr)[1] > 0:
                return self.power.format(self._operand(base, Sum, Product, Power), self._raised(exponent))
        above = [factor for factor in factors(expr) if base_and_exponent(factor)[1] > 0]
        below = [power(factor, -1) for factor in factors(expr) if base_and_exponent(factor)[1] < 0]
        if below and self.fraction:
            parts = (self.text(p[0]) if len(p) == 1 else self._product(p) for p in (above, below))
            return self.fraction.format(*parts)
        return "/".join([self._product(above), *(self._operand(part, Sum, Product) for part in below)])

    def _product(self, parts: list[Expr]) -> str:
        return self.times.join(self._operand(part, Sum) for part in parts) or self.number(1.0)

    def _raised(self, exponent: Expr) -> str:
        if isinstance(exponent, Number) and exponent.value.is_integer():
            return self.number(int(exponent.value))
        return self.text(exponent) if self.fraction else self._operand(exponent, Sum, Product, Power)

    def _operand(self, expr: Expr, *bracketed: type) -> str:
        text = self.text(expr)
        return self.brackets.format(text) if isinstance(expr, bracketed) or _is_negative(expr) else text


def _is_negative(expr: Expr) -> bool:
    first = factors(expr)[0]
    return isinstance(first, Number) and first.value < 0
