"""What the NARMAX proposers share: the rows, the request, the lags, and the two ways to fit."""

from typing import NamedTuple

import numpy as np

from ctsid.discrete.assessment import diverges
from ctsid.discrete.estimation import fit
from ctsid.discrete.model import NarmaxModel
from ctsid.discrete.request import Request
from ctsid.discrete.timeline import Timeline, thinned
from ctsid.discrete.trial import Trial, attempt
from ctsid.proposers.narmax.library import HIGHEST_DEGREE, LIBRARY_DEGREE, Candidates
from ctsid.proposers.narmax.one_step import SEARCH_ROWS, Predictor
from ctsid.proposers.narmax.reselection import Reselection

_MOST_UNSCREENED_ROWS = 3_000
_STRETCHES = (5, 25, 125)


class Problem(NamedTuple):
    timeline: Timeline
    """Without the outliers."""
    request: Request
    predictor: Predictor
    seed: int
    most_rows: int = SEARCH_ROWS

    @property
    def rows(self) -> np.ndarray:
        return thinned(np.ones(len(self.timeline.streak), dtype=bool), self.most_rows)

    @property
    def signals(self) -> int:
        return max(map(len, self.predictor.lags.ranked)) or 1

    def search(self, degree: int, noise_degree: int = 0, approximate: bool = False) -> Reselection:
        highest = self.request.degree or HIGHEST_DEGREE
        lags, origin = self.predictor.lags, self.predictor.origin
        candidates = Candidates(self.request, lags, origin, min(degree, highest), min(noise_degree, highest))
        screened = bool(np.count_nonzero(self.rows) > _MOST_UNSCREENED_ROWS)
        return Reselection(candidates, self.request.limits, self.seed, approximate, screened)

    def degrees(self) -> list[int]:
        highest = self.request.degree or HIGHEST_DEGREE
        return sorted({*range(1, min(LIBRARY_DEGREE, highest) + 1), highest})

    def one_step(self, model: NarmaxModel) -> Trial:
        return fit(model, self.timeline.one_step(self._lag(model), self.rows), self.request.limits)

    def free_run(self, model: NarmaxModel) -> Trial:
        """A model that diverges is first fitted to short stretches, over which it cannot stray far."""
        lag, limits, model, rows = self._lag(model), self.request.limits, model.without_noise(), self.rows
        table = self.timeline.free_run(lag, rows)
        for horizon in _STRETCHES:
            if not diverges(attempt(model, table), self.timeline):
                break
            stretches = rows & (np.arange(len(rows)) % (lag + horizon) >= lag)
            model = fit(model, self.timeline.free_run(lag, stretches), limits).model
        return fit(model, table, limits)

    def _lag(self, model: NarmaxModel) -> int:
        return max(self.predictor.lags.longest, model.lag)
