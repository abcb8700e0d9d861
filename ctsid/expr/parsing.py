"""Text to expressions, against a whitelist of names and functions. Nothing is evaluated.

A name is matched as the user's file spells it, spaces, units and accents included, longest first.
Backticks quote a name that would otherwise read as arithmetic.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, NoReturn

from ctsid.errors import InputError, unknown_name
from ctsid.expr.expressions import (
    FUNCTIONS,
    Call,
    Expr,
    Number,
    Power,
    Role,
    Variable,
    add,
    children,
    is_condition,
    multiply,
    negate,
    power,
    walk,
)
from ctsid.expr.lookup import TABLES
from ctsid.expr.vocabulary import Vocabulary

MAX_DEPTH = 40
MAX_CHARACTERS = 200_000
MAX_NODES = 2_000
MAX_EXPONENT = 64

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# What word processors and PDF files make of typed formulas.
_TYPOGRAPHY = str.maketrans("’′−–·×", "''--**") | str.maketrans({"≤": "<=", "≥": ">="})
_POINTS_PER_NODE = 16
"""A table's points cost little, so this many count as one part of an expression."""


class Extensions(NamedTuple):
    """What a model file may write beyond its variables."""

    names: Mapping[str, Callable[[], Expr]] = {}
    functions: Mapping[str, tuple[int, Callable[..., Expr]]] = {}
    """Each with the number of its arguments."""
    conditions: bool = False
    """Comparisons, `and`, `or` and `where`."""
    named_conditions: Sequence[Expr] = ()
    """Variables that may stand for a condition."""


_PLAIN = Extensions()


def parse(text: str, vocabulary: Vocabulary, extensions: Extensions = _PLAIN) -> Expr:
    """One expression, such as `y'^2`, `y[k-1]*u[k]` or `k*sqrt(level)`."""
    expressions = _Parser(text, vocabulary, extensions).terms(bare_sums=True)
    if len(expressions) != 1:
        raise InputError(f"Expected one expression in {text[:80]!r}, found {len(expressions)}.")
    return expressions[0]


def parse_terms(
    text: str | Sequence[str], vocabulary: Vocabulary, extensions: Extensions = _PLAIN
) -> tuple[Expr, ...]:
    """Comma-separated terms, or a list of such texts, in the order given and without repeats."""
    texts = [text] if isinstance(text, str) else text
    return tuple(
        dict.fromkeys(term for part in texts for term in _Parser(part, vocabulary, extensions).terms())
    )


