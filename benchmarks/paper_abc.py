"""The ABC paper's experiment over many records: its Table 1, and its test of order 2 against order 3.

`--parts silverbox` runs the two-stage method on the measured Silverbox file instead.
"""

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ctsid
from benchmarks.common import parser, print_table
from ctsid.pipelines.demo import PAPER_TERMS, paper_record

METHODS = ("dctm", "one-stage", "two-stage")
PUBLISHED = {
    (20, "dctm"): "6 true, 0 false",
    (20, "one-stage"): "4 true, 0 false",
    (20, "two-stage"): "6 true, 0 false",
    (10, "dctm"): "3 true, 2 false",
    (10, "one-stage"): "3 true, 0 false",
    (10, "two-stage"): "6 true, 0 false",
}
"""The terms in the paper's Table 1, which reports one record."""
STRONG_EVIDENCE = 10.0


class Trial(NamedTuple):
    result: Any
    seconds: float
    error: float
    """The free run's RMS distance from the noise-free output, over that output's deviation."""

    @property
    def terms(self) -> dict[str, Any]:
        return {term.name: term for term in self.result.equations[0].terms}

    @property
    def piled(self) -> bool:
        return any("piles up" in warning for warning in self.result.warnings)


def trial(seed: int, snr_db: float, method: str, schedule: str, **settings: Any) -> Trial:
    data, truth = paper_record(seed, snr_db), paper_record(seed, math.inf).records[0].outputs
    settings = {"order": 2, **settings} | ({} if method == "dctm" else {"schedule": schedule})
    started = time.process_time()
    result = ctsid.identify(data, output="y", input="u", method=method, seed=seed, workers=0, **settings)
    seconds = time.process_time() - started
    # With no warm-up, a simulation starts from the state that the method estimated.
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.sqrt(np.mean((result.model.simulate(data, 0)[0] - truth) ** 2)) / truth.std()
    return Trial(result, seconds, float(np.nan_to_num(error, nan=math.inf)))


def structures(options: argparse.Namespace) -> None:
    cells = {
        (snr, method): [trial(seed, snr, method, options.schedule) for seed in options.records]
        for snr in options.snr
        for method in options.methods
    }
    print_table(
        f"Structure, {options.seeds} records, {options.schedule} schedule",
        [
            *("SNR", "Method", "The paper's run", "Exact", "All six true terms", "True terms, mean"),
            *("False terms, mean", "Error, median", "Warned of a bound", "CPU s, median"),
        ],
        (
            [f"{snr} dB", method, PUBLISHED[snr, method], *_rates(trials)]
            for (snr, method), trials in cells.items()
        ),
    )
    print_table(
        "Each true term: its median estimate, and in how many records it was selected",
        ["Term", "Truth", *(f"{method}, {snr} dB" for snr, method in cells)],
        (
            [f"`{name}`", f"{truth:g}", *(_estimates(trials, name) for trials in cells.values())]
            for name, truth in PAPER_TERMS.items()
        ),
    )


def _rates(trials: Sequence[Trial]) -> list[object]:
    true = np.array([len(each.terms.keys() & PAPER_TERMS) for each in trials])
    false = np.array([len(each.terms) for each in trials]) - true
    return [
        np.sum((true == len(PAPER_TERMS)) & (false == 0)),
        np.sum(true == len(PAPER_TERMS)),
        f"{true.mean():.1f}",
        f"{false.mean():.1f}",
        f"{np.median([each.error for each in trials]):.1%}",
        sum(each.piled for each in trials),
        f"{np.median([each.seconds for each in trials]):.2f}",
    ]


def _estimates(trials: Sequence[Trial], name: str) -> str:
    values = [each.terms[name].estimate for each in trials if name in each.terms]
    return f"{np.median(values):.2f} ({len(values)})" if values else "(0)"


def parameters(options: argparse.Namespace) -> None:
    def row(snr: float) -> list[object]:
        trials = [
            trial(seed, snr, "two-stage", options.schedule, terms=", ".join(PAPER_TERMS))
            for seed in options.records
        ]
        terms = [term for each in trials for term in each.terms.values()]
        return [
            f"{snr} dB",
            f"{np.mean([term.q05 <= PAPER_TERMS[term.name] <= term.q95 for term in terms]):.0%}",
            f"{np.mean([term.q05 <= 0 <= term.q95 for term in terms]):.0%}",
            *_rates(trials)[4:],
        ]

    print_table(
        f"Algorithm 1 on the true terms, {options.seeds} records, {options.schedule} schedule",
        [
            *("SNR", "90% intervals that hold the truth", "That hold zero"),
            *("Error, median", "Warned of a bound", "CPU s, median"),
        ],
        map(row, options.snr),
    )


def orders(options: argparse.Namespace) -> None:
    def row(snr: float) -> list[object]:
        trials = [trial(seed, snr, "two-stage", options.schedule, order=(2, 3)) for seed in options.records]
        chances = np.array([each.result.order_probabilities["2"] for each in trials])
        strong = STRONG_EVIDENCE / (1 + STRONG_EVIDENCE)
        return [
            f"{snr} dB",
            np.sum(chances > 0.5),
            np.sum(chances > strong),
            np.sum(chances < 1 - strong),
            sum(not each.result.log_evidence for each in trials),
            f"{np.median([each.seconds for each in trials]):.1f}",
        ]

    print_table(
        f"Order 2 against 3, two-stage, {options.seeds} records (the paper's run at 10 dB: 14.4 for order 2)",
        [
            *("SNR", "Order 2 chosen", f"Bayes factor over {STRONG_EVIDENCE:g} for order 2", "For order 3"),
            *("An order diverged", "CPU s, median"),
        ],
        map(row, options.snr),
    )


def silverbox(options: argparse.Namespace) -> None:
    print_table(
        "Two-stage on the Silverbox's training rows",
        ["Options", "Equation", "Multisine test RMSE, mV", "Simulations", "CPU s"],
        _silverbox_rows(options.data / "silverbox" / "SNLS80mV.csv", options.schedule),
    )


def _silverbox_rows(path: Path, schedule: str) -> Iterator[list[object]]:
    whole = ctsid.read(path, input="V1", output="V2", dt=1 / 610.35).records[0]
    train, test = (
        {"u": whole.inputs[rows, 0], "y": whole.outputs[rows, 0]}
        for rows in (slice(40650, 105712), slice(105712, 127400))
    )
    channels: dict[str, Any] = {"input": "u", "output": "y", "dt": 1 / 610.35}
    choices: list[dict[str, Any]] = [{"order": 2, "terms": "1, y, y', y^3, u"}, {}]
    for settings in choices:
        started = time.process_time()
        result = ctsid.identify(
            train, **channels, method="two-stage", schedule=schedule, workers=0, **settings
        )
        seconds = time.process_time() - started
        errors = result.model.simulate(ctsid.read(test, **channels), 50)[0][50:, 0] - test["y"][50:]
        yield [
            " ".join(f"`--{name} {value}`" for name, value in settings.items()) or "none",
            f"`{result.equations[0]}`",
            f"{1e3 * np.sqrt(np.mean(errors**2)):.3f}",
            f"{result.simulations:,}",
            f"{seconds:.0f}",
        ]


def main() -> None:
    parts = {part.__name__: part for part in (structures, parameters, orders, silverbox)}
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=20)
    arguments.add_argument("--schedule", choices=["adaptive", "paper"], default="adaptive")
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:-1])
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--snr", type=int, nargs="+", choices=[20, 10], default=[20, 10], help="in dB")
    arguments.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="for the structures"
    )
    options = arguments.parse_args()
    options.records = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
