"""Under feedback, u[k] predicts y[k] because the controller has just read y[k].

The data cannot tell that from a plant that reacts at once, which sampled plants seldom do.
"""

from msgspec.structs import replace

from ctsid.discrete.assessment import residual_tests
from ctsid.discrete.estimation import free_terms
from ctsid.discrete.model import is_instant
from ctsid.discrete.request import Request
from ctsid.discrete.timeline import Timeline
from ctsid.numerics.correlation import Correlations
from ctsid.proposers.narmax.one_step import Predictor, best_predictor
from ctsid.proposers.narmax.problem import Problem
from ctsid.selection.diagnostics import Diagnosis, patternless, shows_feedback
from ctsid.work import Work


def causal_predictor(
    timeline: Timeline, request: Request, seed: int, diagnosis: Diagnosis, work: Work
) -> tuple[Predictor, bool]:
    """And whether it has given up the inputs at lag 0."""
    predictor = best_predictor(work, timeline, request, seed)
    if request.input_lags or any(map(is_instant, [*request.limits, *request.also])):
        return predictor, False
    if not (diagnosis.feedback or shows_feedback(_tests(timeline, request, predictor))):
        return predictor, False
    request_without = replace(request, feedthrough=False)
    instant = any(map(is_instant, predictor.model.terms))
    if diagnosis.controlled and not instant:
        return predictor, True
    delayed = best_predictor(work, timeline, request_without, seed) if instant else predictor
    # Misfit can look like feedback, so lag 0 goes only if the model fits without it.
    return (delayed, True) if patternless(_tests(timeline, request_without, delayed)) else (predictor, False)


def _tests(timeline: Timeline, request: Request, predictor: Predictor) -> Correlations:
    problem = Problem(timeline.without_outputs(predictor.outliers), request, predictor, 0)
    trial = problem.one_step(predictor.model)
    terms = free_terms(trial.model, request.limits)
    return residual_tests(trial, problem.timeline, terms, "input", request.feedthrough)
