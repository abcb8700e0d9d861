"""The default search's first stage: the structure that best predicts one step ahead."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.discrete.estimation import UNBOUNDED, fit
from ctsid.discrete.model import NarmaxModel
from ctsid.discrete.monomials import Origin
from ctsid.discrete.outliers import find_outliers, free_run_outliers
from ctsid.discrete.request import Request
from ctsid.discrete.timeline import Table, Timeline, thinned
from ctsid.discrete.trial import Trial, attempt
from ctsid.proposers.narmax.lags import Lags, choose_lags, origin_of
from ctsid.proposers.narmax.library import HIGHEST_DEGREE, Candidates
from ctsid.proposers.narmax.reselection import Reselection
from ctsid.work import Work

SEARCH_ROWS = 10_000
SECOND_LOOK_ROWS = 100_000
"""Structures are searched on the first number of rows at most. A concise finalist is revised on the second,
where weaker terms show. The final fit takes all rows."""
_CONCISE_PROCESS_TERMS = 17
_CONCISE_TERMS = 26
_PASSES = 3
_FAR_FROM_ZERO = 1e3
_HARMLESS_SHARE = 0.2
"""Outliers that make up less than this share of the squared error did not mislead the search."""


class Predictor(Struct, frozen=True, eq=False):
    model: NarmaxModel
    lags: Lags
    origin: Origin
    outliers: np.ndarray
    """Rows of the timeline."""


class _Setup(NamedTuple):
    request: Request
    lags: Lags
    table: Table
    seed: int


def search_rows(timeline: Timeline) -> np.ndarray:
    return thinned(timeline.streak > 0, SEARCH_ROWS)


def concise(model: NarmaxModel) -> bool:
    """A model that needs more terms than this is a series expansion of the system, not its equation."""
    return all(
        np.bincount([term.output for term in part.terms]).max(initial=0) <= most
        for part, most in ((model.without_noise(), _CONCISE_PROCESS_TERMS), (model, _CONCISE_TERMS))
    )


def best_predictor(work: Work, timeline: Timeline, request: Request, seed: int) -> Predictor:
    """Search, and search again without the outliers for as long as new ones turn up that matter."""
    outliers = np.empty(0, dtype=np.int64)
    for attempt_number in range(_PASSES):
        work.progress(attempt=attempt_number + 1, outliers=len(outliers))
        clean = timeline.without_outputs(outliers)
        rows = search_rows(clean)
        lags = choose_lags(clean, rows, request)
        setup = _Setup(request, lags, clean.one_step(lags.longest, rows), seed)
        origins = _origins(clean, request)
        found = work.map(_search, setup, origins)
        handicaps = [0.0, _handicap_of_deviations(clean) / setup.table.rows]
        best = int(np.argmin([score + extra for (score, _), extra in zip(found, handicaps, strict=False)]))
        model, ignored = found[best][1], outliers
        trial = attempt(model, setup.table)
        outliers = outliers_of(trial, timeline, request)
        new = np.isin(setup.table.source, outliers)
        misled = np.sum(trial.residuals[new] ** 2 / trial.mse, axis=0) > _HARMLESS_SHARE * setup.table.rows
        if not misled.any() and len(np.setdiff1d(ignored, outliers)) <= 0.02 * setup.table.rows:
            break
    return Predictor(model, lags, origins[best], outliers)


def _origins(timeline: Timeline, request: Request) -> list[Origin]:
    """Raw signals, and deviations from the operating point if there is one.

    A product of deviations hides a constant and lower powers, so it could break a ban or a bound on those.
    """
    origin = origin_of(timeline, request)
    restricted = request.forbidden or any(ends != UNBOUNDED for ends in request.limits.values())
    return [(), origin] if origin and not restricted else [()]


def _handicap_of_deviations(timeline: Timeline) -> float:
    """In −2 ln L. Raw terms are easier to read, unless printing would round the signal away."""
    far = any(abs(np.nanmean(signal)) > _FAR_FROM_ZERO * np.nanstd(signal) for signal in timeline.measured.T)
    return -4.0 if far else 4.0


def _reselection(setup: _Setup, origin: Origin) -> Reselection:
    request, lags, _, seed = setup
    degree = request.degree or HIGHEST_DEGREE
    return Reselection(Candidates(request, lags, origin, degree, degree), request.limits, seed)


def _search(setup: _Setup, origin: Origin) -> tuple[float, NarmaxModel]:
    search, start, table = _reselection(setup, origin), setup.request.start(), setup.table
    # Until the process terms are in, the residual is the output itself, and no stand-in for the noise.
    narx = search._replace(candidates=replace(search.candidates, noise_degree=0))
    model = narx.improve(fit(start.without_noise(), table, search.limits), rounds=1).model
    trial = fit(model.with_terms([*model.terms, *start.terms]), table, search.limits)
    # A model that stays long is an approximation, which the next stage replaces without polishing.
    trial = search.improve(trial, give_up=lambda model, rounds: rounds >= 2 and not concise(model))
    return search.score(trial, table.rows), trial.model


def outliers_of(trial: Trial, timeline: Timeline, request: Request) -> np.ndarray:
    """Refit without those found, which uncovers the smaller ones.

    An approximate model's own errors have heavy tails, so its outliers must stand out in free run too.
    """
    outliers = find_outliers(trial, timeline)
    if len(outliers) and not concise(trial.model):
        return np.intersect1d(outliers, free_run_outliers(trial.model, timeline))
    for _ in range(3 if len(outliers) else 0):
        clean = timeline.without_outputs(outliers)
        refit = fit(trial.model, clean.one_step(trial.model.lag, search_rows(clean)), request.limits)
        outliers = find_outliers(refit, timeline)
    return outliers
