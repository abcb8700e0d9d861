"""The proposers of NARMAX models beside the best predictor: linear ones, fits in free run, and no inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as changed
from functools import cache
from math import comb
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.discrete.estimation import fit
from ctsid.discrete.holding import Hold, measured_ranges
from ctsid.discrete.model import NarmaxModel, is_linear
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial
from ctsid.expr.expressions import Role
from ctsid.proposers.narmax.candidate import NarmaxCandidate, Rows
from ctsid.proposers.narmax.library import HIGHEST_DEGREE, LIBRARY_DEGREE
from ctsid.proposers.narmax.linear import full_linear_models
from ctsid.proposers.narmax.one_step import concise, search_rows
from ctsid.proposers.narmax.problem import Problem
from ctsid.selection.choice import Validation, rank, select
from ctsid.work import Work

Route = Literal["predictor", "linear predictor", "one step", "free run", "no inputs"]
_ROUNDS = 5
_LEAST_TARGETS = 5
_MOST_REFINED_TERMS = 100
_ROWS_PER_PRODUCT = 10
_HELD = 4
"""Of the best candidates, each of which gets held variants if it runs away."""


class Proposal(Struct, frozen=True, eq=False):
    model: NarmaxModel
    in_free_run: bool
    picked: bool = True
    """Whether its terms were picked one by one, rather than all lags up to an order."""


def race(problem: Problem, work: Work) -> tuple[Proposal, ...]:
    """The predictor comes first. If it leaves no pattern, only other accounts of its noise can beat it."""
    predictor = problem.one_step(problem.predictor.model)
    found = [Proposal(predictor.model, False)]
    if predictor.exact():
        return tuple(found)
    linear = full_linear_models(problem)
    found += [Proposal(model, False, False) for model in linear]
    small = next((model for model in linear if len(model.terms) <= _MOST_REFINED_TERMS), None)
    found += [Proposal(problem.free_run(small).model, True, False)] if small else []
    routes: list[Route] = ["predictor", "linear predictor"] if concise(predictor.model) else []
    routes += ["no inputs"] * bool(problem.request.inputs and not problem.request.limits)
    found += [proposal for own in work.map(_along, problem, routes) for proposal in own]
    if not rank(candidates_of(problem, found, 1))[0].candidate.explains:
        routes = ["one step", "free run"]
        found += [proposal for own in work.map(_along, problem, routes) for proposal in own]
    return tuple({(each.model.terms, each.in_free_run): each for each in found}.values())


def candidates_of(problem: Problem, proposals: Sequence[Proposal], horizon: int) -> list[NarmaxCandidate]:
    rows = Rows(problem.timeline, max(each.model.lag for each in proposals), horizon)
    # A record in short pieces may have no room for a look far ahead.
    rows = rows if len(rows.targets(horizon)) > _LEAST_TARGETS else changed(rows, horizon=1)
    return [NarmaxCandidate(p.model, p.in_free_run, rows, problem.signals * p.picked) for p in proposals]


def validation_on(whole: Timeline, held_out: np.ndarray, rows: Rows) -> Validation[NarmaxCandidate] | None:
    """For candidates that were compared on these `rows`, unless too few held-out ones can be predicted."""
    longer = changed(rows, timeline=whole)
    if longer.among(held_out, rows.horizon).sum() <= _LEAST_TARGETS:
        return None
    return cache(lambda each, ahead: each.held_out_score(longer, held_out, ahead))


def with_held_variants(
    candidates: Sequence[NarmaxCandidate], validation: Validation[NarmaxCandidate] | None = None
) -> list[NarmaxCandidate]:
    """Within the measured ranges, a polynomial's high powers cannot take over.

    A model is fitted without its limits, so it must follow the record without them.
    """
    field, best = list(candidates), [standing.candidate for standing in rank(candidates, validation)[:_HELD]]
    # A model that needs its linear terms held too is fragile, so that is the last resort.
    for everywhere in (False, True):
        wild = (each for each in best if each.form != "linear" and not each.score.diverged and each.runs_away)
        best = [changed(c, hold=Hold(measured_ranges(c.bare, c.rows.timeline), everywhere)) for c in wild]
        field += best
        if not select(field, validation).winner.runs_away:
            break
    return field


def on_all_rows(problem: Problem, item: tuple[NarmaxCandidate, bool]) -> list[Proposal]:
    """A finalist refitted and, if that is allowed and it fits, revised: weaker terms show on more rows."""
    finalist, revise = item
    trial = (problem.free_run if finalist.in_free_run else problem.one_step)(finalist.bare)
    refitted = Proposal(trial.model, finalist.in_free_run, finalist.picked)
    driven = finalist.uses_inputs == bool(problem.request.inputs)
    if not (revise and finalist.picked and finalist.explains and driven):
        return [refitted]
    degrees = (
        (1, HIGHEST_DEGREE)[: 2 - finalist.in_free_run] if finalist.form == "linear" else (HIGHEST_DEGREE,)
    )
    searches = (problem.search(degree, degree * (not finalist.in_free_run)) for degree in degrees)
    return [refitted, *(replace(refitted, model=search.improve(trial, _ROUNDS).model) for search in searches)]


def with_noise_terms(problem: Problem, process: NarmaxModel) -> Trial:
    """For a fit in free run. They improve prediction and leave the free run alone, so the rest is held.

    They are linear, since products would fit an approximation's shortfall, and can be unstable.
    """
    timeline, values = problem.timeline, zip(process.terms, process.coefficients.tolist(), strict=True)
    limits = problem.request.limits | {term: (value, value) for term, value in values}
    search, bare = problem.search(0, 1)._replace(limits=limits), process.with_terms([*process.terms, *limits])
    table = timeline.one_step(max(problem.predictor.lags.longest, bare.lag), search_rows(timeline))
    models = bare, search.improve(fit(bare, table, limits)).model
    trials = [fit(model, timeline.one_step(model.lag), limits) for model in models]
    return min(trials, key=lambda trial: search.score(trial, trial.table.rows))


def _along(problem: Problem, route: Route) -> list[Proposal]:
    return [
        Proposal(trial.model, trial.table.free_run)
        for trial in _follow(problem, route)
        if np.isfinite(trial.loss)
    ]


def _follow(problem: Problem, route: Route) -> Iterator[Trial]:
    """Ever richer models. Each starts from the last, so that a free run always has a stable start."""
    start, degrees = problem.request.start(), problem.degrees()
    # On few rows of many channels, some products always mimic the noise.
    if len(problem.timeline.streak) < _ROWS_PER_PRODUCT * comb(problem.timeline.measured.shape[1] + 2, 2):
        degrees = degrees[:1]
    if route == "no inputs":
        predictor, lags = problem.predictor, problem.predictor.lags
        own = tuple(tuple(v for v in signals if v.role is Role.OUTPUT) for signals in lags.ranked)
        request = replace(problem.request, also=())
        blind = problem._replace(
            request=request, predictor=replace(predictor, lags=replace(lags, ranked=own))
        )
        yield blind.search(1, 1).improve(blind.search(1).improve(blind.one_step(start), 1))
        return
    if route in ("predictor", "linear predictor"):
        start, degree = problem.predictor.model, degrees[-1] if route == "predictor" else 1
        kept = (
            term for term in start.terms if degree > 1 or is_linear(term) or term in problem.request.limits
        )
        yield (
            problem.search(degree)
            ._replace(screened=True)
            .improve(problem.free_run(start.with_terms(kept)), _ROUNDS)
        )
        return
    trial = problem.one_step(start.without_noise())
    if route == "one step":
        for degree in degrees:
            trial = problem.search(degree, approximate=True).improve(trial, rounds=1)
            with_noise = problem.one_step(trial.model.with_terms([*trial.model.terms, *start.terms]))
            yield (trial := problem.search(degree, 1, approximate=True).improve(with_noise, rounds=2))
            if degree <= LIBRARY_DEGREE:
                best = trial.model
        degrees = degrees[:LIBRARY_DEGREE][-1:]
    else:
        best = problem.search(1, approximate=True).improve(trial, 1).model
    yield (trial := problem.free_run(best))
    for degree in degrees:
        yield (trial := problem.search(degree).improve(trial, _ROUNDS))
