"""The sweep job: a grid of structure searches, each measured against the proved optimum."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ctsid.data.records import Dataset
from ctsid.discrete.model import is_noise
from ctsid.discrete.options import check_search, check_staged, prepare
from ctsid.discrete.request import Request
from ctsid.discrete.staged import selection
from ctsid.discrete.staged.library import Stage
from ctsid.discrete.staged.selection import Regression, StageReport
from ctsid.discrete.staged.splits import Preprocessing, Split, split
from ctsid.discrete.subsets.problem import Criterion, Found
from ctsid.discrete.subsets.search import MAX_EXACT_CANDIDATES, Method, Search, default_budget
from ctsid.discrete.trial import Trial
from ctsid.errors import InputError
from ctsid.pipelines.presenting import Presented
from ctsid.pipelines.sweep_grid import Settings
from ctsid.results.sweep import Case, Runs, SweepResult
from ctsid.work import Stages, Work

__all__ = ["Outcome", "Settings", "check", "run"]

MAX_RUNS = 1_000_000
_BLOCK_EVALUATIONS = 1_500_000
"""Enough work to outweigh a task's round trip and its commit."""
_EVALUATIONS_OF_OTHER_SEARCHES = 500_000

Value = TypeVar("Value")


class Outcome(Presented, SweepResult, frozen=True):
    pass


class _OpenCase(NamedTuple):
    """A case whose best subset is not known yet."""

    preprocessing: Preprocessing
    criterion: Criterion
    regression: Regression


def check(data: Dataset, settings: Settings) -> None:
    settings = settings.completed()
    timeline, request = prepare(data, settings)
    cases = len(settings.criterion) * len(settings.preprocessing) * request.outputs * len(_stages(request))
    runs = cases * sum(prod(map(len, settings.axes(method))) for method in settings.search)
    if runs > MAX_RUNS:
        raise InputError(
            f"This grid has {runs:,} runs; the limit is {MAX_RUNS:,}. Split it into several sweeps."
        )
    for preprocessing in settings.preprocessing:
        check_staged(split(timeline, request, preprocessing))
    check_search(Search("auto", 0, budget=settings.budget), request)
    for search in replace(settings, seeds=(0,)).searches():
        check_search(search, request)


def run(stages: Stages, data: Dataset, settings: Settings) -> SweepResult:
    settings = settings.completed()
    timeline, request = prepare(data, settings)
    splits = {name: split(timeline, request, name) for name in settings.preprocessing}
    trials = {
        (name, criterion): selection.baseline(splits[name])
        for name in splits
        for criterion in settings.criterion
    }
    cases: list[Case] = []
    runs: list[Runs] = []
    for stage in _stages(request):
        problems = _problems(trials, splits, stage)
        found_cases, found_runs = _sweep_stage(stages, problems, settings, request, stage)
        cases += found_cases
        runs.append(found_runs)
        if stage != _stages(request)[-1]:
            trials = {key: _best_narx(key, trials[key], splits[key[0]], problems, cases) for key in trials}
    unproved = sum(not case.best.proved for case in cases)
    warning = (
        f"{unproved} of {len(cases)} optima are not proved, so their hit rates count the best fitness found."
    )
    return SweepResult(
        cases=tuple(cases),
        searches=settings.searches(),
        runs=Runs.joined(runs),
        warnings=(warning,) * bool(unproved),
    )


def _stages(request: Request) -> tuple[Stage, ...]:
    noisy = request.noise_lags or any(map(is_noise, request.also))
    return ("narx", "noise") if noisy else ("narx",)


def _problems(
    trials: dict[tuple[Preprocessing, Criterion], Trial], splits: dict[Preprocessing, Split], stage: Stage
) -> list[_OpenCase]:
    """The criteria share a factor wherever they share the model that it is built on."""
    factored: dict[object, Regression] = {}
    problems = []
    for (name, criterion), trial in trials.items():
        for output in range(trial.model.outputs):
            key = name, trial.model.terms, output
            if key not in factored:
                factored[key] = selection.regression(trial, splits[name], output, stage)
            problems.append(_OpenCase(name, criterion, factored[key]))
    return problems


