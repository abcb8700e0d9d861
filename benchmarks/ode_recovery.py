"""How often the default method finds the right equation, and whether its intervals hold the truth."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from ctsid.selection import starts
from msgspec import structs

import ctsid
from benchmarks.common import print_table
from benchmarks.systems import DEVELOPMENT, UNSEEN, Known, noisy
from ctsid.data.records import Dataset
from ctsid.errors import CtsidError
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.work import keyed_rng

PAPER_CASES = ((20, 1000), (10, 1000), (10, 4000))
"""Signal-to-noise ratio in dB, and samples."""
_ABLATED = ("Lightly damped Duffing", "Bistable Duffing", "Forced Van der Pol", "Third-order servo")

identify = partial(ctsid.identify, workers=0)


def is_exact(result: Any, order: int, terms: dict[str, float]) -> bool:
    found = {term.name for term in result.equations[0].terms}
    return (
        result.model.template.order == order and found == set(terms) and not (result.offsets or result.delays)
    )


def success(
    records: list[Dataset], order: int, terms: dict[str, float], /, **settings: Any
) -> tuple[int, float]:
    """The number of exact answers, and the median CPU seconds. A run that fails counts as wrong."""
    exact, seconds = 0, []
    for record in records:
        started = time.process_time()
        try:
            exact += is_exact(identify(record, **settings), order, terms)
        except CtsidError as error:
            print(f"<!-- failed: {error} -->")
        seconds.append(time.process_time() - started)
    return exact, float(np.median(seconds))


def paper(seeds: range, options: argparse.Namespace) -> None:
    cases = [[paper_record(seed, *case) for seed in seeds] for case in PAPER_CASES]
    rows = []
    for method in options.methods:
        counts = [success(records, 2, PAPER_TERMS, order=2, method=method) for records in cases]
        rows.append([method, *(f"{exact} ({seconds:.2f} s)" for exact, seconds in counts)])
    print_table(
        "The paper's system, order given (median CPU time)",
        [f"Exact of {len(seeds)}", *(f"{snr} dB, {count:,} samples" for snr, count in PAPER_CASES)],
        rows,
    )


def systems(chosen: dict[str, Known], seeds: range, options: argparse.Namespace) -> None:
    rows, total = [], 0
    for name, system in chosen.items():
        exact, seconds = success([system.record(seed) for seed in seeds], system.order, system.terms)
        rows.append([name, system.order, len(system.terms), f"{exact} of {len(seeds)}", f"{seconds:.1f}"])
        total += exact
    rows.append(["All", "", "", f"{total / len(seeds) / len(chosen):.0%}", ""])
    print_table(
        "Default settings at 20 dB",
        ["System", "Order", "Terms", "Right order and terms", "Median CPU s"],
        rows,
    )


def _renoised(clean: Dataset, seed: int, colour: float) -> Dataset:
    [record] = clean.records
    outputs = noisy(record.outputs[:, 0], 20, colour, keyed_rng(seed, "coverage"))[:, None]
    return structs.replace(clean, records=(structs.replace(record, outputs=outputs),))


def coverage(seeds: range, options: argparse.Namespace) -> None:
    """On the paper's system at 20 dB. A true term that the search left out counts as a miss."""
    clean = [paper_record(seed, np.inf) for seed in seeds]
    given = {"terms": list(PAPER_TERMS)}
    rows = []
    for label, colour, settings in (
        ("White noise, terms given", 0.0, given),
        ("White noise, terms searched", 0.0, {}),
        ("AR(0.9) noise, terms given", 0.9, given),
        ("AR(0.9) noise, terms searched", 0.9, {}),
    ):
        held, reported = [], 0
        for seed, data in zip(seeds, clean, strict=True):
            terms = identify(_renoised(data, seed, colour), order=2, seed=seed, **settings).equations[0].terms
            inside = {
                term.name: term.q05 <= PAPER_TERMS[term.name] <= term.q95
                for term in terms
                if term.name in PAPER_TERMS
            }
            held.append([inside.get(name, False) for name in PAPER_TERMS])
            reported += len(inside)
        shares = np.mean(held, axis=0)
        rows.append(
            [
                label,
                f"{shares.mean():.1%}",
                f"{shares.min():.0%} to {shares.max():.0%}",
                f"{np.sum(held) / reported:.1%}",
            ]
        )
    print_table(
        "Coverage",
        [f"90% intervals, {len(seeds)} records", "Hold the truth", "By term", "Of true terms found"],
        rows,
    )


def pure_noise(seeds: range, options: argparse.Namespace) -> None:
    spurious = 0
    for seed in seeds:
        inputs = paper_record(seed).records[0].inputs[:, 0]
        table = {"u": inputs, "y": keyed_rng(seed, "pure noise").standard_normal(len(inputs))}
        result = identify(table, input="u", output="y", dt=0.01)
        spurious += any("u" in term.name for term in result.equations[0].terms)
    print_table(
        "Pure noise", ["Records of pure noise", "Models with an input term"], [[len(seeds), spurious]]
    )


@contextmanager
def _without(*targets: tuple[str, Any]) -> Iterator[None]:
    (name, replacement), *rest = targets
    with mock.patch(name, replacement), _without(*rest) if rest else nullcontext():
        yield


def ablation(seeds: range, options: argparse.Namespace) -> None:
    from ctsid.pipelines.ode.tracks import Track

    regression = (
        "ctsid.pipelines.ode.families.regression_guesses",
        lambda *given: [starts.stable_guess(*given)],
    )
    superset = ("ctsid.pipelines.identify.sample_superset", lambda *_: None)
    searched = Track.searched
    no_moves = (
        "ctsid.pipelines.ode.tracks.Track.searched",
        lambda track, effort, *limit: searched(track, effort._replace(rounds=0), *limit),
    )
    variants: dict[str, Callable[[], Any]] = {
        "Everything": nullcontext,
        "No regression starts": partial(_without, regression),
        "No superset or pooling": partial(_without, superset),
        "Neither": partial(_without, regression, superset),
        "No BIC search": partial(_without, no_moves),
        "No search, and no superset or pooling": partial(_without, no_moves, superset),
        "No search, and no regression starts": partial(_without, no_moves, regression),
    }
    cases = {"Paper, 10 dB": ([paper_record(seed, 10) for seed in seeds], 2, PAPER_TERMS)}
    for name in _ABLATED:
        system = DEVELOPMENT[name]
        cases[name] = ([system.record(seed) for seed in seeds], system.order, system.terms)
    rows = []
    for label, variant in variants.items():
        with variant():
            counts = [success(*case, order=case[1], particles=100)[0] for case in cases.values()]
        rows.append([label, *counts, sum(counts)])
    print_table("Ablation", [f"Exact of {len(seeds)}, order given", *cases, "All"], rows)


PARTS: dict[str, tuple[Callable[[range, argparse.Namespace], None], int]] = {
    "paper": (paper, 50),
    "systems": (partial(systems, DEVELOPMENT), 20),
    "unseen": (partial(systems, UNSEEN), 20),
    "coverage": (coverage, 200),
    "noise": (pure_noise, 20),
    "ablation": (ablation, 10),
}
"""Each part, with its number of records."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--records", type=int, help="Instead of each part's own number.")
    parser.add_argument("--methods", nargs="+", default=["auto", "two-stage", "one-stage", "dctm"])
    options = parser.parse_args()
    for name in options.parts:
        part, records = PARTS[name]
        part(range(options.first_seed, options.first_seed + (options.records or records)), options)


if __name__ == "__main__":
    main()
