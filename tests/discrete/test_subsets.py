import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import astuple

from ctsid.discrete.factoring import triangle
from ctsid.discrete.subsets import exact, swarms
from ctsid.discrete.subsets.exact import branch_and_bound
from ctsid.discrete.subsets.problem import Found, SubsetProblem, penalty
from ctsid.discrete.subsets.scoring import score, workspace
from ctsid.discrete.subsets.search import Search
from ctsid.discrete.subsets.stepwise import stepwise

ROWS, COLUMNS = 120, 9


def regression(kind, seed=0, columns=COLUMNS):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((ROWS, columns)) + 2 * rng.standard_normal((ROWS, 1))
    if kind == "dependent":
        x[:, 3], x[:, 5], x[:, 7] = x[:, 0], x[:, 1] - 2 * x[:, 2], 0
    y = x[:, :5] @ [1, -1, 0.2, 0.1, 0.05] + 0.5 * rng.standard_normal(ROWS)
    if kind == "far from zero":
        a, b, c = 1e4 + x[:, :3].T
        x = np.column_stack([np.ones(ROWS), a, b, c, a * a, a * b, b * b, a * c, c * c])
        y = y + 0.2 * (a - 1e4) * (b - 1e4)
    return x, y


def problem_of(x, y, criterion="fpe", required=()):
    matrix, count = np.column_stack([x, y]), x.shape[1]
    factor, _, lengths = triangle(lambda: np.array_split(matrix, 3), count + 1, precise=True)
    by_size = penalty(criterion, np.arange(count + 1), ROWS) * lengths[-1] ** 2 / (2 * ROWS)
    return SubsetProblem.of(factor, by_size, np.isin(np.arange(count), required))


def enumerated(x, y, criterion="fpe", required=()):
    """Every subset's fitness by `lstsq` on the data itself, and the criterion's formula."""
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    for mask in map(np.array, product([False, True], repeat=x.shape[1])):
        if mask[list(required)].all():
            v = np.mean((y - x[:, mask] @ np.linalg.lstsq(x[:, mask], y, rcond=1e-13)[0]) ** 2) / 2
            share = mask.sum() / ROWS
            factor = {"aic": 1 + 2 * share, "fpe": (1 + share) / (1 - share), "mdl": 1 + share * np.log(ROWS)}
            yield mask, v * factor[criterion]


KINDS = ["plain", "dependent", "far from zero"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_subset_scores_as_least_squares_does(kind):
    x, y = regression(kind)
    problem = problem_of(x, y)
    masks, expected = zip(*enumerated(x, y), strict=True)
    assert [score(problem, mask, *workspace(problem)) for mask in masks] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("criterion", "required"), [("aic", ()), ("fpe", (6, 8)), ("mdl", ())])
@pytest.mark.parametrize("kind", KINDS)
def test_every_search_agrees_with_enumeration(kind, criterion, required):
    x, y = regression(kind, seed=len(required) + len(criterion))
    problem = problem_of(x, y, criterion, required)
    optimum = min(fitness for _, fitness in enumerated(x, y, criterion, required))
    for method in ("auto", "exact", "babc", "bpso"):
        found = Search(method, 0, 200, 100, 0.1).run(problem)
        assert found.fitness == pytest.approx(optimum, rel=1e-6), method
        assert found.chosen[list(required)].all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_branch_and_bound_finds_the_optimum_unaided(kind, seed):
    x, y = regression(kind, seed)
    problem, nothing = problem_of(x, y), np.zeros(COLUMNS, dtype=bool)
    found = branch_and_bound(problem, Found(nothing, problem.fitness(nothing), 0), 10_000)
    assert found.lower_bound == found.fitness == pytest.approx(min(f for _, f in enumerated(x, y)), rel=1e-6)


def test_a_spent_budget_leaves_a_true_bound():
    problem = problem_of(*regression("plain", columns=30))
    proved, cut = (Search("exact", 0, budget=budget).run(problem) for budget in (10**6, 5))
    assert cut.evaluations == 5
    assert cut.lower_bound < proved.lower_bound == proved.fitness <= cut.fitness


def test_the_rough_tableau_takes_the_same_path():
    problem = problem_of(*regression("dependent", columns=40), "mdl")
    precise, rough = (stepwise(problem, np.random.default_rng(0), 20, rough=flag) for flag in (False, True))
    assert rough.fitness == pytest.approx(precise.fitness, rel=1e-9)


@pytest.mark.parametrize("method", ["babc", "bpso"])
def test_a_swarm_repeats_itself_and_its_curve_ends_on_its_answer(method):
    problem = problem_of(*regression("plain", columns=40))
    first, again, other = (Search(method, seed, 10, 60, 0.5).run(problem) for seed in (1, 1, 2))
    assert np.array_equal(first.curve, again.curve)
    assert not np.array_equal(first.curve, other.curve)
    assert len(first.curve) == 61
    assert np.all(np.diff(first.curve) <= 0)
    assert first.curve[0] > first.curve[-1] == pytest.approx(first.fitness)
    assert 0 < first.evaluations_to_best <= first.evaluations


def test_the_limit_sets_how_often_scouts_fly():
    problem = problem_of(*regression("plain"))
    without_scouts = 5 + 10 * 200
    scouts = [
        Search("babc", 0, 10, 200, limit).run(problem).evaluations - without_scouts for limit in (0, 0.25, 1)
    ]
    assert scouts[0] == 200 > scouts[1] > scouts[2]


@pytest.mark.parametrize("method", ["exact", "babc", "bpso"])
@pytest.mark.parametrize("budget", [40, 10**6])
def test_where_a_search_pauses_changes_nothing(method, budget, monkeypatch):
    problem, found = problem_of(*regression("dependent", columns=25), "aic"), []
    for slices in (lambda total, _: [(0, total)], lambda total, _: ((n, n + 1) for n in range(total))):
        for module in (exact, swarms):
            monkeypatch.setattr(module, "slices", slices)
        found.append(astuple(Search(method, 0, 10, 200, 0.1, budget).run(problem)))
    np.testing.assert_equal(*found)


ENDLESS_SEARCH = """
import signal, sys, threading
import numpy as np
from tests.discrete.test_subsets import Search, problem_of
from ctsid.runtime.local_pool import LocalPool

signal.signal(signal.SIGINT, signal.default_int_handler)
method, workers = sys.argv[1:]
noise = np.random.default_rng(0).normal(size=(120, 101))
problem = problem_of(noise[:, 1:], noise[:, 0], "aic")
Search(method, 0, 4, 1, 0.5, 1).run(problem)

def search(shared, item):
    threading.Timer(1, print, ["searching"], {"flush": True}).start()
    return Search(method, 0, 1000, 10**7, 0.5, 10**15).run(problem)

try:
    list(LocalPool(1).stream(search, None, [0])) if int(workers) else search(None, 0)
except KeyboardInterrupt:
    sys.exit(3)
"""


@pytest.mark.parametrize(
    ("method", "workers"), [("exact", "0"), ("babc", "0"), ("bpso", "0"), ("exact", "1")]
)
def test_ctrl_c_ends_a_search_of_hours(method, workers):
    command = [sys.executable, "-c", ENDLESS_SEARCH, method, workers]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "searching\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 3
        finally:
            process.kill()
