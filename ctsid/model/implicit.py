"""Equations that are linear in the states' derivatives, such as M(q) w' = f, solved for those."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec import structs
from scipy.sparse.csgraph import connected_components

from ctsid.errors import InputError
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import (
    ONE,
    ZERO,
    Call,
    Expr,
    Role,
    Variable,
    add,
    evaluate,
    multiply,
    negate,
    power,
    substitute,
    variables,
    walk,
)
from ctsid.model.file_expressions import FileExpressions, at_key
from ctsid.model.model_file import ModelFile, State

_MOST_COUPLED, _MOST_NODES = 12, 20_000
_TRIALS, _SINGULAR = 8, 1e-13


def with_implied_states(model: ModelFile, others: Iterable[str]) -> ModelFile:
    """With a state for each new name that has a prime in the equations. `others` are the further names."""
    known = {*model.states, *model.parameters, *model.define, *others}
    spelt = "|".join(map(re.escape, sorted(filter(None, known), key=len, reverse=True))) or "(?!)"
    tokens = rf"(?:`((?:[^`]|``)+)`|(?:{spelt})(?!\w)|([^\W\d]\w*))\s*(['’′]?)"
    found = (
        quoted.replace("``", "`") or bare
        for text in model.equations
        for quoted, bare, prime in re.findall(tokens, text)
        if prime
    )
    return structs.replace(model, states=model.states | {n: State() for n in found if n and n not in known})


def sides_of(equation: str) -> tuple[str, str]:
    signs = [mark for mark in re.finditer(r"`[^`]*`|[<>=!]?=", equation) if mark[0] == "="]
    if len(signs) != 1:
        raise InputError(f"An equation has one equals sign, and {equation[:80]!r} has {len(signs)}.")
    return equation[: signs[0].start()], equation[signs[0].end() :]


def implied_rates(model: ModelFile, texts: FileExpressions, stated: Mapping[int, Expr]) -> dict[int, Expr]:
    """By state, in their order. An equation may use the derivative of a state whose rate is `stated`."""
    names, residuals = list(model.states), {}
    for number, text in enumerate(model.equations, 1):
        with at_key(key := f"equations[{number}]"):
            left, right = (texts.expression(key, side) for side in sides_of(text))
            residuals[key] = _with_rates(add(left, negate(right)), stated)
            _require_linear(residuals[key], names)
    unknown = sorted({v for each in residuals.values() for v in _derivatives(each)}, key=lambda v: v.index)
    with at_key("equations"):
        if len(unknown) != len(residuals):
            listed = ", ".join(f"{names[v.index]}'" for v in unknown)
            raise InputError(
                f"There are {len(residuals)} equation(s) for {len(unknown)} derivative(s): {listed}."
            )
        matrix = np.array(
            [[derivative(each, v) for v in unknown] for each in residuals.values()], dtype=object
        )
        at_rest = {v.index: ZERO for v in unknown}
        forces = np.array([negate(_with_rates(each, at_rest)) for each in residuals.values()], dtype=object)
        rates: dict[int, Expr] = {}
        for rows, columns in _coupled(matrix) if unknown else ():
            solution = _solved(matrix[np.ix_(rows, columns)], forces[rows])
            rates |= {unknown[column].index: rate for column, rate in zip(columns, solution, strict=True)}
    return dict(sorted(rates.items()))


def _derivatives(expr: Expr) -> set[Variable]:
    return {v for v in variables(expr) if v.role is Role.STATE and v.shift}


def _with_rates(expr: Expr, rates: Mapping[int, Expr]) -> Expr:
    return substitute(expr, lambda v: rates.get(v.index, v) if (v.role, v.shift) == (Role.STATE, 1) else v)


def _require_linear(residual: Expr, names: Sequence[str]) -> None:
    if not (found := sorted(_derivatives(residual), key=lambda v: (-v.shift, v.index))):
        raise InputError("It has no derivative of a state without a rate. Solve it by hand, under [define].")
    inside = {v for node in walk(residual) if isinstance(node, Call) for v in _derivatives(node)}
    for each in found:
        name = names[each.index]
        if each.shift > 1:
            raise InputError(f"Only first derivatives can be used. Make {name}' a state, with its own name.")
        if each in inside or _derivatives(derivative(residual, each)):
            raise InputError(f"It must be linear in the derivatives, and is not in {name}'.")


def _coupled(matrix: np.ndarray) -> list[tuple[list[int], list[int]]]:
    """The groups of equations, each with the derivatives that it alone holds."""
    present = np.array([[entry != ZERO for entry in row] for row in matrix])
    if _is_singular(matrix):
        raise InputError("They do not determine the derivatives: one follows from the others, or is missing.")
    count, labels = connected_components(present.T @ present, directed=False)
    groups = (np.flatnonzero(labels == label).tolist() for label in range(count))
    return [(np.flatnonzero(present[:, own].any(axis=1)).tolist(), own) for own in groups]


@np.errstate(all="ignore")
def _is_singular(matrix: np.ndarray) -> bool:
    """Whether it is so at each of some arbitrary points."""
    rng, values = np.random.default_rng(0), np.empty((_TRIALS, *matrix.shape))
    point = cache(lambda _: rng.uniform(0.5, 1.5, _TRIALS))
    for (row, column), entry in np.ndenumerate(matrix):
        values[:, row, column] = evaluate(entry, point)
    # An entry that overflows or vanishes at such points may well be sound at the true ones.
    stand_ins = rng.uniform(0.5, 1.5, values.shape) * (matrix != np.array(ZERO, dtype=object))
    values = np.where(np.isfinite(values) & (values != 0), values, stand_ins)
    for axis in (1, 2):
        values /= np.maximum(np.abs(values).max(axis=axis, keepdims=True), 1e-300)
    return bool(np.all(np.linalg.svd(values, compute_uv=False)[:, -1] < _SINGULAR))


def _solved(matrix: np.ndarray, forces: Sequence[Expr] | np.ndarray) -> list[Expr]:
    """By Cramer's rule, which needs no pivot and so holds wherever there is a solution."""
    size = len(matrix)

    def checked(expr: Expr) -> Expr:
        if size > _MOST_COUPLED or next(islice(walk(expr), _MOST_NODES, None), None):
            raise InputError(
                f"{size} of them are coupled, and their solution is too long to write out. About four with a "
                "full mass matrix is the limit."
            )
        return expr

    def expansion(entries: Iterable[Expr], rows: tuple[int, ...], columns: tuple[int, ...]) -> Expr:
        """The determinant whose first column is `entries`, and whose others are these."""
        terms = (
            multiply(negate(entry) if k % 2 else entry, minor(rows[:k] + rows[k + 1 :], columns))
            for k, entry in enumerate(entries)
            if entry != ZERO
        )
        return checked(add(*terms))

    @cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Expr:
        return expansion(matrix[list(rows), columns[0]], rows, columns[1:]) if rows else checked(ONE)

    every = tuple(range(size))
    inverse = power(minor(every, every), -1)
    numerators = (expansion(forces, every, every[:k] + every[k + 1 :]) for k in every)
    return [multiply(negate(each) if k % 2 else each, inverse) for k, each in enumerate(numerators)]
