"""A NARMAX model, fitted to some rows, as model selection sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctsid.discrete.assessment import can_run_away, residual_tests
from ctsid.discrete.holding import Hold
from ctsid.discrete.model import NarmaxModel, is_linear, is_noise
from ctsid.discrete.recursion import look_ahead
from ctsid.discrete.timeline import Table, Timeline, thinned
from ctsid.discrete.trial import Trial, attempt
from ctsid.expr.expressions import Role, variables
from ctsid.numerics.colour import forecast_errors, partial_correlations
from ctsid.proposers.narmax.one_step import concise
from ctsid.proposers.narmax.penalties import structure_cost
from ctsid.selection.criterion import Complexity, Score
from ctsid.selection.diagnostics import patternless
from ctsid.selection.tuning import TUNING

_UNLIMITED = Hold({})
_MOST_ROWS = 30_000
_STARTS_PER_HORIZON, _LEAST_STARTS = 4, 1000
"""Predictions far ahead from neighbouring rows have much the same errors, so a few of them serve."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Those on which candidates are compared: the ones that the longest lag of any can predict."""

    timeline: Timeline
    lag: int
    horizon: int

    @cached_property
    def one_step(self) -> Table:
        return self.timeline.one_step(self.lag, thinned(self.timeline.streak > 0, _MOST_ROWS))

    @cached_property
    def free_run(self) -> Table:
        chosen = thinned(np.ones(len(self.timeline.streak), dtype=bool), _MOST_ROWS)
        return self.timeline.free_run(self.lag, chosen)

    @cached_property
    def spreads(self) -> np.ndarray:
        return np.nanstd(self.timeline.measured[:, : self.timeline.outputs], axis=0)

    @cached_property
    def _predictable(self) -> np.ndarray:
        """A running count of the places in `one_step` whose rows both tables predict."""
        table, running = self.one_step, self.free_run.source[self.free_run.scored]
        return np.r_[0, np.cumsum(table.active & np.isin(table.source, running))]

    def targets(self, horizon: int) -> np.ndarray:
        """Places in `one_step` whose rows, and that many before them, both tables predict."""
        counts = self._predictable
        ends = np.flatnonzero(counts[horizon:] - counts[: len(counts) - horizon] == horizon) + horizon - 1
        return ends[:: max(min(horizon // _STARTS_PER_HORIZON, len(ends) // _LEAST_STARTS), 1)]

    def among(self, chosen: np.ndarray, horizon: int) -> np.ndarray:
        """Which of the `targets` are among these rows of the timeline."""
        return chosen[self.one_step.source[self.targets(horizon)]]


@dataclass(frozen=True, eq=False)
class NarmaxCandidate:
    bare: NarmaxModel
    """Without the limits of its `hold`."""
    in_free_run: bool
    """Whether it was fitted so, rather than one step ahead."""
    rows: Rows
    signals: int
    """Its terms were picked from the products of so many. At 0 it has all lags up to an order."""
    hold: Hold = _UNLIMITED
    trained: "NarmaxCandidate | None" = None
    """Itself on the rows that it was fitted to, if it now runs beyond them. They set its colour and scale."""

    @property
    def picked(self) -> bool:
        return bool(self.signals)

    @cached_property
    def cost(self) -> float:
        return structure_cost(self.bare, self.signals) if self.picked else TUNING.margin

    @cached_property
    def model(self) -> NarmaxModel:
        return self.hold.applied(self.bare)

    @property
    def form(self) -> str:
        return "linear" if all(map(is_linear, self.bare.without_noise().terms)) else "polynomial"

    @property
    def structure(self) -> str:
        noise = sum(map(is_noise, self.bare.terms))
        process = len(self.bare.terms) - noise
        parts = [
            f"{process} term{'s' * (process != 1)} to lag {self.bare.lag}",
            *[f"{noise} noise term{'s' * (noise > 1)}"] * bool(noise),
        ]
        parts += ["no input"] * (not self.uses_inputs and bool(self.bare.vocabulary.inputs))
        return "; ".join(
            [*parts, *["fitted in free run"] * self.in_free_run, *["held"] * bool(self.hold.ranges)]
        )

    @property
    def uses_inputs(self) -> bool:
        return any(
            v.role is Role.INPUT for term in self.bare.without_noise().terms for v in variables(term.expr)
        )

    @property
    def horizon(self) -> int:
        return self.rows.horizon

    @cached_property
    def score(self) -> Score:
        return self._score(1)

    @cached_property
    def distant_score(self) -> Score:
        return self._score(self.horizon)

    def held_out_score(self, whole: Rows, held_out: np.ndarray, horizon: int) -> Score:
        """As it runs on through the `whole` records. It was not fitted to the `held_out` rows."""
        errors = replace(self, rows=whole, trained=self).prediction_errors(horizon)
        return Score.of(errors[whole.among(held_out, horizon)], self.score.complexity)

    @cached_property
    def explains(self) -> bool:
        trial = self._simulated if self.in_free_run else self._predicted
        tests = residual_tests(
            trial, self.rows.timeline, [] if self.in_free_run else trial.model.terms, "input", False
        )
        return trial.exact() or (concise(self.bare) and patternless(tests))

    def _score(self, horizon: int) -> Score:
        lags = sum(map(len, self._colours))
        rank = (self.form != "linear") + bool(self.hold.ranges) + self.hold.linear_terms
        complexity = Complexity(len(self.bare.terms) + lags, self.cost + lags * TUNING.margin, rank)
        return Score.of(self.prediction_errors(horizon), complexity)

    @cached_property
    def free_run_error(self) -> float:
        return float(np.mean(np.sqrt(self._simulated.mse) / self.rows.spreads))

    @cached_property
    def runs_away(self) -> bool:
        return can_run_away(self.model.without_noise(), self.rows.timeline)

    @np.errstate(all="ignore")
    def prediction_errors(self, horizon: int) -> np.ndarray:
        """(rows, outputs) over the outputs' deviations, from the measurements that many rows before."""
        rows, outputs = self.rows, self.bare.outputs
        table, targets = rows.one_step, rows.targets(horizon)
        if self.in_free_run:
            pairs = zip(self._free_run_errors.T, self._colours, strict=True)
            ahead = np.column_stack([forecast_errors(column, own, horizon) for column, own in pairs])
            errors = ahead[np.searchsorted(rows.free_run.source, table.source[targets])]
        elif not np.isfinite(self._predicted.loss):
            errors = np.full((len(targets), outputs), np.inf)
        elif horizon == 1:
            errors = self._predicted.residuals[targets]
        else:
            signals, starts = self._predicted.signals, targets - horizon + 1
            errors = signals[targets, :outputs] - look_ahead(
                self.model.recursion(), signals, starts, rows.lag, horizon
            )
        # Below the rounding of the outputs, no error is smaller than another.
        floor = np.sqrt(self._predicted.rounding)
        sizes = np.maximum(np.nan_to_num(np.abs(errors), nan=np.inf), floor)
        return np.copysign(sizes, errors) / (self.trained or self).rows.spreads

    @cached_property
    def _predicted(self) -> Trial:
        return attempt(self.model, self.rows.one_step)

    @cached_property
    def _simulated(self) -> Trial:
        return attempt(self.model.without_noise(), self.rows.free_run)

    @property
    def _free_run_errors(self) -> np.ndarray:
        return np.where(self.rows.free_run.scored[:, None], self._simulated.residuals, np.nan)

    @cached_property
    def _colours(self) -> list[np.ndarray]:
        """A fit in free run has no noise terms yet, so it is given the colour that its errors have."""
        if self.trained:
            return self.trained._colours
        lags = TUNING.lags * (self.in_free_run and bool(np.isfinite(self._simulated.loss)))
        return [
            partial_correlations(np.clip(column, -1e100, 1e100), lags) for column in self._free_run_errors.T
        ]
