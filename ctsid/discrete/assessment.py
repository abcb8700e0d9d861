"""Fit figures and correlation tests of a model on the rows of a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctsid.discrete.linearising import regressors
from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.recursion import advance
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial
from ctsid.numerics.correlation import LONGEST_LAG, Correlations, Family, correlation_tests
from ctsid.numerics.scores import FitFigures, fit_figures
from ctsid.selection.stability import far_outside, runs_away

_MOST_TESTED_ROWS = 200_000


def figures(trial: Trial) -> tuple[FitFigures, ...]:
    measured = np.where(trial.table.scored[:, None], trial.table.signals[:, : trial.model.outputs], np.nan)
    return fit_figures([measured], [measured - trial.residuals], trial.model.vocabulary.outputs)


def diverges(trial: Trial, timeline: Timeline) -> bool:
    """Whether a free run leaves the measured range of an output by more than three times its width."""
    outputs = trial.model.outputs
    return bool(far_outside(trial.signals[trial.table.active, :outputs], timeline.signals[:, :outputs]).any())


def free_run_on(model: NarmaxModel, inputs: np.ndarray) -> np.ndarray:
    """The outputs for inputs without gaps, from rest at the outputs' mean levels."""
    lag, outputs = model.lag, model.outputs
    signals = np.zeros((lag + len(inputs), 2 * outputs + inputs.shape[1]))
    signals[:lag, :outputs] = model.levels
    signals[:lag, outputs:-outputs], signals[lag:, outputs:-outputs] = inputs[0], inputs
    advance(model.recursion(), signals, np.arange(len(signals)) >= lag, True)
    return signals[lag:, :outputs]


def can_run_away(model: NarmaxModel, timeline: Timeline) -> bool:
    """The stability check of every model, for a difference equation."""
    outputs, inputs = np.hsplit(timeline.measured, [timeline.outputs])
    return runs_away(partial(free_run_on, model), timeline.per_record(inputs), outputs)


def residual_tests(
    trial: Trial, timeline: Timeline, fitted: Sequence[Term], family: Family, feedthrough: bool
) -> Correlations:
    """Of a one-step trial. `fitted` are the terms whose coefficients were fitted to these very errors."""
    table, vocabulary, outputs = trial.table, trial.model.vocabulary, trial.model.outputs
    if not (table.rows and np.isfinite(trial.loss)):
        return Correlations((), 1.0, 1.0)
    source, is_scored = table.source[:_MOST_TESTED_ROWS], table.scored[:_MOST_TESTED_ROWS]
    # Gaps that no tested lag can bridge are shortened: a thinned record is mostly gaps.
    tested = np.cumsum(np.minimum(np.diff(source, prepend=source[0]), LONGEST_LAG + 1))
    scored = tested[is_scored]
    cuts = tested[np.flatnonzero(np.diff(np.searchsorted(timeline.edges, source))) + 1]

    def per_record(places: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        placed = np.full((tested[-1] + 1, values.shape[1]), np.nan)
        placed[places] = values[: len(places)]
        return np.split(placed, cuts)

    slopes = []
    for output in range(outputs):
        terms = [term for term in fitted if term.output == output]
        own, done = np.empty((len(scored), len(terms))), 0
        for chunk in regressors(trial, terms, output=output):
            own[done : done + len(chunk)] = chunk[: len(own) - done, 0, :-1]
            if (done := done + len(chunk)) >= len(own):
                break
        slopes.append(per_record(scored, own))
    return correlation_tests(
        per_record(scored, trial.residuals[: len(source)][is_scored]),
        per_record(tested, table.signals[:, outputs:-outputs]),
        per_record(tested, table.signals[:, :outputs]),
        vocabulary.inputs,
        vocabulary.outputs,
        family=family,
        feedthrough=feedthrough,
        sensitivities=slopes,
    )
