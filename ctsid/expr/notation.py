"""Expressions as text in any notation: that of terms, a programming language, LaTeX or MathML."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctsid.expr.expressions import (
    COMPARISONS,
    CONDITIONS,
    Call,
    Expr,
    Number,
    Power,
    Product,
    Sum,
    Variable,
    base_and_exponent,
    factors,
    is_condition,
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
    operators: Mapping[str, str] = field(default_factory=dict)
    """For a condition or `where`, a pattern with a place for each argument."""
    function: Callable[[str], str] = str
    """A function's name, which may be that of a user's table."""

    def text(self, expr: Expr) -> str:
        return self._call(expr) if isinstance(expr, Call) else "".join(self.signed_terms(expr))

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
            case Call():
                return self._operand(expr)
            case Power(base, exponent) if base_and_exponent(expr)[1] > 0:
                return self.power.format(self._operand(base, Sum, Product, Power), self._raised(exponent))
        above = [factor for factor in factors(expr) if base_and_exponent(factor)[1] > 0]
        below = [power(factor, -1) for factor in factors(expr) if base_and_exponent(factor)[1] < 0]
        if below and self.fraction:
            parts = (self.text(p[0]) if len(p) == 1 else self._product(p) for p in (above, below))
            return self.fraction.format(*parts)
        return "/".join([self._product(above), *(self._operand(part, Sum, Product) for part in below)])

    def _call(self, expr: Call) -> str:
        function, arguments = expr.function, expr.arguments
        if function in CONDITIONS:
            # A comparison binds more tightly than `and` and `or`. Other nestings get brackets.
            loose = CONDITIONS if function in COMPARISONS else ("and", "or")
            sides = (
                self._operand(each) if isinstance(each, Call) and each.function in loose else self.text(each)
                for each in arguments
            )
            return self.operators.get(function, f"{{}} {function} {{}}").format(*sides)
        if function in self.operators:
            return self.operators[function].format(*map(self.text, arguments))
        listed, special = self.comma.join(map(self.text, arguments)), self.special_calls.get(function)
        return special.format(listed) if special else self.call.format(self.function(function), listed)

    def _product(self, parts: list[Expr]) -> str:
        return self.times.join(self._operand(part, Sum) for part in parts) or self.number(1.0)

    def _raised(self, exponent: Expr) -> str:
        if isinstance(exponent, Number) and exponent.value.is_integer():
            return self.number(int(exponent.value))
        return self.text(exponent) if self.fraction else self._operand(exponent, Sum, Product, Power)

    def _operand(self, expr: Expr, *bracketed: type) -> str:
        text = self.text(expr)
        loose = isinstance(expr, bracketed) or _is_negative(expr) or is_condition(expr)
        return self.brackets.format(text) if loose else text


def _is_negative(expr: Expr) -> bool:
    first = factors(expr)[0]
    return isinstance(first, Number) and first.value < 0
