"""The default ODE method on one page: recovery, coverage, disturbed plants, measured records and speed.

It uses the documented interface only, so the same file scores any release.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.corpus import Case
from benchmarks.disturbed import DISTURBED
from benchmarks.systems import DEVELOPMENT, UNSEEN, noisy
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.work import keyed_rng

PAPER_CASES = ((20, 1000), (10, 1000), (10, 4000))
"""Signal-to-noise ratio in dB, and samples."""
CHANNELS = {"time": "t", "input": "u", "output": "y"}


class Trial(NamedTuple):
    exact: bool
    held: list[bool]
    """For each true term, whether its interval holds the truth. One that was left out does not."""
    half_widths: list[float]
    seconds: float


def trial(data: Any, true_order: int, truth: dict[str, float], **settings: Any) -> Trial:
    started = time.process_time()
    try:
        result = ctsid.identify(data, workers=0, **settings)
    except ctsid.CtsidError as error:
        print(f"<!-- failed: {error} -->")
        return Trial(False, [False] * len(truth), [np.nan] * len(truth), time.process_time() - started)
    seconds = time.process_time() - started
    right_order = result.summary()["order"] == true_order
    terms = {term.name: term for term in result.equations[0].terms if right_order and term.q05 is not None}
    exact = set(terms) == set(truth) and not (result.offsets or result.delays)
    if not exact and "--verbose" in sys.argv:
        print(f"<!-- {result.equations[0]} {[row.name for row in (*result.offsets, *result.delays)]} -->")
    held = [name in terms and terms[name].q05 <= value <= terms[name].q95 for name, value in truth.items()]
    widths = [(terms[name].q95 - terms[name].q05) / 2 if name in terms else np.nan for name in truth]
    return Trial(exact, held, widths, seconds)


def tabulate(title: str, cases: Iterator[tuple[str, list[Trial]]]) -> None:
    def row(name: str, trials: list[Trial]) -> list[object]:
        held = [each for trial in trials for each in trial.held]
        exact, seconds = sum(trial.exact for trial in trials), np.median([trial.seconds for trial in trials])
        return [name, f"{exact} of {len(trials)}", f"{np.mean(held):.0%}", f"{seconds:.2f}"]

    def rows() -> Iterator[list[object]]:
        every = []
        for name, trials in cases:
            every += trials
            yield row(name, trials)
        yield row("All", every)

    print_table(title, ["Case", "Exact", "90% intervals hold", "Median CPU s"], rows())


def chosen(cases: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    return {name: case for name, case in cases.items() if options.only.lower() in name.lower()}


def paper(seeds: range, options: argparse.Namespace) -> None:
    def trials(case: tuple[int, int]) -> list[Trial]:
        settings = {"order": 2, "method": options.method}
        return [trial(paper_record(seed, *case), 2, PAPER_TERMS, **settings) for seed in seeds]

    cases = chosen({f"{snr} dB, {rows:,} samples": (snr, rows) for snr, rows in PAPER_CASES}, options)
    tabulate("The paper's system, order given", ((name, trials(case)) for name, case in cases.items()))


def systems(seeds: range, options: argparse.Namespace) -> None:
    cases = (
        (name, [trial(system.record(seed), system.order, system.terms) for seed in seeds])
        for name, system in chosen(DEVELOPMENT | UNSEEN, options).items()
    )
    tabulate("Order and terms at 20 dB", cases)


def coverage(seeds: range, options: argparse.Namespace) -> None:
    def trials(colour: float, **settings: Any) -> Iterator[Trial]:
        for seed in seeds:
            [clean] = paper_record(seed, np.inf).records
            y = noisy(clean.outputs[:, 0], 20, colour, keyed_rng(seed, "coverage"))
            data = {"t": clean.time, "u": clean.inputs[:, 0], "y": y}
            yield trial(data, 2, PAPER_TERMS, **CHANNELS, order=2, seed=seed, **settings)

    given = {"terms": list(PAPER_TERMS)}
    cases = {
        "White noise, terms given": trials(0.0, **given),
        "White noise, terms searched": trials(0.0),
        "AR(0.9) noise, terms given": trials(0.9, **given),
        "AR(0.9) noise, terms searched": trials(0.9),
    }
    tabulate(
        "Coverage on the paper's system", ((name, list(t)) for name, t in chosen(cases, options).items())
    )


def inclusion(seeds: range, options: argparse.Namespace) -> None:
    """On the paper's system where terms are in doubt: under white noise at 10 dB, and AR(0.9) at 20 dB."""
    pairs = []
    for seed in seeds:
        [clean] = paper_record(seed, np.inf).records
        for snr, colour in ((10, 0.0), (20, 0.9)):
            y = noisy(clean.outputs[:, 0], snr, colour, keyed_rng(seed, "inclusion"))
            data = {"t": clean.time, "u": clean.inputs[:, 0], "y": y}
            chances = ctsid.identify(data, **CHANNELS, order=2, workers=0).selection.inclusion
            pairs += [(chance, name in PAPER_TERMS) for name, chance in chances.items()]
    stated, true = np.array(pairs).T
    bins = np.digitize(stated, [0.1, 0.3, 0.5, 0.7, 0.9])
    rows = (
        [f"{stated[own].mean():.1%}", f"{true[own].mean():.1%}", int(own.sum())]
        for own in (bins == each for each in np.unique(bins))
    )
    print_table("Inclusion probabilities", ["Stated, mean", "True", "Candidates"], rows)


