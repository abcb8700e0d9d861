"""A result's equations as expression trees, for typesetting and for SymPy."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ctsid.data.records import Dataset
from ctsid.data.survey import split_at_gaps
from ctsid.errors import InputError
from ctsid.expr.equations import Estimate
from ctsid.expr.expressions import ZERO, Call, Expr, Number, Role, Variable, add, multiply, walk
from ctsid.expr.parsing import parse
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.results.base import ModelResult, Result
from ctsid.results.ode import OdeResult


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
    if result.data is None:
        raise InputError("This result has no data attached. Get it from ctsid.load or from a job.")
    return split_at_gaps(result.data) if isinstance(result, OdeResult) else result.data


def vocabulary_of(result: ModelResult) -> Vocabulary:
    if isinstance(result, OdeResult):
        return replace(result.model.template.vocabulary, outputs=data_of(result).output_names)
    return result.model.vocabulary


def formulas(result: ModelResult) -> list[Formula]:
    """One for each of `result.equations`, then a grey box's output equations. Offsets are left out."""
    if isinstance(result, OdeResult):
        return _state_formulas(result) + _output_formulas(result)
    return [
        Formula(Variable(Role.OUTPUT, output), ZERO, tuple(zip(equation.terms, terms, strict=True)))
        for output, equation in enumerate(result.equations)
        for terms in [[term.expr for term in result.model.terms if term.output == output]]
    ]


def printed_formulas(result: ModelResult) -> list[Formula]:
    """Without the limits inside a held NARMAX model's terms, which its warning states once."""
    if not getattr(result, "held_within", None):
        return formulas(result)
    vocabulary = vocabulary_of(result)
    return [
        formula._replace(terms=tuple((row, parse(row.name, vocabulary)) for row, _ in formula.terms))
        for formula in formulas(result)
    ]


def limits(result: ModelResult) -> list[tuple[Expr, Expr]]:
    """The limits on states, each as (smaller, larger)."""
    return [
        (smaller, larger)
        for limit in (result.model.template.system.limits if isinstance(result, OdeResult) else ())
        for state in [Variable(Role.STATE, limit.state)]
        for smaller, larger in ((limit.low, state), (state, limit.high))
        if smaller is not None and larger is not None
    ]


def switches(sides: Iterable[Expr]) -> bool:
    return any(isinstance(node, Call) and node.function == "sign" for side in sides for node in walk(side))


def _state_formulas(result: OdeResult) -> list[Formula]:
    template = result.model.template
    found = []
    for index, (side, equation) in enumerate(zip(template.sides, result.equations, strict=True)):
        by_name = {to_text(term, template.vocabulary): term for _, term in side.terms}
        lhs = Variable(Role.OUTPUT if template.order else Role.STATE, index, template.order or 1)
        found.append(Formula(lhs, side.known, tuple((row, by_name[row.name]) for row in equation.terms)))
    return found


def _output_formulas(result: OdeResult) -> list[Formula]:
    """An output that is just the state of the same name needs none."""
    template = result.model.template
    offsets = np.flatnonzero(template.of_kind("offset")).tolist()
    measurements = () if template.order else template.system.with_values(dict.fromkeys(offsets, 0.0)).outputs
    named = template.vocabulary.by_name()
    return [
        Formula(Variable(Role.OUTPUT, index), expr)
        for index, (name, expr) in enumerate(zip(data_of(result).output_names, measurements, strict=False))
        if expr != named.get(name)
    ]
