"""Symbolic derivatives of expressions."""

from ctsid.expr.expressions import (
    CONDITIONS,
    ONE,
    ZERO,
    Call,
    Expr,
    Number,
    Power,
    Product,
    Sum,
    Variable,
    add,
    children,
    multiply,
    negate,
    power,
)
from ctsid.expr.lookup import TABLES, places_and_values


def derivative(expr: Expr, by: Variable) -> Expr:
    """`sign` and conditions count as flat. At a tie, `min` and `max` follow their second argument."""
    if isinstance(expr, Variable):
        return ONE if expr == by else ZERO
    inner = [derivative(child, by) for child in children(expr)]
    match expr:
        case Call(function) if function in CONDITIONS:
            return ZERO
        case Call("where", (condition, _, _)):
            return ZERO if inner[1] == inner[2] == ZERO else Call("where", (condition, *inner[1:]))
        case Call(function, (x, *points)) if function in TABLES:
            places, slopes = places_and_values(points)[0], places_and_values(inner[1:])[1]
            along = multiply(Call("table_slope", (x, *points)), inner[0]) if function == "table" else ZERO
            return along if set(slopes) == {ZERO} else add(along, Call(function, (x, *places, *slopes)))
    return add(
        *(multiply(_partial(expr, place), slope) for place, slope in enumerate(inner) if slope != ZERO)
    )


def _partial(expr: Expr, place: int) -> Expr:
    """By the child at that place."""
    match expr:
        case Sum():
            return ONE
        case Product(parts):
            return multiply(*parts[:place], *parts[place + 1 :])
        case Power(base, exponent) if place == 0:
            return multiply(exponent, power(base, add(exponent, Number(-1.0))))
        case Power(base):
            return multiply(expr, Call("log", (base,)))
        case Call("min" | "max" as function, (first, second)):
            lead = add(first, negate(second)) if function == "max" else add(second, negate(first))
            first_counts = Call("max", (Call("sign", (lead,)), ZERO))
            return add(ONE, negate(first_counts)) if place else first_counts
        case Call(function, (argument,)):
            return {
                "sin": Call("cos", (argument,)),
                "cos": negate(Call("sin", (argument,))),
                "exp": expr,
                "log": Power(argument, Number(-1.0)),
                "tanh": add(ONE, negate(power(expr, 2))),
                "abs": Call("sign", (argument,)),
                "sign": ZERO,
                "sqrt": multiply(Number(0.5), power(expr, -1)),
            }[function]
    raise AssertionError(f"{expr} has no children")
