"""A result's equations as expression trees, for typesetting and for SymPy."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple

from ctsid.data.records import Dataset
from ctsid.expr.equations import Estimate
from ctsid.expr.expressions import Call, Expr, Number, Variable, add, multiply, walk
from ctsid.expr.parsing import parse
from ctsid.results.base import ModelResult, Result


class Formula(NamedTuple):
    """`lhs = known + Σ estimate × term`."""

    lhs: Variable
    known: Expr
    terms: tuple[tuple[Estimate, Expr], ...] = ()

    def rhs(self, coefficient: Callable[[Estimate], float] = lambda row: row.estimate) -> Expr:
        return add(self.known, *(multiply(Number(coefficient(row)), term) for row, term in self.terms))


# A page asks dozens of times, and looking for gaps takes a pass over every row.
@lru_cache(maxsize=1)
def data_of(result: Result) -> Dataset:
    """The experiments as the model was fitted to them."""
    return result.experiments()


def formulas(result: ModelResult) -> list[Formula]:
    """One for each of `result.equations`, then a grey box's output equations. Offsets are left out."""
    estimates = chain((equation.terms for equation in result.equations), repeat(()))
    return [
        Formula(tree.lhs, tree.known, tuple(zip(rows, tree.terms, strict=True)))
        for tree, rows in zip(result.model.trees, estimates, strict=False)
    ]


def printed_formulas(result: ModelResult) -> list[Formula]:
    """Without the limits inside a held NARMAX model's terms, which its warning states once."""
    if not getattr(result, "held_within", None):
        return formulas(result)
    vocabulary = result.model.vocabulary
    return [
        formula._replace(terms=tuple((row, parse(row.name, vocabulary)) for row, _ in formula.terms))
        for formula in formulas(result)
    ]


def switches(sides: Iterable[Expr]) -> bool:
    return any(isinstance(node, Call) and node.function == "sign" for side in sides for node in walk(side))