def split_list(text: str) -> list[str]:
    """The items between those commas that stand outside brackets and backticks."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"`[^`]*`|[(\[\]),]", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth <= 0:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [item.strip() for item in (*items, text[start:]) if item.strip()]


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)


def _depth(expr: Expr) -> int:
    return 1 + max(map(_depth, children(expr)), default=0)


class _Parser:
    def __init__(self, text: str, vocabulary: Vocabulary, extensions: Extensions) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"The terms take {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
        self.text = _normalised(text)
        self.position = 0
        self.discrete = vocabulary.discrete
        self.conditions, self.named_conditions = extensions.conditions, extensions.named_conditions
        self.functions = {**extensions.functions, **({"where": (3, self.where)} if self.conditions else {})}
        meanings: dict[str, Variable | Callable[[], Expr]] = {**extensions.names, **vocabulary.by_name()}
        self.known = {_normalised(name): meaning for name, meaning in meanings.items()}
        unquoted = [name for name in self.known if not re.fullmatch(_NUMBER, name)]
        alternatives = [re.escape(name) for name in sorted(unquoted, key=len, reverse=True)]
        self.name_pattern = rf"(?:{'|'.join(alternatives) or '(?!)'})(?!\w)"

    def terms(self, bare_sums: bool = False) -> list[Expr]:
        found = []
        while not self.take("$"):
            found.append(self.checked(self.expression(0) if bare_sums else self.product(0)))
            if self.take("[+-]"):
                raise InputError(
                    f"Separate the terms of {self.text[:80]!r} with commas. "
                    "A sum that is to have one coefficient goes in brackets."
                )
            if not self.take(",|$"):
                self.fail("an operator or a comma")
        return found

    def checked(self, expr: Expr) -> Expr:
        count = 0.0
        for node in walk(expr):
            if (count := count + 1) > MAX_NODES:
                raise InputError(f"An expression may have at most {MAX_NODES:,} parts.")
            match node:
                case Call(function, arguments) if function in TABLES:
                    count -= len(arguments) * (1 - 1 / _POINTS_PER_NODE)
                case Number(value) if not math.isfinite(value):
                    raise InputError(f"A number in {self.text[:80]!r} is too large.")
                case Power(_, Number(value)) if abs(value) > MAX_EXPONENT:
                    raise InputError(f"The exponent {value:g} is past the limit of {MAX_EXPONENT}.")
        # Definitions nest without brackets. One pair of those can add four levels.
        if _depth(expr) > 4 * MAX_DEPTH:
            raise InputError(f"The expression is nested more than {MAX_DEPTH} deep.")
        return expr

    def take(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(rf"\s*({pattern})").match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def fail(self, expected: str) -> NoReturn:
        before = self.text[max(0, self.position - 40) : self.position]
        rest = self.text[self.position :].strip()
        found = repr(rest[:20]) if rest else "the end"
        raise InputError(f"Expected {expected} after {before!r}, found {found}.")

    def expression(self, depth: int) -> Expr:
        if not self.conditions:
            return self.sum(depth)
        alternatives = [[self.comparison(depth)]]
        while word := self.take(r"(?:and|or)\b"):
            alternatives += [[]] if word[1] == "or" else []
            alternatives[-1].append(self.comparison(depth))
        if sum(map(len, alternatives)) > MAX_DEPTH:
            raise InputError(f"A condition may have {MAX_DEPTH} parts.")
        return self.joined("or", [self.joined("and", parts) for parts in alternatives])

    def comparison(self, depth: int) -> Expr:
        """`a < b < c` is `a < b and b < c`."""
        sides, operators = [self.sum(depth)], []
        while operator := self.take("[<>]=?"):
            operators.append(operator[1])
            sides.append(self.sum(depth))
        if self.take(r"[=!~]?=|[&|]"):
            raise InputError("A condition compares with <, <=, > or >=, and is joined by 'and' or 'or'.")
        if len(operators) > 2:
            raise InputError("At most three values can be compared in a row.")
        return self.joined("and", list(map(Call, operators, pairwise(sides)))) if operators else sides[0]

    def where(self, condition: Expr, chosen: Expr, other: Expr) -> Expr:
        self.require_condition(condition, "The first argument of where")
        return Call("where", (condition, chosen, other))

    def joined(self, word: str, parts: Sequence[Expr]) -> Expr:
        for part in parts if len(parts) > 1 else ():
            self.require_condition(part, f"Each side of '{word}'")
        return reduce(lambda first, second: Call(word, (first, second)), parts)

    def require_condition(self, expr: Expr, what: str) -> None:
        if not (is_condition(expr) or expr in self.named_conditions):
            raise InputError(f"{what} must be a condition, such as x > 0.")

    def sum(self, depth: int) -> Expr:
        terms = [self.product(depth)]
        while sign := self.take("[+-]"):
            term = self.product(depth)
            terms.append(negate(term) if sign[1] == "-" else term)
        return add(*terms)

    def product(self, depth: int) -> Expr:
        parts = [self.factor(depth)]
        while operator := self.take("[*/]"):
            part = self.factor(depth)
            parts.append(power(part, -1) if operator[1] == "/" else part)
        return multiply(*parts)

    def factor(self, depth: int) -> Expr:
        if depth > MAX_DEPTH:
            raise InputError(f"The expression is nested more than {MAX_DEPTH} deep.")
        if sign := self.take("[+-]"):
            operand = self.factor(depth + 1)
            return negate(operand) if sign[1] == "-" else operand
        base = self.atom(depth)
        return power(base, self.factor(depth + 1)) if self.take(r"\^|\*\*") else base

    def atom(self, depth: int) -> Expr:
        if quoted := self.take("`((?:[^`]|``)+)`"):
            return self.variable(quoted[2].replace("``", "`"))
        if name := self.take(rf"{self.name_pattern}(?!\()"):
            return self.variable(name[1])
        if number := self.take(_NUMBER):
            return Number(float(number[1]))
        if call := self.take(r"(\w+)\s*\("):
            return self.call(call[2], depth)
        if word := self.take(r"\w+"):
            if word[1] == "pi":
                return Number(math.pi)
            more = None if word[1] in self.known else self.take(r"\w[\w ]*")
            return self.variable(f"{word[1]} {more[1].strip()}" if more else word[1])
        if not self.take(r"\("):
            self.fail("a name, a number or '('")
        inner = self.expression(depth + 1)
        return inner if self.take(r"\)") else self.fail("')'")

    def call(self, function: str, depth: int) -> Expr:
        wanted, special = self.functions.get(function, (2 if function in ("min", "max") else 1, None))
        if function in self.known and function not in FUNCTIONS and not special:
            spelling = f"{function}[k-1]" if self.discrete else f"{function} or {function}'"
            raise InputError(f"{function} is not a function: write it as {spelling}, and products with *.")
        if function not in FUNCTIONS and not special:
            raise unknown_name("function", function, [*FUNCTIONS, *self.functions])
        arguments = [self.expression(depth + 1)]
        while self.take(","):
            arguments.append(self.expression(depth + 1))
        if not self.take(r"\)"):
            self.fail("')'")
        if len(arguments) != wanted:
            raise InputError(f"{function} takes {wanted} argument(s), not {len(arguments)}.")
        return special(*arguments) if special else Call(function, tuple(arguments))

    def variable(self, name: str) -> Expr:
        if name not in self.known:
            raise unknown_name("name", name, self.known)
        variable = self.known[name]
        if not isinstance(variable, Variable):
            return variable()
        if variable.role is Role.PARAMETER:
            return variable
        if not self.discrete:
            primes = self.take("'+")
            return Variable(variable.role, variable.index, len(primes[1]) if primes else 0)
        lag = self.take(r"\[\s*k\s*(?:-\s*([0-9]{1,9})\s*)?\]") or self.fail("a lag such as [k] or [k-1]")
        return Variable(variable.role, variable.index, int(lag[2] or 0))
