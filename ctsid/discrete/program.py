"""Terms as a table of instructions, so that one compiled interpreter runs every model.

A search visits hundreds of structures and could not pay for a compile of each. Instruction i leaves its
value in register i, and a part that several terms share is computed once.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ctsid.discrete.compiled import inlined, subroutine
from ctsid.expr.expressions import Call, Expr, Number, Power, Product, Role, Sum, Variable

LOAD, CONSTANT, MULTIPLY, ADD, POWER, SIN, COS, EXP, LOG, TANH, ABS, SIGN, SQRT, MIN, MAX = range(15)
_CALLS = {
    **{"sin": SIN, "cos": COS, "exp": EXP, "log": LOG, "tanh": TANH},
    **{"abs": ABS, "sign": SIGN, "sqrt": SQRT, "min": MIN, "max": MAX},
}


class Program(NamedTuple):
    code: np.ndarray
    """(instructions, 3): the operation, then two registers or, for LOAD, a channel and a lag."""
    constants: np.ndarray
    registers: np.ndarray
    """Where each term's value ends up. Earlier terms need none of the later terms' instructions."""


def channel(variable: Variable, outputs: int, inputs: int) -> int:
    """A variable's column among the signals: outputs, then inputs, then one noise signal per output."""
    return variable.index + {Role.OUTPUT: 0, Role.INPUT: outputs, Role.NOISE: outputs + inputs}[variable.role]


def assemble(terms: Sequence[Expr], outputs: int, inputs: int) -> Program:
    numbered: dict[tuple[int, int, int, float], int] = {}

    def emit(operation: int, first: int = 0, second: int = 0, constant: float = 0.0) -> int:
        return numbered.setdefault((operation, first, second, constant), len(numbered))

    def chain(operation: int, operands: list[int]) -> int:
        return reduce(lambda left, right: emit(operation, left, right), operands)

    known: dict[Expr, int] = {}

    def register(expr: Expr) -> int:
        if expr not in known:
            known[expr] = translate(expr)
        return known[expr]

    def translate(expr: Expr) -> int:
        match expr:
            case Product(parts):
                return chain(MULTIPLY, [register(part) for part in parts])
            case Sum(parts):
                return chain(ADD, [register(part) for part in parts])
            case Variable():
                return emit(LOAD, channel(expr, outputs, inputs), expr.shift)
            case Power(base, Number(exponent)) if exponent in range(1, 9):
                return chain(MULTIPLY, [register(base)] * int(exponent))
            case Power(base, exponent):
                return emit(POWER, register(base), register(exponent))
            case Call(function, arguments):
                return emit(_CALLS[function], register(arguments[0]), register(arguments[-1]))
            case Number(value):
                return emit(CONSTANT, constant=value)

    registers = np.array([register(term) for term in terms], dtype=np.uint32)
    code = np.array([instruction[:3] for instruction in numbered], dtype=np.uint32).reshape(-1, 3)
    return Program(code, np.array([instruction[3] for instruction in numbered], dtype=float), registers)


@inlined
def execute(code: np.ndarray, signals: np.ndarray, row: int, values: np.ndarray) -> None:
    """Fill `values`, which starts as a copy of the constants, for one row of the signals."""
    for index in range(len(code)):
        operation, first, second = code[index, 0], code[index, 1], code[index, 2]
        if operation == MULTIPLY:
            values[index] = values[first] * values[second]
        elif operation == LOAD:
            values[index] = signals[np.uint64(row - second), first]
        elif operation == ADD:
            values[index] = values[first] + values[second]
        elif operation != CONSTANT:
            values[index] = function_and_slopes(operation, values[first], values[second])[0]


@subroutine
def function_and_slopes(operation: int, a: float, b: float) -> tuple[float, float, float]:
    """The value of an operation beyond + and ×, and its derivatives by both operands."""
    if operation == POWER:
        return a**b, b * a ** (b - 1), a**b * np.log(a) if a > 0 else 0.0
    if operation == SIN:
        return np.sin(a), np.cos(a), 0.0
    if operation == COS:
        return np.cos(a), -np.sin(a), 0.0
    if operation == EXP:
        return np.exp(a), np.exp(a), 0.0
    if operation == LOG:
        return np.log(a), 1 / a, 0.0
    if operation == TANH:
        return np.tanh(a), 1 - np.tanh(a) ** 2, 0.0
    if operation == ABS:
        return abs(a), np.sign(a), 0.0
    if operation == SIGN:
        return np.sign(a), 0.0, 0.0
    if operation == SQRT:
        return np.sqrt(a), 0.5 / np.sqrt(a) if a > 0 else 0.0, 0.0
    takes_first = np.isnan(a) or (a <= b if operation == MIN else a >= b)
    return (a, 1.0, 0.0) if takes_first else (b, 0.0, 1.0)
