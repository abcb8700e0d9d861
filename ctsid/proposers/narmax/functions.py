"""Functions of the lagged signals, found by the catalogue's search and then offered like a user's terms."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace as changed

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.monomials import expression, products
from ctsid.discrete.program import channel
from ctsid.discrete.request import Request
from ctsid.discrete.timeline import Timeline, thinned
from ctsid.expr.expressions import (
    ONE,
    Expr,
    Number,
    Role,
    Variable,
    evaluate,
    multiply,
    rewritten,
    substitute,
    variables,
)
from ctsid.expr.library import FunctionKind
from ctsid.model.domains import guarded
from ctsid.proposers.functions import regression
from ctsid.proposers.functions.catalogue import catalogue
from ctsid.proposers.narmax.library import LIBRARY_DEGREE
from ctsid.proposers.narmax.one_step import Predictor, best_predictor
from ctsid.proposers.narmax.penalties import naming_cost
from ctsid.work import Work

_ARGUMENTS = 4
"""So many of the lagged signals may be a function's argument or its factor."""
_MOST_ROWS = 2_000
_PASSES = 2
_DIGITS = 4


def function_terms(
    timeline: Timeline, request: Request, kinds: Collection[FunctionKind], seed: int, work: Work
) -> tuple[Term, ...]:
    """A polynomial's noise terms partly fit its own shortfall, so it is searched again under better ones."""
    found: tuple[Term, ...] = ()
    stated = {*request.also, *request.limits, *request.forbidden}
    for _ in range(_PASSES):
        predictor = best_predictor(work, timeline, replace(request, also=(*request.also, *found)), seed)
        clean = timeline.without_outputs(predictor.outliers)
        found = tuple(
            Term(output, guarded(expr))
            for output in range(request.outputs)
            for expr in _best_functions(clean, request, predictor, output, kinds, found)
            if Term(output, expr) not in stated
        )
        if not found:
            break
    return found


@np.errstate(all="ignore")
def _best_functions(
    timeline: Timeline,
    request: Request,
    predictor: Predictor,
    output: int,
    kinds: Collection[FunctionKind],
    earlier: Collection[Term],
) -> Iterator[Expr]:
    """Those of the shortest description, if a polynomial's is not shorter."""
    model, ranked = predictor.model, predictor.lags.ranked[output]
    own = [term for term in model.without_noise().terms if term.output == output]
    table = timeline.one_step(
        max(predictor.lags.longest, model.lag), thinned(timeline.streak > 0, _MOST_ROWS)
    )
    rows = np.flatnonzero(table.active)
    signals = {
        v: table.signals[rows - v.shift, channel(v, request.outputs, request.inputs)]
        for v in (*ranked, *(v for term in own for v in variables(term.expr)))
    }
    arguments = _arguments(own, ranked, signals, model)
    monomials = [m for size in range(min(request.degree or LIBRARY_DEGREE, LIBRARY_DEGREE) + 1)
                 for m in products(arguments if size > 1 else ranked, size)]  # fmt: skip
    offered = [*(Term(output, expression(m, predictor.origin)) for m in monomials), *own]
    plain = {
        term: regression.Term(
            term.expr, -math.inf if term in request.limits else naming_cost(term, len(ranked))
        )
        for term in offered
        if term not in request.forbidden and term not in earlier
    }
    moving_average = _moving_average(model, output)

    def whitened(columns: np.ndarray) -> np.ndarray:
        from scipy.signal import lfilter  # A slow import, which a polynomial need not pay.

        return lfilter([1.0], moving_average, columns, axis=0)

    search = regression.SparseRegression(
        signals, whitened(table.signals[rows, output]), whitened, len(rows), math.log(len(rows))
    )
    present = [plain[term] for term in own if term in plain]
    linear = [each for each in present if each.cost == -math.inf or isinstance(each.factor, Variable)]
    # The catalogue's costs are counted from that of a bare signal.
    least = naming_cost(Term(output, ONE), len(ranked))
    functions = catalogue({v: signals[v] for v in arguments}, kinds, lagged=True)
    subsets = search.search(
        list(plain.values()),
        [changed(each, cost=each.cost + least) for each in functions],
        [regression.Guess(tuple(terms), {}) for terms in (present, linear)],
    )
    for best in subsets[:1]:
        for term in (term for term in best.terms if term.function):
            assert term.function is not None
            yield multiply(term.factor, _valued(term.function.expr, best.values[term.function]))


def _arguments(
    own: list[Term], ranked: tuple[Variable, ...], signals: dict[Variable, np.ndarray], model: NarmaxModel
) -> list[Variable]:
    """The signals in the largest of the nonlinear terms come first, then those in the linear ones."""
    coefficients = dict(zip(model.terms, model.coefficients.tolist(), strict=True))
    sizes = {
        term: float(np.std(coefficients[term] * evaluate(term.expr, signals.__getitem__))) for term in own
    }
    order = sorted(own, key=lambda term: (isinstance(term.expr, Variable), -sizes[term]))
    used = (
        v for term in order for v in sorted(variables(term.expr), key=lambda v: (v.shift, v.index, v.role))
    )
    return list(dict.fromkeys([*used, *ranked]))[:_ARGUMENTS]


def _moving_average(model: NarmaxModel, output: int) -> np.ndarray:
    """The polynomial of the equation's own linear noise terms, or 1 if that cannot be inverted."""
    own = {Term(output, Variable(Role.NOISE, output, lag)): lag for lag in range(1, model.lag + 1)}
    noise, polynomial = model.with_terms(own), np.ones(model.lag + 1)
    polynomial[1:] = noise.coefficients * noise.invertible()
    return polynomial


def _valued(expr: Expr, values: np.ndarray) -> Expr:
    """A NARMAX model is linear in its unknowns, so the inner parameters become numbers in the term."""
    valued = substitute(expr, lambda v: Number(float(values[v.index])) if v.role is Role.PARAMETER else v)
    return rewritten(
        valued, lambda node: Number(float(f"{node.value:.{_DIGITS}g}")) if isinstance(node, Number) else node
    )
