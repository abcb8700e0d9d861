"""The useful simulations a second in real runs, over JAX's rate for the same model and record.

JAX takes one RK4 step a row. A run may find that its accuracy needs more, so the last column compares steps.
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
from benchmarks.kernel_common import best_seconds
from benchmarks.kernel_free_run import FULL, SIX, clouds_for, theirs
from ctsid.estimation import posterior
from ctsid.papers import stages
from ctsid.pipelines.demo import PAPER_TERMS, paper_record

RUNS: list[tuple[str, int, dict[str, Any]]] = [
    ("Posterior", 1000, {"terms": list(PAPER_TERMS)}),
    ("Posterior, 20,000 particles", 1000, {"terms": list(PAPER_TERMS), "particles": 20_000}),
    ("Posterior, 200,000 particles", 1000, {"terms": list(PAPER_TERMS), "particles": 200_000}),
    ("Posterior, 20,000 particles", 10_000, {"terms": list(PAPER_TERMS), "particles": 20_000}),
    # So long a record is sampled only on request. Otherwise it gets Laplace's approximation.
    ("Posterior, 1,000 particles", 200_000, {"terms": list(PAPER_TERMS), "particles": 1000}),
    ("One-stage on all candidates", 1000, {"method": "one-stage"}),
    ("One-stage on all candidates", 4000, {"method": "one-stage"}),
]
"""A label, the record's length and the settings."""


def run_rows(rounds: int = 3) -> Iterator[list[str]]:
    """Only the sampler's simulations count, of one model, and not those that diverged."""
    for label, rows, settings in RUNS:
        data, terms = paper_record(1000, samples=rows), FULL if "method" in settings else SIX
        place = (stages, "_superset") if "method" in settings else (posterior, "sample_posterior")
        sampler, samplings = getattr(*place), []

        def timed(*arguments: Any, sampler: Any = sampler, samplings: Any = samplings) -> Any:
            started = time.process_time()
            outcome = sampler(*arguments)
            generations = getattr(outcome, "sample", outcome).generations
            useful = sum(generation.simulations - generation.diverged for generation in generations)
            solver = outcome.solver if hasattr(outcome, "solver") else arguments[0][0].posterior.fit.solver
            samplings.append((time.process_time() - started, useful, solver.least_steps))
            return outcome

        job = partial(ctsid.identify, data, order=2, workers=0, **settings)
        with mock.patch.object(*place, timed):
            peer, clouds = theirs(terms, data.records[0]), clouds_for(terms, rows)
            whole, *seconds = best_seconds(job, *(partial(peer, cloud) for cloud in clouds), rounds=rounds)
        rate = max(len(cloud) / each for cloud, each in zip(clouds, seconds, strict=True))
        sampling, useful, steps = min(samplings)
        ratios = [useful / each / rate for each in (sampling, whole, whole / steps)]
        figures = [f"{rows:,}", steps, f"{useful:,}", f"{sampling:.2f}", f"{whole:.2f}", f"{rate:,.0f}"]
        yield [label, *figures, *(f"{ratio:.1f}×" for ratio in ratios)]


def main() -> None:
    peer = f"JAX {jax.__version__}"
    header = ["Run", "Samples", "Steps a row", "Simulations", "Sampling, s", "Whole, s", f"{peer}, a second"]
    header += ["While sampling", "Whole run", "Whole run, by steps"]
    print_table("Useful simulations a second, over JAX's", header, run_rows())


if __name__ == "__main__":
    main()
