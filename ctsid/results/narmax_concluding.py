"""From a fitted NARMAX model to its result: intervals, validation and warnings."""

import numpy as np

from ctsid.analysis.narmax_model import FittedNarmax
from ctsid.discrete.assessment import figures, residual_tests
from ctsid.discrete.estimation import Limits, free_terms
from ctsid.discrete.model import Term, is_noise
from ctsid.discrete.monomials import Origin, expression, monomial_of
from ctsid.discrete.request import Request
from ctsid.discrete.staged.selection import fitness
from ctsid.discrete.subsets.problem import Criterion
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import attempt
from ctsid.discrete.uncertainty import covariance
from ctsid.errors import InputError
from ctsid.expr.expressions import Number, Sum, Variable, display_order, walk
from ctsid.numerics.correlation import Family
from ctsid.results.narmax import NarmaxResult
from ctsid.results.narmax_findings import Findings, warnings_about


def conclude(
    findings: Findings, timeline: Timeline, request: Request, criterion: Criterion, family: Family
) -> NarmaxResult:
    trial, limits = findings.one_step, request.limits
    if not np.isfinite(trial.loss):
        raise InputError(
            "The fixed or bounded noise terms make the residuals grow without bound. Relax them."
        )
    free = free_terms(trial.model, limits)
    by_one_step = [term for term in free if findings.free_run is None or is_noise(term)]
    model = _fitted_model(findings, by_one_step, limits)
    simulated = findings.free_run or attempt(model, timeline.free_run(model.lag))
    feedthrough = request.feedthrough and not findings.lag_0_withdrawn
    correlations = residual_tests(trial, timeline, by_one_step, family, feedthrough)
    ranges, delivered = findings.hold.ranges, findings.hold.applied(model)
    if ranges:
        simulated = attempt(delivered.without_noise(), simulated.table)
    return NarmaxResult(
        equations=model.equations(trial.table.rows, limits),
        model=delivered,
        criterion=criterion,
        fitness=float(np.mean(fitness(trial, criterion, limits))),
        train_mse=float(np.mean(trial.mse)),
        one_step=figures(trial),
        free_run=figures(simulated),
        held_out=findings.held_out,
        test=() if findings.test is None else figures(findings.test),
        correlations=correlations,
        test_correlations=findings.test and residual_tests(findings.test, timeline, [], family, feedthrough),
        searches=findings.searches,
        operating_point=_operating_point(model, findings.origin),
        held_within=ranges,
        outliers=findings.outliers,
        warnings=tuple(warnings_about(findings, model, timeline, simulated, correlations)),
    )


def _fitted_model(findings: Findings, by_one_step: list[Term], limits: Limits) -> FittedNarmax:
    trial, free_run = findings.one_step, findings.free_run
    order = sorted(trial.model.terms, key=lambda term: (term.output, is_noise(term), _reading_order(term)))
    model = trial.model.with_terms(order)
    spread = np.zeros((len(order),) * 2)
    for fitted, terms in [
        (trial, by_one_step),
        *([(free_run, free_terms(free_run.model, limits))] if free_run else []),
    ]:
        places = [order.index(term) for term in terms]
        spread[np.ix_(places, places)] = covariance(fitted, terms)
    return FittedNarmax(
        *(model.vocabulary, model.terms, model.coefficients, model.levels, model.dt),
        covariance=spread,
        noise=np.sqrt(trial.mse),
        output_noise=None if free_run is None else np.sqrt(free_run.mse),
    )


def _reading_order(term: Term) -> tuple[object, ...]:
    """A product of deviations stands where the product of the raw signals would."""
    monomial = monomial_of(term.expr)
    return display_order(term.expr if monomial is None else expression(monomial, ()))


def _operating_point(model: FittedNarmax, origin: Origin) -> dict[str, float]:
    """The channels that the model's terms measure from a level other than zero."""
    shifted = {
        (node.terms[0].role, node.terms[0].index, -node.terms[1].value)
        for term in model.terms
        for node in walk(term.expr)
        if isinstance(node, Sum) and isinstance(node.terms[0], Variable) and isinstance(node.terms[1], Number)
    }
    return {
        model.vocabulary.names(role)[index]: level
        for role, index, level in origin
        if (role, index, level) in shifted
    }
