"""The NARMAX job: the default search, or the staged least-squares fit that naming a criterion asks for."""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.data.records import Dataset
from ctsid.discrete.auto.contest import Contest
from ctsid.discrete.auto.finish import finish
from ctsid.discrete.auto.ranking import Ranking, rank_contenders
from ctsid.discrete.auto.verdict import Verdict, judged_predictor
from ctsid.discrete.estimation import UNBOUNDED
from ctsid.discrete.model import NarmaxModel, Term, longest_lag
from ctsid.discrete.options import (
    CandidateOptions,
    check_search,
    check_staged,
    prepare,
    require_in_range,
    require_rows,
)
from ctsid.discrete.request import MAX_CANDIDATES, MAX_TERMS, Request, named_terms
from ctsid.discrete.staged import selection
from ctsid.discrete.staged.library import Stage, library
from ctsid.discrete.staged.selection import StageReport
from ctsid.discrete.staged.splits import Preprocessing, Split, split
from ctsid.discrete.subsets.problem import Criterion
from ctsid.discrete.subsets.search import Method, Search
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial, attempt
from ctsid.errors import InputError
from ctsid.pipelines.presenting import PresentedModel
from ctsid.results.narmax import NarmaxResult
from ctsid.results.narmax_concluding import conclude
from ctsid.results.narmax_findings import Findings
from ctsid.work import Stages, Work


class Outcome(PresentedModel, NarmaxResult, frozen=True):
    pass


class Settings(CandidateOptions, frozen=True, kw_only=True):
    """By default lags, degree and noise terms are chosen, and the model is judged in free run.

    Naming `criterion`, `terms`, `preprocessing` or another search fits the rows by least squares instead.
    Then the defaults are 4 lags, degree 2, no noise terms and MDL.
    """

    criterion: Criterion | None = None
    search: Method = "auto"
    preprocessing: Preprocessing = "none"
    swarm_size: int = 50
    iterations: int = 1500
    limit: float = 0.5
    """The share of the iterations after which the bee colony abandons a source that does not improve."""
    tests: Literal["input", "output"] = "input"
    """The family of correlation tests."""

    @property
    def automatic(self) -> bool:
        return (self.criterion, self.search, self.preprocessing, self.terms) == (None, "auto", "none", ())

    @property
    def subset_search(self) -> Search:
        return Search(self.search, self.seed, self.swarm_size, self.iterations, self.limit, self.budget)


def check(data: Dataset, settings: Settings) -> None:
    timeline, request = _prepare(data, settings)
    check_search(settings.subset_search, request)
    if not settings.automatic:
        return check_staged(split(timeline, request, settings.preprocessing))
    signals = request.past_outputs(0) + request.driving_inputs(0)
    require_in_range("The number of lagged signals", len(signals), 0, MAX_CANDIDATES // 2)
    named = longest_lag([*request.also, *request.limits])
    lag = max(1, request.noise_lags or 0, named, *(signal.shift for signal in signals))
    return require_rows(int(np.count_nonzero(timeline.streak > lag)), lag, 7)


def run(stages: Stages, data: Dataset, settings: Settings) -> NarmaxResult:
    timeline, request = _prepare(data, settings)
    return (_automatic if settings.automatic else _staged)(stages, timeline, request, settings)


def _prepare(data: Dataset, settings: Settings) -> tuple[Timeline, Request]:
    """`terms` fixes the structure: each is required, and only `also` is left to choose from."""
    timeline, request = prepare(data, settings)
    if not settings.terms:
        return timeline, request
    terms = named_terms(settings.terms, request.blank.vocabulary)
    require_in_range("The number of terms", len(terms) // request.outputs, 0, MAX_TERMS)
    if bare := set(range(request.outputs)) - {term.output for term in (*request.also, *request.limits)}:
        raise InputError(f"No term is given for the output {data.output_names[min(bare)]!r}.")
    return timeline, replace(request, limits=dict.fromkeys(terms, UNBOUNDED) | request.limits)


def _automatic(stages: Stages, timeline: Timeline, request: Request, settings: Settings) -> NarmaxResult:
    seed = settings.seed
    verdict = stages.run(
        "one-step search", Verdict, lambda work: judged_predictor(work, timeline, request, seed)
    )
    predictor = verdict.predictor
    contest = Contest.of(timeline, replace(request, feedthrough=verdict.feedthrough), predictor, seed)
    ranking = stages.run(
        "free-run search", Ranking, lambda work: rank_contenders(work, contest, verdict.convincing)
    )

    def final_fit(work: Work) -> NarmaxResult:
        winner = finish(contest, ranking)
        findings = Findings(
            winner.one_step,
            winner.free_run,
            held_out=winner.held_out,
            origin=predictor.origin,
            outliers=len(predictor.outliers),
            unstable=predictor.model.terms if winner.stands_in else (),
            lag_0_withdrawn=request.feedthrough and not verdict.feedthrough,
            hold=winner.hold,
        )
        return conclude(findings, contest.timeline, request, "mdl", settings.tests)

    return stages.run("final fit", NarmaxResult, final_fit)


class _Selected(Struct, frozen=True):
    model: NarmaxModel
    reports: tuple[StageReport, ...] = ()


def _staged(stages: Stages, timeline: Timeline, request: Request, settings: Settings) -> NarmaxResult:
    data, criterion = split(timeline, request, settings.preprocessing), settings.criterion or "mdl"
    start = _Selected(selection.baseline(data).model)
    narx = final = stages.run(
        "NARX terms", _Selected, lambda work: _select(work, start, data, "narx", settings)
    )
    if any(library(data.request, data.origin, output, "noise") for output in range(request.outputs)):
        final = stages.run(
            "noise terms", _Selected, lambda work: _select(work, narx, data, "noise", settings)
        )

    def validation(work: Work) -> NarmaxResult:
        test = None if data.test is None else attempt(final.model, data.test)
        findings = Findings(
            attempt(final.model, data.train), test=test, searches=final.reports, origin=data.origin
        )
        outcome = conclude(findings, timeline, data.request, criterion, settings.tests)
        return replace(outcome, preprocessing=settings.preprocessing)

    return stages.run("validation", NarmaxResult, validation)


def _select(work: Work, before: _Selected, data: Split, stage: Stage, settings: Settings) -> _Selected:
    """One stage's terms for every equation, and the model refitted with them."""
    trial = attempt(before.model, data.train)
    selected = work.map(_search, (trial, data, stage, settings), range(data.request.outputs))
    trial = selection.extended(trial.model, [term for chosen, _ in selected for term in chosen], data, stage)
    reports = (*before.reports, *(report for _, report in selected if report))
    if stage == "noise" and settings.search == "auto" and reports and np.isfinite(trial.loss):
        trial = selection.revised(trial, data, settings.criterion or "mdl", settings.subset_search)
    return _Selected(trial.model, reports)


def _search(
    shared: tuple[Trial, Split, Stage, Settings], output: int
) -> tuple[list[Term], StageReport | None]:
    trial, data, stage, settings = shared
    regression = selection.regression(trial, data, output, stage)
    if regression.required.all():
        return list(regression.terms), None
    found = settings.subset_search.run(regression.problem(settings.criterion or "mdl"))
    return regression.selected(found), StageReport.of(regression, found, trial.model)
