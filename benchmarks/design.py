"""What a designed experiment gains over random ones, after really refitting on SciPy's simulation of each.

python -m benchmarks.design [widths] [bounds] [structure] [--seeds N] [--systems NAME ...]

A first experiment is identified with no help. Each second one starts from rest, is as long, and has the same
sensor noise. Random inputs come from this file, and owe nothing to the product's:

- noise: every sample uniform within the bounds;
- steps: uniform levels, at whichever of three step lengths turns out best;
- binary: the same between the two bounds, which no random input beats for power.

One whose true output passes a bound, or escapes, is scaled down until it does not.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.stats import fisher_exact, gmean

import ctsid
from benchmarks.common import print_table
from benchmarks.systems import DEVELOPMENT, UNSEEN, Known
from ctsid.data.records import Dataset, Record
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.work import keyed_rng

DWELLS = (4, 12, 36)
"""The random inputs' mean step lengths, in rows."""
REPEATS = 5
SYSTEMS = DEVELOPMENT | UNSEEN
WIDTHS = (
    "Bilinear lag",
    "Lightly damped Duffing",
    "Forced Van der Pol",
    "Lead with a square",
    "Third-order servo",
    "Logistic growth, stepped input",
    "Parametric drive",
    "Three lags with nonlinear damping",
)
PAPER = Known(2, PAPER_TERMS, 0.01, None)

