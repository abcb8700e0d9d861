"""What the runtime costs, and how jobs scale with worker processes.

python -m benchmarks.scaling [costs] [ode] [sweep] [design] [campaign]
"""

import argparse
import operator
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

import ctsid
from benchmarks.systems import DEVELOPMENT
from ctsid.data.writing import csv_text
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.runtime.commits import Commits
from ctsid.runtime.files import Files
from ctsid.runtime.local_pool import LocalPool
from ctsid.runtime.remote_pool import RemotePool
from tests.cluster.processes import PlainDask

CELLS = 10_000


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def typical_ms(action: Callable[[], object], repeats: int = 100) -> str:
    action()
    return f"{1000 * median(seconds(action) for _ in range(repeats)):.1f}"


def costs(folder: Path) -> None:
    print("| Cost | Milliseconds |\n|---|---|")
    commits, names = Commits(Files(folder, sync=False)), iter(range(10**6))
    population = [np.random.default_rng(0).normal(size=shape) for shape in ((1024, 8), 1024, 1024)]
    commit = typical_ms(lambda: commits.commit((str(next(names)),), list[np.ndarray], population))
    print(f"| Commit of a generation of 1,024 particles, local disk | {commit} |")
    for threads in (1, 2):
        round_trip = typical_ms(partial(LocalPool(threads).map, operator.add, 0, range(8)))
        print(f"| Round trip of a generation, {threads} local thread(s) | {round_trip} |")
    with PlainDask(folder, workers=2) as cluster:
        cluster.wait_for_workers()
        pool = RemotePool(cluster.address)
        round_trip = typical_ms(partial(pool.map, operator.add, 0, range(8)))
        print(f"| Round trip of a generation, 2 worker processes | {round_trip} |")
        processes = {"driver": psutil.Process(), "scheduler": cluster.scheduler.family()[0]}
        before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}
        tasks = sum(1 for _ in pool.stream(operator.add, 0, range(2000)))
        for name, process in processes.items():
            spent = sum(process.cpu_times()[:2]) - before[name]
            print(f"| Processor time per task, in the {name} | {1000 * spent / tasks:.1f} |")
        pool.close()
    job = partial(ctsid.identify, paper_record(), order=2, terms=", ".join(PAPER_TERMS))
    print(f"| Six-term posterior, in memory | {typical_ms(partial(job, workers=0), 9)} |")
    stored = typical_ms(lambda: job(workers=1, run=folder / f"run-{next(names)}"), 9)
    print(f"| The same with Dask and checkpoints, 1 thread | {stored} |")


def speed_up(name: str, job: Callable[..., Any], warm_up: Callable[..., Any], folder: Path) -> None:
    times = []
    for workers in (1, 2):
        with PlainDask(folder, workers) as cluster:
            cluster.wait_for_workers()
            warm_up(scheduler=cluster.address)
            times.append(seconds(partial(job, scheduler=cluster.address, run=folder / f"run-{workers}")))
    print("| Job | 1 worker process | 2 worker processes | Speed-up |\n|---|---|---|---|")
    print(f"| {name} | {times[0]:.1f} s | {times[1]:.1f} s | {times[0] / times[1]:.2f} |")


def ode(folder: Path) -> None:
    data = replace(DEVELOPMENT["Lightly damped Duffing"], samples=20_000).record(seed=0)
    job = partial(ctsid.identify, data, order=2)
    name = "ODE search, 20,000 samples, 56,000 particles"
    speed_up(name, partial(job, particles=56_000), job, folder)


def sweep(folder: Path) -> None:
    job = partial(ctsid.sweep, paper_record(), lags=4, degree=2, iterations=1500)
    name = "Sweep of 4,500 swarm searches"
    speed_up(name, partial(job, seeds=range(750)), partial(job, seeds=range(20)), folder)


def design(folder: Path) -> None:
    fitted = ctsid.identify(DEVELOPMENT["Lightly damped Duffing"].record(seed=0), order=2, workers=0)
    job = partial(ctsid.design, fitted, bound={"u": (-0.5, 0.5)})
    name = "Design of 20,000 rows"
    speed_up(name, partial(job, rows=20_000), partial(job, rows=200, candidates=320), folder)


def campaign(folder: Path) -> None:
    [record] = paper_record(samples=200).records
    (folder / "record.csv").write_text(csv_text({"u": record.inputs[:, 0], "y": record.outputs[:, 0]}))
    (folder / "study.toml").write_text(
        f"""data.record = {{path = "record.csv", input = "u", output = "y"}}
        [[jobs]]
        kind = "narmax"
        settings = {{lags = 2, degree = 1, search = "babc", swarm_size = 10, iterations = 20}}
        grid.seed = {{stop = {CELLS}}}"""
    )
    driver, finished = psutil.Process(), threading.Event()
    memory: dict[int, float] = {}

    def watch() -> None:
        while not finished.wait(0.5):
            if (scores := folder / "run/commits/scores").exists():
                memory[sum(1 for _ in scores.iterdir())] = driver.memory_info().rss / 1e6

    threading.Thread(target=watch, daemon=True).start()
    with PlainDask(folder, workers=2) as cluster:
        cluster.wait_for_workers()
        run = partial(ctsid.campaign, folder / "study.toml", run=folder / "run", scheduler=cluster.address)
        busy, started = time.process_time(), time.perf_counter()
        result = run()
        busy, wall = time.process_time() - busy, time.perf_counter() - started
        finished.set()
        final = driver.memory_info().rss / 1e6
        again = seconds(run)
    print("| Cells finished | Driver's memory |\n|---|---|")
    for share in (0.1, 0.25, 0.5, 0.75, 0.95):
        done = min(memory, key=lambda count: abs(count - share * CELLS))
        print(f"| {done:,} | {memory[done]:.0f} MB |")
    print(f"| All, with the ranked table | {final:.0f} MB |\n")
    print(
        f"{len(result.rows):,} cells, of which {result.failures} failed, took {wall:.0f} s on two worker "
        f"processes, and {1000 * busy / CELLS:.1f} ms of the driver's processor time each. "
        f"Repeating the finished campaign took {again:.1f} s."
    )


def main() -> None:
    parts = {part.__name__: part for part in (costs, ode, sweep, design, campaign)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
