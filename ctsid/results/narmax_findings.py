"""What a NARMAX search found, and what the user must be told about it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctsid.analysis.narmax_model import FittedNarmax
from ctsid.discrete.assessment import CLEAR_FEEDBACK, diverges, diverges_on_wider_inputs, figures
from ctsid.discrete.holding import Hold
from ctsid.discrete.model import Term, is_instant, term_name
from ctsid.discrete.monomials import Origin
from ctsid.discrete.outliers import find_outliers
from ctsid.discrete.staged.selection import StageReport
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.probes import WIDER_SWING
from ctsid.numerics.scores import FitFigures

_POOR_R2 = 0.5


class Findings(NamedTuple):
    one_step: Trial
    """The whole model on the training rows."""
    free_run: Trial | None = None
    """Its part without noise terms, if that was fitted in free run."""
    test: Trial | None = None
    held_out: tuple[FitFigures, ...] = ()
    searches: tuple[StageReport, ...] = ()
    origin: Origin = ()
    outliers: int = 0
    unstable: tuple[Term, ...] = ()
    """The terms of a model that was set aside only because it diverges."""
    lag_0_withdrawn: bool = False
    """Whether feedback made the search give up the inputs at lag 0."""
    hold: Hold = Hold({})


def warnings_about(
    findings: Findings,
    model: FittedNarmax,
    timeline: Timeline,
    simulated: Trial,
    correlations: Correlations,
) -> Iterator[str]:
    if findings.outliers:
        yield f"{findings.outliers:,} output sample(s) were taken for outliers, and treated as gaps."
    elif not findings.held_out and (count := len(find_outliers(findings.one_step, timeline))):
        yield f"{count:,} output sample(s) look like outliers. Only the default search leaves such out."
    if ranges := findings.hold.ranges:
        ends = ", ".join(f"{name} from {low:.15g} to {high:.15g}" for name, (low, high) in ranges.items())
        yield (
            "This model would diverge beyond its data, so each signal is held within a range before it "
            f"enters the {'terms' if findings.hold.linear_terms else 'nonlinear terms'}: {ends}. "
            "The model says nothing about larger signals."
        )
    yield from _free_run_warnings(findings, timeline, simulated, correlations.passed)
    if findings.test and not np.isfinite(findings.test.loss):
        yield "On the test rows the residuals grow without bound: the noise terms are unstable there."
    if not correlations.passed:
        cause = "The residuals fail the correlation tests, so the model is an approximation"
        yield f"{cause}." if findings.free_run else f"{cause}, and its intervals may be too narrow."
    feedback = findings.lag_0_withdrawn or (
        correlations.passed and correlations.feedback_p_value < CLEAR_FEEDBACK
    )
    if feedback and (effects := " ".join(_effects_of_feedback(findings, model))):
        yield f"The inputs respond to the noise, as under feedback. {effects}"
    hidden = [
        term
        for term, variance in zip(model.terms, np.diag(model.covariance), strict=True)
        if np.isnan(variance)
    ]
    if hidden:
        names = ", ".join(term_name(term, model.vocabulary) for term in hidden)
        yield f"The data cannot tell these terms apart, so their intervals are withheld: {names}."
    for report in findings.searches:
        if report.gap:
            yield (
                f"The exact search for the {report.stage} terms of {report.output} ended at its budget. "
                f"A fitness up to {report.gap:.2%} lower may exist; raise the budget to settle it."
            )


def _free_run_warnings(
    findings: Findings, timeline: Timeline, simulated: Trial, passed: bool
) -> Iterator[str]:
    vocabulary = simulated.model.vocabulary
    if findings.unstable:
        lists = [
            f"{name}: " * (len(vocabulary.outputs) > 1)
            + ", ".join(term_name(term, vocabulary) for term in findings.unstable if term.output == output)
            for output, name in enumerate(vocabulary.outputs)
        ]
        yield (
            "The system may be unstable: the model that explains it one step ahead diverges in free run, so "
            f"this one only stands in for it. To fit that model, name its terms: {'; '.join(lists)}."
        )
    if diverges(simulated, timeline):
        yield "This model diverges in free run on its own data. Use it only a few steps ahead."
        return
    if not (passed or findings.held_out) and diverges_on_wider_inputs(simulated.model, timeline):
        yield (
            f"This model diverges on inputs that swing {WIDER_SWING:.0%} wider than the record's, and may on "
            "new data near its extremes. A lower degree is safer."
        )
    for ahead, free in zip(figures(findings.one_step), figures(simulated), strict=True):
        if ahead.r2 is None or free.r2 is None or free.r2 >= _POOR_R2:
            continue
        if ahead.r2 < _POOR_R2:
            yield f"The model explains little of {free.output}, even one step ahead (R² {ahead.r2:.2f})."
        else:
            yield (
                f"The free run explains little of {free.output} (R² {free.r2:.2f}): the system may be "
                "chaotic, or driven by noise or by a missing input. Use the model only a few steps ahead."
            )


def _effects_of_feedback(findings: Findings, model: FittedNarmax) -> Iterator[str]:
    if findings.free_run:
        yield "That can bias a fit in free run."
    if findings.lag_0_withdrawn:
        yield "The plant was taken not to react within a sample. If it can, start the input lags at 0."
    if names := ", ".join(term_name(term, model.vocabulary) for term in model.terms if is_instant(term)):
        yield f"These terms may describe the controller and not the plant: {names}."
        yield "If the plant cannot react within a sample, start the input lags at 1."