Signal = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Rig:
    plant: Known
    noise: float
    amplitude: float
    limits: tuple[float, float] | None = None
    """On the output."""

    @property
    def time(self) -> np.ndarray:
        return self.plant.dt * np.arange(self.plant.samples)

    @property
    def bound(self) -> dict[str, tuple[float, float]]:
        return {"u": (-self.amplitude, self.amplitude)} | ({"y": self.limits} if self.limits else {})

    def truth(self, inputs: np.ndarray) -> np.ndarray:
        """NaN if the plant escapes."""
        with warnings.catch_warnings(action="error"):
            try:
                settling = self.plant.response(self.time, np.zeros(len(inputs)), np.zeros(self.plant.order))
                return self.plant.response(self.time, inputs, np.eye(self.plant.order)[0] * settling[-1])
            except (Warning, OverflowError):
                return np.full(len(inputs), np.nan)

    def holds(self, outputs: np.ndarray) -> bool:
        low, high = self.limits or (-1e3, 1e3)
        return bool(np.all((low <= outputs) & (outputs <= high)))

    def measured(self, inputs: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> Dataset:
        outputs = truth + self.noise * rng.standard_normal(len(truth))
        return Dataset(
            (Record(self.time, inputs[:, None], outputs[:, None]),), ("u",), ("y",), "t", self.plant.dt
        )

    def random(self, signal: Signal, rng: np.random.Generator) -> Dataset:
        inputs = self.amplitude * signal(rng)
        while not self.holds(truth := self.truth(inputs)):
            inputs = 0.9 * inputs
        return self.measured(inputs, truth, rng)

    @property
    def hold(self) -> str:
        return "zero" if self.plant.held else "cubic"


def steps(rig: Rig, dwell: float, binary: bool, rng: np.random.Generator) -> np.ndarray:
    """For a plant that is driven smoothly, rounded over three samples, or the spline would ring."""
    rows = rig.plant.samples
    levels = rng.choice([-1.0, 1.0], rows) if binary else rng.uniform(-1, 1, rows)
    values = np.repeat(levels, rng.geometric(1 / dwell, rows))[:rows]
    return values if rig.plant.held or dwell == 1 else np.convolve(values, [1 / 6, 4 / 6, 1 / 6], "same")


def widths_after(rig: Rig, data: Dataset | list[Dataset]) -> float:
    """The geometric mean of the 90% intervals' widths, with the true terms given."""
    terms = ", ".join(rig.plant.terms)
    result = ctsid.identify(data, order=rig.plant.order, terms=terms, hold=rig.hold, workers=0)
    return gmean([np.inf if row.q05 is None else row.q95 - row.q05 for row in result.equations[0].terms])


def first_experiment(name: str, seed: int, snr_db: float = 20.0) -> tuple[Rig, Dataset]:
    """The bound on the input is the furthest that the first experiment's went."""
    plant = SYSTEMS[name]
    data, clean = plant.record(seed, snr_db), plant.record(seed, np.inf).records[0]
    return Rig(plant, clean.outputs.std() * 10 ** (-snr_db / 20), float(np.abs(clean.inputs).max())), data


def compared(rig: Rig, first: Dataset, seed: int) -> list[str]:
    fitted, rng = ctsid.identify(first, workers=0), keyed_rng(seed, "second experiments")
    started = time.process_time()
    design = ctsid.design(fitted, rows=rig.plant.samples, bound=rig.bound, seed=seed, workers=0)
    seconds, inputs = time.process_time() - started, design.inputs[:, 0]
    second = rig.measured(inputs, truth := rig.truth(inputs), rng)
    alone, together = widths_after(rig, second), widths_after(rig, [first, second])

    def best(binary: bool, dwells: tuple[int, ...]) -> tuple[float, list[Dataset]]:
        signals = (partial(steps, rig, dwell, binary) for dwell in dwells)
        groups = ([rig.random(signal, rng) for _ in range(REPEATS)] for signal in signals)
        scored = ((float(np.median([widths_after(rig, each) for each in group])), group) for group in groups)
        return min(scored, key=lambda pair: pair[0])

    noise, uniform, binary = best(False, (1,)), best(False, DWELLS), best(True, DWELLS)
    joined = np.median([widths_after(rig, [first, each]) for each in uniform[1]])
    figures = (
        *(alone / each[0] for each in (noise, uniform, binary)),
        together / joined,
        design.gain["of_random"],
    )
    return [*(f"{x:.2f}" for x in figures), "yes" if rig.holds(truth) else "NO", f"{seconds:.1f}"]


def widths(names: list[str], seeds: range, bounded: bool) -> None:
    def rows() -> Iterator[list[str]]:
        for name in names:
            for seed in seeds:
                rig, first = first_experiment(name, seed)
                outputs = SYSTEMS[name].record(seed, np.inf).records[0].outputs
                limits = (float(outputs.min()), float(outputs.max())) if bounded else None
                yield [name, *compared(replace(rig, limits=limits), first, seed)]

    print_table(
        "The designed input's widths over the median random input's"
        + ", with the output bounded to its range in the first experiment" * bounded,
        (
            "System",
            "Noise",
            "Steps",
            "Binary",
            "Steps, both records fitted",
            "Forecast of that",
            "Safe",
            "CPU s",
        ),
        rows(),
    )


def structure(seeds: range) -> None:
    """The paper's system, which escapes under many inputs within its bounds. No output bound is given."""
    exact: dict[str, list[list[bool]]] = {}
    escapes = 0

    def is_exact(data: Dataset | list[Dataset]) -> bool:
        [equation] = ctsid.identify(data, order=2, workers=0).equations
        return {row.name for row in equation.terms} == set(PAPER_TERMS)

    for seed in seeds:
        first, clean = paper_record(seed, 10.0), paper_record(seed, np.inf).records[0]
        rig, rng = Rig(PAPER, clean.outputs.std() * 10**-0.5, 1.0), keyed_rng(seed, "second experiments")
        design = ctsid.design(
            ctsid.identify(first, order=2, workers=0), bound=rig.bound, seed=seed, workers=0
        )
        truth, again = rig.truth(design.inputs[:, 0]), paper_record(10_000 + seed, np.inf).records[0]
        seconds = {
            "Designed": rig.measured(design.inputs[:, 0], truth, rng) if rig.holds(truth) else None,
            "The paper's random input": rig.measured(again.inputs[:, 0], again.outputs[:, 0], rng),
            **{
                f"Random steps of {n} rows": rig.random(partial(steps, rig, n, False), rng)
                for n in DWELLS[1:]
            },
        }
        escapes += seconds["Designed"] is None
        for name, second in seconds.items():
            own = [False, False] if second is None else [is_exact(second), is_exact([first, second])]
            exact.setdefault(name, []).append(own)
    counts, total = {name: np.sum(own, axis=0) for name, own in exact.items()}, len(seeds)

    def against(count: int) -> str:
        table = [[own, total - own] for own in (counts["Designed"][0], count)]
        return f"{fisher_exact(table, alternative='greater').pvalue:.2g}"

    print_table(
        f"Exact structures of {total} on the paper's system at 10 dB. Designs that escaped: {escapes}",
        ("Second experiment", "Alone", "With the first", "Fisher's p, alone"),
        ([name, *own, against(own[0]) if name != "Designed" else ""] for name, own in counts.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["widths", "bounds", "structure"])
    parser.add_argument("--seeds", type=int, help="by default 1 for each system, and 30 for the structure")
    parser.add_argument("--systems", nargs="+", choices=list(SYSTEMS), default=WIDTHS, metavar="NAME")
    given = parser.parse_args()
    for part in given.parts:
        if part == "structure":
            structure(range(given.seeds or 30))
        else:
            widths(given.systems, range(given.seeds or 1), bounded={"widths": False, "bounds": True}[part])


if __name__ == "__main__":
    main()
