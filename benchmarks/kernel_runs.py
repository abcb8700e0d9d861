"""The useful simulations a second in real runs, over JAX's rate for the same model and record.

Pin it to one core: `taskset -c 0`.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import jax

import ctsid
from benchmarks.common import print_table
from benchmarks.kernel_common import best_rates, best_seconds
from benchmarks.kernel_free_run import FULL, SIX, clouds_for, theirs
from ctsid.papers import stages
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.search import orders

RUNS: list[tuple[str, int, dict[str, Any]]] = [
    ("Posterior", 1000, {"terms": list(PAPER_TERMS)}),
    ("Posterior, 20,000 particles", 1000, {"terms": list(PAPER_TERMS), "particles": 20_000}),
    ("Posterior, 200,000 particles", 1000, {"terms": list(PAPER_TERMS), "particles": 200_000}),
    ("Posterior, 20,000 particles", 10_000, {"terms": list(PAPER_TERMS), "particles": 20_000}),
    ("Posterior", 200_000, {"terms": list(PAPER_TERMS)}),
    ("One-stage on all candidates", 1000, {"method": "one-stage"}),
    ("One-stage on all candidates", 4000, {"method": "one-stage"}),
]
"""A label, the record's length and the settings."""


def run_rows() -> Iterator[list[str]]:
    """Only the sampler's simulations count, of one model, and not those that diverged."""
    for label, rows, settings in RUNS:
        data, terms = paper_record(1000, samples=rows), FULL if "method" in settings else SIX
        place = (stages, "_superset") if "method" in settings else (orders, "sample_posterior")
        sampler, samplings = getattr(*place), []

        def timed(*arguments: Any, sampler: Any = sampler, samplings: Any = samplings) -> Any:
            started = time.process_time()
            outcome = sampler(*arguments)
            generations = getattr(outcome, "sample", outcome).generations
            useful = sum(generation.simulations - generation.diverged for generation in generations)
            samplings.append((time.process_time() - started, useful))
            return outcome

        with mock.patch.object(*place, timed):
            whole = best_seconds(partial(ctsid.identify, data, order=2, workers=0, **settings))[0]
        sampling, useful = min(samplings)
        peer = best_rates([theirs(terms, data.records[0])], clouds_for(terms, rows))[0]
        ratios = [f"{useful / seconds / peer:.1f}×" for seconds in (sampling, whole)]
        yield [label, f"{rows:,}", f"{useful:,}", f"{whole:.2f}", f"{peer:,.0f}", *ratios]


def main() -> None:
    peer = f"JAX {jax.__version__}"
    header = ["Run", "Samples", "Simulations", "Seconds", f"{peer}, a second", "While sampling", "Whole run"]
    print_table("Useful simulations a second, over JAX's", header, run_rows())


if __name__ == "__main__":
    main()
