"""Elementary functions without branches or library calls, so that they work on whole vectors.

Each is good to about 1e-15 and passes NaN on, which is how a divergence gets noticed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ctsid.expr.expressions import COMPARISONS, OPERATIONS
from ctsid.expr.lookup import TABLES, pieces, places_and_values
from ctsid.tracing.program import Program, Real, Value

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_PI_HIGH, _PI_LOW = 3.14159265346825122833, 1.21542010130123844986e-10
# Adding 2^52 to a whole number leaves that number in the low bits of the float.
_TWO_52 = 2.0**52
_TWO_52_BITS = 0x4330000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000

_EXP = [1 / math.factorial(k) for k in range(14)]
_SIN = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_ATANH = [1 / (2 * k + 1) for k in range(11)]


def call(program: Program, function: str, *arguments: Real) -> Real:
    """Any function that an expression may use."""
    if not any(isinstance(argument, Value) for argument in arguments):
        with np.errstate(all="ignore"):
            return float(OPERATIONS[function](*arguments))
    if function in COMPARISONS:
        left, right = (each if isinstance(each, Value) else float(each) for each in arguments)
        return program.where(program.compared(function, left, right), 1.0, 0.0)
    if function == "where":
        return program.where(arguments[0] > 0.0, *arguments[1:])
    if function in TABLES:
        return _looked_up(program, function, *arguments)
    if function in ("and", "or"):
        return call(program, "min" if function == "and" else "max", *arguments)
    if function in ("min", "max"):
        first, second = sorted(arguments, key=lambda argument: not isinstance(argument, Value))
        chosen = (program.at_most if function == "min" else program.at_least)(first, second)
        return program.where(second.is_number(), chosen, second) if isinstance(second, Value) else chosen
    return program.in_float64(_UNARY[function], *arguments)


def polynomial(coefficients: Sequence[Real], x: Real) -> Real:
    """Lowest power first."""
    total: Real = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _looked_up(program: Program, function: str, x: Real, *points: Real) -> Real:
    """Every piece is looked at, since each lane may be on another."""
    places = places_and_values(points)[0]
    within = program.at_most(program.at_least(x, places[0]), places[-1])
    (place, _, value, slope), *later = pieces(points)
    for left, _, own_value, own_slope in later:
        begun, new = x >= left, (left, own_value, own_slope)
        place, value, slope = map(partial(program.where, begun), new, (place, value, slope))
    if function == "table":
        return value + slope * (within - place)
    return program.where(abs(within - x) > 0.0, 0.0, slope)


def _floor(x: Value) -> Value:
    return x.program.unary("floor", x)


def _exp(x: Value) -> Value:
    """Saturates at e^±700, so that a switched-off term is zero times something finite."""
    x = x.program.at_most(x.program.at_least(x, -700.0), 700.0)
    twos = _floor(x / math.log(2) + 0.5)
    scale = x.program.on_bits(twos + (_TWO_52 + 1023), ("shl", 52))
    return polynomial(_EXP, (x - twos * _LN2_HIGH) - twos * _LN2_LOW) * scale


def _log(x: Value) -> Value:
    """NaN if x is negative or infinite. Minus infinity at zero, so that a power of zero has a value."""
    program, centred = x.program, ("add", _ONE_BITS - _SQRT_HALF_BITS)
    twos = program.on_bits(x, centred, ("lshr", 52), ("or", _TWO_52_BITS)) - (_TWO_52 + 1023)
    mantissa = program.on_bits(x, centred, ("and", 2**52 - 1), ("add", _SQRT_HALF_BITS))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = twos * math.log(2) + 2.0 * ratio * polynomial(_ATANH, ratio * ratio)
    return program.where(x > 0.0, value + (x - x), program.where(x >= 0.0, -math.inf, math.nan))


def _sine_about(x: Value, half_turns: Value, parity_of: Value) -> Value:
    rest = (x - half_turns * _PI_HIGH) - half_turns * _PI_LOW
    odd = parity_of - 2.0 * _floor(0.5 * parity_of)
    return (1.0 - 2.0 * odd) * rest * polynomial(_SIN, rest * rest)


def _sin(x: Value) -> Value:
    half_turns = _floor(x / math.pi + 0.5)
    return _sine_about(x, half_turns, half_turns)


def _cos(x: Value) -> Value:
    half_turns = _floor(x / math.pi)
    return _sine_about(x, half_turns + 0.5, half_turns + 1.0)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "exp": _exp,
    "log": _log,
    "sin": _sin,
    "cos": _cos,
    "tanh": lambda x: 1.0 - 2.0 / (_exp(2.0 * x) + 1.0),
    "abs": abs,
    "sign": lambda x: x.program.where(x > 0.0, 1.0, x.program.where(x < 0.0, -1.0, x)),
    "sqrt": lambda x: x.program.unary("sqrt", x),
}