def disturbed(seeds: range, options: argparse.Namespace) -> None:
    settings = CHANNELS | {"hold": "zero"}
    cases = (
        (name, [trial(plant.record(seed), plant.order, plant.terms, **settings) for seed in seeds])
        for name, plant in chosen(DISTURBED, options).items()
    )
    tabulate("Plants with process noise", cases)


def pure_noise(seeds: range, options: argparse.Namespace) -> None:
    spurious = 0
    for seed in seeds:
        inputs = paper_record(seed).records[0].inputs[:, 0]
        table = {"u": inputs, "y": keyed_rng(seed, "pure noise").standard_normal(len(inputs))}
        result = ctsid.identify(table, input="u", output="y", dt=0.01, workers=0)
        spurious += any("u" in term.name for term in result.equations[0].terms)
    print_table("Pure noise", ["Records", "Models with an input term"], [[len(seeds), spurious]])


def _corpus_row(path: Any, limit: float) -> list[object]:
    case = Case.read(path)

    def give_up(*_: object) -> None:
        raise TimeoutError

    started = time.process_time()
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        result = ctsid.identify(case.train, input=case.inputs, output=case.outputs, dt=case.dt, workers=0)
    except TimeoutError:
        return [path.stem, "", "no answer", f"over {limit:.0f}"]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - started
    if "--verbose" in sys.argv:
        print(f"<!--\n{result}\n-->")
    return [path.stem, result.form, f"{case.error(result):.4f}", f"{seconds:.0f}"]


def measured(seeds: range, options: argparse.Namespace) -> None:
    paths = chosen({path.stem: path for path in sorted(options.data.glob("corpus/*.npz"))}, options)
    rows = (_corpus_row(path, options.limit) for path in paths.values())
    print_table("Measured records", ["Record", "Form", "Relative free-run test error", "CPU s"], rows)


def speed(seeds: range, options: argparse.Namespace) -> None:
    """The peers need an environment of their own."""
    subprocess.run(["./run", "--peers", "python", "-m", "benchmarks.kernel"], check=True)


PARTS: dict[str, tuple[Callable[[range, argparse.Namespace], None], int]] = {
    "paper": (paper, 50),
    "systems": (systems, 20),
    "coverage": (coverage, 100),
    "inclusion": (inclusion, 50),
    "disturbed": (disturbed, 50),
    "noise": (pure_noise, 20),
    "measured": (measured, 1),
    "speed": (speed, 1),
}
"""Each part, with its number of records."""


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--only", default="", help="only the cases whose name holds this")
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--records", type=int, help="instead of each part's own number")
    arguments.add_argument("--method", default="auto", help="for the paper's system")
    arguments.add_argument("--limit", type=float, default=180, help="CPU seconds for a measured record")
    arguments.add_argument("--verbose", action="store_true", help="show the wrong and the measured models")
    options = arguments.parse_args()
    for name in options.parts:
        part, records = PARTS[name]
        part(range(options.first_seed, options.first_seed + (options.records or records)), options)


if __name__ == "__main__":
    main()
