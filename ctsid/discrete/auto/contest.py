"""Fitting models without the held-out rows, and judging their free runs on those rows."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.discrete.assessment import diverges, figures
from ctsid.discrete.auto.candidates import HIGHEST_DEGREE, LIBRARY_DEGREE, Candidates
from ctsid.discrete.auto.one_step import SEARCH_ROWS, Predictor
from ctsid.discrete.auto.reselection import Reselection
from ctsid.discrete.estimation import fit
from ctsid.discrete.model import NarmaxModel
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.request import Request
from ctsid.discrete.timeline import Table, Timeline, thinned
from ctsid.discrete.trial import Trial, attempt
from ctsid.numerics.scores import FitFigures
from ctsid.work import keyed_rng

_MOST_UNSCREENED_ROWS = 3_000
_NOISY_RUNS = 39
_WORST_ERROR = 100.0
_PER_TERM = 1.01
_PER_HIGH_DEGREE = 1.25
"""Factors on the held-out error. Held-out rows rarely show how badly high powers extrapolate."""


class Contender(Struct, frozen=True, eq=False):
    """A model, and its free run on the held-out rows when it was fitted without them."""

    model: NarmaxModel
    free_run: bool
    """Whether it was fitted in free run, rather than one step ahead."""
    held_out: tuple[FitFigures, ...]
    error: float
    """The geometric mean over the outputs of held-out MSE / variance. Infinite if it diverged."""

    def handicapped_error(self) -> float:
        terms = self.model.without_noise().terms
        degree = max((len(monomial_of(term.expr) or ()) for term in terms), default=0)
        high = _PER_HIGH_DEGREE if degree > LIBRARY_DEGREE else 1.0
        return self.error * high * _PER_TERM ** (len(terms) / self.model.outputs)


class Contest(NamedTuple):
    timeline: Timeline
    request: Request
    predictor: Predictor
    seed: int
    fitting: np.ndarray
    held_out: Table
    variances: np.ndarray
    quarters: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, timeline: Timeline, request: Request, predictor: Predictor, seed: int) -> "Contest":
        """The last quarter of each record's predictable rows is held out."""
        timeline = timeline.without_outputs(predictor.outliers)
        usable = timeline.streak > predictor.lags.longest
        counts = [np.cumsum(record) for record in np.split(usable, timeline.edges[1:])]
        passed = np.concatenate([sum(4 * count > n * count[-1] for n in (1, 2, 3)) for count in counts])
        quarters = tuple(passed == n for n in range(4))
        late = quarters[-1]
        fitting, held_out = thinned(~late, SEARCH_ROWS), thinned(late, 5 * SEARCH_ROWS)
        table = timeline.free_run(predictor.lags.longest, held_out)
        variances = np.nanvar(timeline.signals[:, : timeline.outputs], axis=0)
        return cls(timeline, request, predictor, seed, fitting, table, variances, quarters)

    def search(self, degree: int, noise_degree: int = 0, approximate: bool = False) -> Reselection:
        highest = self.request.degree or HIGHEST_DEGREE
        lags, origin = self.predictor.lags, self.predictor.origin
        candidates = Candidates(self.request, lags, origin, min(degree, highest), min(noise_degree, highest))
        screened = bool(np.count_nonzero(self.fitting) > _MOST_UNSCREENED_ROWS)
        return Reselection(candidates, self.request.limits, self.seed, approximate, screened)

    def degrees(self) -> list[int]:
        highest = self.request.degree or HIGHEST_DEGREE
        return sorted({*range(1, min(LIBRARY_DEGREE, highest) + 1), highest})

    def judged(self, model: NarmaxModel, free_run: bool) -> Contender:
        trial = self.held_out_run(model)
        error = np.inf if diverges(trial, self.timeline) else self._relative(trial)
        return Contender(model, free_run, figures(trial), error)

    def held_out_run(self, model: NarmaxModel) -> Trial:
        table = self.held_out
        if model.lag > table.lag:
            rows = np.zeros(len(self.fitting), dtype=bool)
            rows[table.source[table.active]] = True
            table = self.timeline.free_run(model.lag, rows)
        return attempt(model, table)

    def rows_inside(self, quarter: int) -> np.ndarray:
        return thinned(self.quarters[quarter], SEARCH_ROWS)

    def rows_outside(self, quarter: int) -> np.ndarray:
        return thinned(~self.quarters[quarter], SEARCH_ROWS)

    def capped_loss(self, trial: Trial) -> float:
        """The mean of ln(MSE / variance) over the outputs, finite even if the run diverged."""
        return float(np.mean(np.log(np.minimum(trial.mse / self.variances, _WORST_ERROR))))

    def error_by_chance(self, truth: Trial) -> float:
        """The worst held-out error of a one-step model on records that it made itself, with its own noise."""
        model, table, rng = truth.model, self.held_out, keyed_rng(self.seed, "noisy runs")
        errors = []
        for _ in range(_NOISY_RUNS):
            signals = table.signals.copy()
            signals[table.active, -model.outputs :] = rng.normal(
                0, np.sqrt(truth.mse), (table.active.sum(), model.outputs)
            )
            made = model.completed(replace(table, signals=signals))
            made[:, -model.outputs :] = 0.0
            errors.append(self._relative(attempt(model, replace(table, signals=made))))
        return max(errors)

    def _relative(self, trial: Trial) -> float:
        return float(np.exp(np.mean(np.log(trial.mse / self.variances))))

    def one_step(self, model: NarmaxModel, rows: np.ndarray) -> Trial:
        return fit(model, self.timeline.one_step(self._lag(model), rows), self.request.limits)

    def _lag(self, model: NarmaxModel) -> int:
        return max(self.predictor.lags.longest, model.lag)

    def free_run(self, model: NarmaxModel, rows: np.ndarray) -> Trial:
        """A model that diverges is first fitted to short stretches, over which it cannot stray far."""
        lag, limits, model = self._lag(model), self.request.limits, model.without_noise()
        table = self.timeline.free_run(lag, rows)
        for horizon in (5, 25, 125):
            if not diverges(attempt(model, table), self.timeline):
                break
            stretches = rows & (np.arange(len(rows)) % (lag + horizon) >= lag)
            model = fit(model, self.timeline.free_run(lag, stretches), limits).model
        return fit(model, table, limits)
