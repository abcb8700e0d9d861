"""NARMAX speed and memory: subset scoring, a sweep's overhead, and growth with rows and candidates."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from numba import njit

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.narmax_arm import PAPER_CANDIDATES, robot_arm
from benchmarks.narmax_systems import DEVELOPMENT
from ctsid.discrete.options import CandidateOptions, prepare
from ctsid.discrete.staged import selection
from ctsid.discrete.staged.splits import split
from ctsid.discrete.subsets import exact, swarms
from ctsid.discrete.subsets.problem import SubsetProblem
from ctsid.discrete.subsets.scoring import score, workspace

SYSTEM = DEVELOPMENT["bilinear, MA noise"]


@njit
def _score_all(problem: SubsetProblem, masks: np.ndarray, members: np.ndarray, scratch: np.ndarray) -> float:
    total = 0.0
    for mask in masks:
        total += score(problem, mask, members, scratch)
    return total


def scoring(name: str, signals: dict[str, np.ndarray]) -> Iterator[list[object]]:
    data = ctsid.read(signals, input="u", output="y")
    rows = split(*prepare(data, CandidateOptions(**PAPER_CANDIDATES)), "none")
    problem = selection.regression(selection.baseline(rows), rows, 0, "narx").problem("fpe")
    lagged = [signals[channel][4 - lag : -lag] for channel in "yu" for lag in range(1, 5)]
    matrix = np.array(lagged + [a * b for index, a in enumerate(lagged) for b in lagged[index:]]).T
    for size in (6, 9, 22):
        masks = np.random.default_rng(0).permuted(np.tile(np.arange(44) < size, (100_000, 1)), axis=1)
        _score_all(problem, masks[:1], *workspace(problem))
        started = time.perf_counter()
        _score_all(problem, masks, *workspace(problem))
        ours, count = len(masks) / (time.perf_counter() - started), 10 + 1_000_000 // len(matrix)
        started = time.perf_counter()
        for mask in masks[:count]:
            np.linalg.lstsq(matrix[:, mask], signals["y"][4:])
        theirs = count / (time.perf_counter() - started)
        yield [name, size, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:,.0f}×"]


def sweep_overhead(arm: dict[str, np.ndarray]) -> Iterator[list[object]]:
    """On one Dask worker thread, with every block committed to disk."""
    spent = {"swarms": 0.0, "proofs": 0.0}

    def timed(module: Any, name: str, account: str) -> Any:
        kernel = getattr(module, name)

        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            outcome = kernel(*arguments)
            spent[account] += time.perf_counter() - started
            return outcome

        return mock.patch.object(module, name, call)

    ctsid.sweep(arm, input="u", output="y", lags=1, workers=1)  # loads the kernels and Dask
    with (
        tempfile.TemporaryDirectory() as folder,
        timed(swarms, "_bee_colony", "swarms"),
        timed(swarms, "_particle_swarm", "swarms"),
        timed(exact, "_explore", "proofs"),
    ):
        started = time.perf_counter()
        result = ctsid.sweep(
            arm, input="u", output="y", preset="paper", preprocessing="pp0", workers=1, run=f"{folder}/run"
        )
        seconds = time.perf_counter() - started
    times = (f"{value:.1f}" for value in (seconds, *spent.values()))
    yield [f"{result.fitness.size:,}", *times, f"{seconds / sum(spent.values()):.2f}"]


def _job(rows: int, settings: dict[str, Any]) -> list[object]:
    ctsid.narmax(SYSTEM.record(0, 300), input="u", output="y", workers=0, **settings | {"lags": 1})
    record = SYSTEM.record(1, rows)
    started = time.perf_counter()
    result = ctsid.narmax(record, input="u", output="y", workers=0, **settings)
    fitted = time.perf_counter()
    result.simulate(record)
    simulated = time.perf_counter()
    name = f"{result.searches[0].candidates:,} candidates, MDL" if settings else "default"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [name, f"{rows:,}", f"{fitted - started:.2f}", f"{1e3 * (simulated - fitted):.1f}", f"{peak:.0f}"]


def scaling() -> Iterator[list[object]]:
    jobs: list[tuple[int, dict[str, Any]]] = [(rows, {}) for rows in (1_000, 10_000, 100_000, 1_000_000)]
    jobs += [(rows, {"lags": 8, "degree": 3, "criterion": "mdl"}) for rows in (10_000, 100_000)]
    for job in jobs:
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            yield fresh.apply(_job, job)


def main() -> None:
    arm = robot_arm(parser(__doc__).parse_args().data)
    header = ["Search", "Rows", "Seconds", "Free run, ms", "Peak MB of the process"]
    print_table("Whole jobs on one core, warm", header, scaling())
    records = {"Robot arm, 508 rows": {name: signal[:512] for name, signal in arm.items()}}
    records["Synthetic, 100,000 rows"] = SYSTEM.record(0, 100_000)
    rows = (row for name, signals in records.items() for row in scoring(name, signals))
    print_table(
        "Subsets scored a second, of 44 candidates", ["Data", "Terms", "ctsid", "lstsq", "Ratio"], rows
    )
    header = ["Runs", "Seconds", "In swarm kernels", "In proof kernels", "Whole / kernels"]
    print_table("The paper's sweep on PP0", header, sweep_overhead(arm))


if __name__ == "__main__":
    main()
