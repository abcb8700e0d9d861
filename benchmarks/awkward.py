"""CPU time of the default method on jobs whose shape, rather than their size, makes them dear.

It uses the public interface alone, so that it can time another version of ctsid on the same records.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import odeint
from scipy.interpolate import CubicSpline

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.corpus import Case, Table

PLANTS = ("cd_arm", "winding", "evaporator", "steam_generator")


class Job(NamedTuple):
    records: list[Table]
    options: dict[str, Any]
    judged: Callable[[Any], str]


def _terms(truth: list[set[str]], result: Any) -> str:
    found = [{term.name for term in equation.terms} for equation in result.equations]
    return "exact" if found == truth else "; ".join(map(str, result.equations))


def _duffing(rows: int, rng: np.random.Generator, delay: float = 0.0) -> Table:
    t, knots = 0.1 * np.arange(rows), np.arange(-2, 0.1 * rows + 3, 1.0)
    force = CubicSpline(knots, rng.uniform(-1.5, 1.5, len(knots)))
    pieces = force.c.T.tolist()

    def rates(x: np.ndarray, moment: float) -> tuple[float, float]:
        piece, s = divmod(moment - delay + 2, 1.0)
        (a, b, c, d), (y, v) = pieces[int(piece)], x.tolist()
        return v, ((a * s + b) * s + c) * s + d - y - 0.4 * v - 0.6 * y**3

    y = odeint(rates, rng.uniform(-0.8, 0.8, 2), t, rtol=1e-7, atol=1e-9, hmax=0.5)[:, 0]
    return {"u": force(t), "y": y + 0.03 * rng.standard_normal(rows)}


def experiments(count: int, rows: int, seed: int) -> Job:
    rng = np.random.default_rng(seed)
    records = [_duffing(rows, rng) for _ in range(count)]
    return Job(records, {"input": "u", "output": "y", "dt": 0.1}, partial(_terms, [{"y", "y'", "y^3", "u"}]))


def long_record(seed: int) -> Job:
    """With a dead time, a sensor's offset and one outlier in 500 rows."""
    rng, rows = np.random.default_rng(seed), 200_000
    record = _duffing(rows, rng, delay=0.73)
    record["y"] += 5 + (rng.random(rows) < 0.002) * rng.normal(0, 3, rows)
    return Job([record], {"input": "u", "output": "y", "dt": 0.1}, partial(_terms, [{"y", "y'", "y^3", "u"}]))


def lorenz(seed: int) -> Job:
    """With an input that has no effect."""
    rng, records = np.random.default_rng(seed), []

    def rates(state: np.ndarray, _: float) -> tuple[float, float, float]:
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    for rows in (300, 250, 250):
        t = 0.02 * np.arange(rows)
        states = odeint(rates, rng.normal([0, 0, 25], 6), t, rtol=1e-10, atol=1e-10)
        states += 0.2 * rng.standard_normal(states.shape)
        records.append({"u": np.sin(2 * t + rng.uniform(0, 6)), **dict(zip("xyz", states.T, strict=True))})
    truth = [{"x", "y"}, {"x", "y", "x*z"}, {"z", "x*y"}]
    return Job(records, {"input": "u", "output": list("xyz"), "dt": 0.02}, partial(_terms, truth))


def plant(name: str, data: Path) -> Job:
    case = Case.read(data / "corpus" / f"{name}.npz")
    options = {"input": case.inputs, "output": case.outputs, "dt": case.dt}
    return Job(case.train, options, lambda result: f"test error {case.error(result):.3f}")


def jobs(data: Path, seed: int) -> dict[str, Callable[[], Job]]:
    return {
        "one_record": partial(experiments, 1, 6000, seed),
        "100_experiments": partial(experiments, 100, 60, seed),
        "150_experiments": partial(experiments, 150, 40, seed),
        "lorenz": partial(lorenz, seed),
        "long_record": partial(long_record, seed),
        **{name: partial(plant, name, data) for name in PLANTS},
    }


def timed(chosen: dict[str, Callable[[], Job]], repeats: int) -> Iterator[list[str]]:
    for name, build in chosen.items():
        job, seconds = build(), []
        for _ in range(repeats):
            began = time.process_time()
            result = ctsid.identify(job.records, workers=0, **job.options)
            seconds.append(time.process_time() - began)
        yield [name, ", ".join(f"{each:.1f}" for each in seconds), job.judged(result)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--jobs", nargs="+", choices=jobs(Path(), 0))
    arguments.add_argument("--seed", type=int, default=1000)
    arguments.add_argument("--repeats", type=int, default=2, help="the first may have kernels to compile")
    given = arguments.parse_args()
    every = jobs(given.data, given.seed)
    chosen = {name: every[name] for name in given.jobs or every}
    print_table("Awkward jobs", ["Job", "CPU seconds", "Answer"], timed(chosen, given.repeats))


if __name__ == "__main__":
    main()
