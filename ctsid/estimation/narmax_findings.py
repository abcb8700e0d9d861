"""What a NARMAX search found, and what the user must be told about it."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from ctsid.analysis.narmax_model import FittedNarmax
from ctsid.discrete.assessment import diverges, figures
from ctsid.discrete.holding import Hold
from ctsid.discrete.model import is_instant, term_name
from ctsid.discrete.monomials import Origin
from ctsid.discrete.outliers import find_outliers
from ctsid.discrete.staged.selection import StageReport
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial
from ctsid.estimation.conclusion import Selected
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.scores import FitFigures
from ctsid.results.verdicts import Finding
from ctsid.selection.diagnostics import patternless, shows_feedback
from ctsid.selection.tuning import TUNING


class Findings(NamedTuple):
    one_step: Trial
    """The whole model on the training rows."""
    selected: Selected
    free_run: Trial | None = None
    """Its part without noise terms, if that was fitted in free run."""
    test: Trial | None = None
    held_out: tuple[FitFigures, ...] = ()
    unseen_errors: np.ndarray | float = 0.0
    """Each output's mean squared error on the held-out rows, in a free run that was not fitted to them."""
    searches: tuple[StageReport, ...] = ()
    origin: Origin = ()
    outliers: int = 0
    lag_0_withdrawn: bool = False
    """Whether feedback made the search give up the inputs at lag 0."""
    hold: Hold = Hold({})
    by_default: bool = False
    """Whether the default search found it."""


def warnings_about(
    findings: Findings, model: FittedNarmax, timeline: Timeline, simulated: Trial, correlations: Correlations
) -> Iterator[Finding]:
    if findings.outliers:
        yield Finding(
            "outliers",
            f"{findings.outliers:,} output sample(s) were taken for outliers, and treated as gaps.",
        )
    elif not findings.by_default and (count := len(find_outliers(findings.one_step, timeline))):
        yield Finding(
            "outliers",
            f"{count:,} output sample(s) look like outliers. Only the default search leaves such out.",
        )
    if ranges := findings.hold.ranges:
        ends = ", ".join(f"{name} from {low:.15g} to {high:.15g}" for name, (low, high) in ranges.items())
        yield Finding(
            "held",
            "This model would diverge beyond its data, so each signal is held within a range before it "
            f"enters the {'terms' if findings.hold.linear_terms else 'nonlinear terms'}: {ends}. "
            "The model says nothing about larger signals.",
        )
    yield from _free_run_warnings(findings, timeline, simulated)
    if findings.test and not np.isfinite(findings.test.loss):
        yield Finding(
            "noise_unstable",
            "On the test rows the residuals grow without bound: the noise terms are unstable there.",
        )
    if not patternless(correlations):
        cause = "The residuals fail the correlation tests, so the model is an approximation"
        yield Finding(
            "correlated",
            f"{cause}." if findings.free_run else f"{cause}, and its intervals may be too narrow.",
        )
    feedback = findings.lag_0_withdrawn or shows_feedback(correlations)
    if feedback and (effects := " ".join(_effects_of_feedback(findings, model))):
        yield Finding("feedback", f"The inputs respond to the noise, as under feedback. {effects}")
    if hidden := list(compress(model.terms, np.isnan(np.diag(model.covariance)))):
        names = ", ".join(term_name(term, model.vocabulary) for term in hidden)
        yield Finding(
            "undetermined",
            f"The data cannot tell these terms apart, so their intervals are withheld: {names}.",
        )
    for report in findings.searches:
        if report.gap:
            yield Finding(
                "unconverged",
                f"The exact search for the {report.stage} terms of {report.output} ended at its budget. "
                f"A fitness up to {report.gap:.2%} lower may exist; raise the budget to settle it.",
            )


def _free_run_warnings(findings: Findings, timeline: Timeline, simulated: Trial) -> Iterator[Finding]:
    if diverges(simulated, timeline):
        yield Finding(
            "poor_run", "This model diverges in free run on its own data. Use it only a few steps ahead."
        )
        return
    for ahead, free in zip(figures(findings.one_step), figures(simulated), strict=True):
        if ahead.r2 is None or free.r2 is None or free.r2 >= 1 - TUNING.poor_run:
            continue
        if ahead.r2 < 1 - TUNING.poor_run:
            yield Finding(
                "poor_run",
                f"The model explains little of {free.output}, even one step ahead (R² {ahead.r2:.2f}).",
            )
        else:
            yield Finding(
                "poor_run",
                f"The free run explains little of {free.output} (R² {free.r2:.2f}): the system may be "
                "chaotic, or driven by noise or by a missing input. Use the model only a few steps ahead.",
            )


def _effects_of_feedback(findings: Findings, model: FittedNarmax) -> Iterator[str]:
    if findings.free_run:
        yield "That can bias a fit in free run."
    if findings.lag_0_withdrawn:
        yield "The plant was taken not to react within a sample. If it can, start the input lags at 0."
    if names := ", ".join(term_name(term, model.vocabulary) for term in model.terms if is_instant(term)):
        yield f"These terms may describe the controller and not the plant: {names}."
        yield "If the plant cannot react within a sample, start the input lags at 1."