def _best_narx(
    key: tuple[Preprocessing, Criterion],
    trial: Trial,
    data: Split,
    problems: list[_OpenCase],
    cases: list[Case],
) -> Trial:
    terms = []
    for problem, case in zip(problems, cases, strict=True):
        if (problem.preprocessing, problem.criterion) == key:
            terms += problem.regression.selected(case.best.found)
    return selection.extended(trial.model, terms, data, "narx")


def _sweep_stage(
    stages: Stages, problems: list[_OpenCase], settings: Settings, request: Request, stage: Stage
) -> tuple[list[Case], Runs]:
    label, searches = {"narx": "NARX", "noise": "noise"}[stage], settings.searches()
    blocks = [(index, *block) for index in range(len(problems)) for block in _blocks(searches)]
    proofs = [(index,) for index in range(len(problems))]
    optima = stages.run(
        f"{label} optima",
        list[Found],
        lambda work: _resumable(work, _optimum, (problems, settings.budget), proofs, Found),
    )
    runs = stages.run(
        f"{label} searches",
        Runs,
        lambda work: Runs.joined(_resumable(work, _run_block, (problems, searches), blocks, Runs)),
    )
    cases = []
    for index, ((name, criterion, regression), optimum) in enumerate(zip(problems, optima, strict=True)):
        best = index * len(searches) + int(np.argmin(runs.fitness[index * len(searches) :][: len(searches)]))
        if runs.fitness[best] < optimum.fitness * (1 - 1e-12):  # possible only where the proof ran out
            optimum = replace(
                optimum, chosen=runs.chosen(best, len(regression.terms)), fitness=float(runs.fitness[best])
            )
        cases.append(Case(name, criterion, StageReport.of(regression, optimum, request.blank)))
    return cases, runs


def _blocks(searches: Sequence[Search]) -> Iterator[tuple[int, int]]:
    """Ranges of searches with about equal work. They depend on the grid alone, never on the cluster."""
    start = work = 0
    for index, search in enumerate(searches, 1):
        work += (search.swarm_size or 0) * (search.iterations or 0) or _EVALUATIONS_OF_OTHER_SEARCHES
        if work >= _BLOCK_EVALUATIONS or index == len(searches):
            yield start, index
            start, work = index, 0


def _resumable(
    work: Work,
    function: Callable[..., Value],
    shared: object,
    items: Sequence[tuple[int, ...]],
    kind: type[Value],
) -> list[Value]:
    """Every item's outcome. Each is committed as it finishes, and never computed again."""
    names = {item: "-".join(map(str, item)) for item in items}
    done = {item: stored for item in items if (stored := work.load(names[item], kind)) is not None}
    for item, outcome in work.stream(function, shared, [item for item in items if item not in done]):
        done[item] = work.commit(names[item], kind, outcome)
        work.progress(done=len(done), total=len(items))
    return [done[item] for item in items]


def _optimum(shared: tuple[list[_OpenCase], int | None], item: tuple[int]) -> Found:
    problems, budget = shared
    _, criterion, regression = problems[item[0]]
    method: Method = "exact" if len(regression.terms) <= MAX_EXACT_CANDIDATES else "auto"
    # A sweep has many optima to prove, so each gets a part of the time that a single search would.
    budget = budget or default_budget(len(regression.terms)) // 10
    return Search(method, 0, budget=budget).run(regression.problem(criterion))


def _run_block(shared: tuple[list[_OpenCase], tuple[Search, ...]], item: tuple[int, int, int]) -> Runs:
    (problems, searches), (index, start, stop) = shared, item
    problem = problems[index].regression.problem(problems[index].criterion)
    return Runs.of([search.run(problem) for search in searches[start:stop]])
