"""A result's equations as expression trees, for typesetting and for SymPy."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple

from ctsid.analysis.ode_model import OdeModel
from ctsid.data.records import Dataset
from ctsid.expr.equations import Estimate
from ctsid.expr.expressions import Call, Expr, Number, Role, Variable, add, multiply, walk
from ctsid.expr.parsing import parse
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.written import Assignment, Reader, Written
from ctsid.results.base import ModelResult, Result


class Formula(NamedTuple):
    """`lhs = known + Σ estimate × term`."""

    lhs: Expr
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


class Printed(NamedTuple):
    """A model as it is shown: a model file's in its author's terms."""

    vocabulary: Vocabulary
    formulas: list[Formula]
    events: list[tuple[Expr, list[Formula]]]
    """Each one's condition, and the states' new values."""


def printed(result: ModelResult) -> Printed:
    """A held NARMAX model's terms go without their limits, which its warning states once."""
    model, own = result.model, formulas(result)
    if isinstance(model, OdeModel) and model.family.written:
        return _as_written(model.family.written, model.vocabulary, own)
    if getattr(result, "held_within", None):
        own = [
            f._replace(terms=tuple((row, parse(row.name, model.vocabulary)) for row, _ in f.terms))
            for f in own
        ]
    return Printed(model.vocabulary, own, [])


def _as_written(written: Written, vocabulary: Vocabulary, expanded: list[Formula]) -> Printed:
    read = Reader(written, vocabulary)

    def assigned(assignments: Iterable[Assignment]) -> list[Formula]:
        return [Formula(read.named(name), read(text)) for name, text in assignments]

    rates = [
        Formula(read(left), read(right or "0"), formula.terms)
        for (left, right), formula in zip(written.equations, expanded, strict=False)
    ]
    outputs = [
        Formula(Variable(Role.OUTPUT, vocabulary.outputs.index(name)), read(text))
        for name, text in written.outputs
    ]
    definitions = assigned(written.definitions)
    events = [(read(condition), assigned(jumps)) for condition, jumps in written.events]
    return Printed(read.vocabulary, [*rates, *outputs, *definitions], events)


def functions_in(sides: Iterable[Expr]) -> set[str]:
    return {node.function for side in sides for node in walk(side) if isinstance(node, Call)}
