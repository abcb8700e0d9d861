"""The free run's misfit on a CUDA card, beside JAX's float64 on the same card.

Both sides start from parameters in the host's memory and end with misfits there. ctsid's time includes its
check against the CPU.
"""

import sys
import time
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from benchmarks.common import print_table
from benchmarks.kernel_common import best_seconds
from benchmarks.kernel_free_run import FULL, SIX, cloud_for, free_run, theirs
from ctsid.engine import card
from ctsid.engine.devices import CardSimulator
from ctsid.pipelines.demo import paper_record

PARTICLES = 100_000


def misfits(run: CardSimulator, thetas: np.ndarray) -> np.ndarray:
    """Never the CPU's in their place."""
    return (run.checked_sums(thetas) or sys.exit("The card disagrees with the CPU.")).misfits[:, 0]


def table_rows(particles: int) -> Iterator[list[str]]:
    record = paper_record(1000).records[0]
    for terms in (SIX, FULL):
        cloud, peer = cloud_for(terms, particles), theirs(terms, record)
        for precision, tolerance in (("float64", 1e-8), ("float32", 1e-4)):
            kernel = partial(misfits, free_run(terms, record, precision=precision, device="cuda"), cloud)
            np.testing.assert_allclose(kernel(), peer(cloud), rtol=tolerance)
            rate, peer_rate = particles / best_seconds(kernel, partial(peer, cloud), clock=time.perf_counter)
            figures = [f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}×"]
            yield [f"{len(terms)} terms, {precision}", *figures]


def main() -> None:
    if reason := card.why_unavailable():
        sys.exit(f"ctsid cannot use a card: {reason}.")
    if jax.default_backend() != "gpu" or card.is_simulated():
        sys.exit("Both sides need the real card. JAX's support for it is the package jax[cuda13].")
    title = f"1,000 RK4 steps, {PARTICLES:,} particles, {jax.devices()[0].device_kind}"
    print_table(title, ["Simulations/s", "ctsid", f"JAX {jax.__version__}", "Ratio"], table_rows(PARTICLES))
