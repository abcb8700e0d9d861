"""How time and memory grow with ten times the samples, experiments, states, channels or particles.

Each job runs warm, on one thread and with nothing stored, so that no fixed cost of starting flatters the
ratios. Memory is the peak of what the job allocates, beyond the interpreter, the libraries and the data.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import lsim

import ctsid
from benchmarks import awkward
from benchmarks.common import print_table
from benchmarks.speed import CHANNELS, JOBS, write_record

SAMPLES = (1000, 10_000, 100_000, 1_000_000)


@cache
def record(rows: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        write_record(Path(folder), rows)
        return ctsid.read(Path(folder) / "record.csv", **CHANNELS)


def job(feature: str, rows: int = 1000, **more: Any) -> Callable[[], Any]:
    command, settings = JOBS[feature]
    return partial(getattr(ctsid, command), record(rows), workers=0, **settings | more)


def experiments(count: int) -> Callable[[], Any]:
    records, options, _ = awkward.experiments(count, 60, seed=0)
    return partial(ctsid.identify, records, workers=0, **options)


def _lags(inputs: np.ndarray, count: int, rate: float) -> np.ndarray:
    """The last of a row of equal lags, at rest to begin with, under inputs that are held for a tenth."""
    chain = rate * (np.eye(count, k=-1) - np.eye(count)), rate * np.eye(count, 1), np.eye(count)[-1:], [[0.0]]
    clean = lsim(chain, inputs, 0.1 * np.arange(len(inputs)), interp=False)[1]
    return clean + 0.02 * np.random.default_rng(count).standard_normal(len(clean))


def _steps(count: int) -> np.ndarray:
    return np.repeat(np.random.default_rng(0).uniform(-1, 1, (count, 50)), 20, axis=1)


def states(count: int) -> Callable[[], Any]:
    [u], sources = _steps(1), ["g*u", *(f"x{n}" for n in range(count - 1))]
    model = {
        "parameters": {"k": count / 3, "g": 0.7},
        "states": {
            f"x{n}": {"rate": f"k*({source} - x{n})", "initial": 0} for n, source in enumerate(sources)
        },
        "outputs": {"y": f"x{count - 1}"},
    }
    table = {"u": u, "y": _lags(u, count, count / 4)}
    return partial(ctsid.identify, table, input="u", output="y", dt=0.1, model=model, workers=0)


def channels(count: int) -> Callable[[], Any]:
    """That many inputs, and as many outputs."""
    inputs = {f"u{n}": u for n, u in enumerate(_steps(count))}
    outputs = {f"y{n}": _lags(u, 1, 1 + n / 5) for n, u in enumerate(inputs.values())}
    return partial(
        ctsid.identify, inputs | outputs, input=list(inputs), output=list(outputs), dt=0.1, workers=0
    )


LADDERS: dict[str, tuple[Callable[[int], Callable[[], Any]], tuple[int, ...]]] = {
    **{
        f"{name}, samples": (partial(job, name), SAMPLES) for name in ("posterior", "auto", "narmax", "sweep")
    },
    "two-stage, samples": (partial(job, "two-stage"), SAMPLES),
    "auto, experiments": (experiments, (10, 100, 1000)),
    "model file, states": (states, (4, 40)),
    "auto, channels": (channels, (1, 10)),
    "posterior, particles": (lambda count: job("posterior", particles=count), (200, 2000, 20_000, 200_000)),
    "two-stage, particles": (lambda count: job("two-stage", particles=count), (20, 200, 2000)),
    "sweep, seeds": (lambda count: job("sweep", seeds=range(count)), (3, 30, 300)),
}


def measured(action: Callable[[], Any]) -> tuple[float, float]:
    """Seconds and megabytes. Tracing slows a job, so each has a run of its own, after one that compiles."""
    action()
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    started = time.perf_counter()
    action()
    return time.perf_counter() - started, peak


def rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        build, sizes = LADDERS[name]
        cells = [name, f"{sizes[0]:,} to {sizes[-1]:,}"]
        for figures in zip(*(measured(build(size)) for size in sizes), strict=True):
            worst = max(after / before for before, after in pairwise(figures))
            cells += [", ".join(f"{figure:.3g}" for figure in figures), f"{worst:.1f}×"]
        yield cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ladders", nargs="+", choices=LADDERS, default=list(LADDERS))
    header = ["Tenfold steps of", "Sizes", "Seconds", "Worst step", "MB", "Worst step"]
    print_table("Growth", header, rows(parser.parse_args().ladders))


if __name__ == "__main__":
    main()
