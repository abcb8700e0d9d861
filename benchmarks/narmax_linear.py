"""What the default NARMAX search loses to a tuned ARX model where the plant is linear.

Each plant is a random stable one, with two more states than outputs, and sensor noise at 20 dB.
Both models are scored in free run, against the noise-free response to a fresh input.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import signal

from benchmarks.common import print_table
from benchmarks.narmax_measured import Signals, Task, default_search, rmse, tuned_arx
from benchmarks.systems import noisy
from ctsid.work import keyed_rng

CHANNELS = ((1, 1), (3, 1), (2, 2), (3, 3))
"""Inputs and outputs."""
ROWS = (150, 2000)
COLOURS = (0.0, 0.9)
"""The correlation of successive noise samples."""
TEST_ROWS, WARMUP = 2000, 20


def drawn(inputs: int, outputs: int, rows: int, colour: float) -> Task:
    rng, order = keyed_rng(0, f"linear plant {inputs} {outputs} {rows} {colour}"), outputs + 2
    a, b, c = (rng.normal(size=shape) for shape in ((order, order), (order, inputs), (outputs, order)))
    a *= rng.uniform(0.7, 0.95) / np.abs(np.linalg.eigvals(a)).max()
    u = rng.normal(size=(rows + TEST_ROWS, inputs))
    y = signal.dlsim((a, b, c, np.zeros((outputs, inputs)), 1), u)[1]
    measured = np.column_stack([noisy(each, 20, colour, rng) for each in y[:rows].T])
    return Task("", Signals(u[:rows], measured), [Signals(u, y).rows(rows)], WARMUP)


def table_rows() -> Iterator[list[object]]:
    for channels, rows, colour in product(CHANNELS, ROWS, COLOURS):
        task = drawn(*channels, rows, colour)
        [test] = task.tests
        ours, theirs = (
            np.mean(rmse(simulate, test, WARMUP) / test.y.std(axis=0))
            for simulate, _ in (default_search(task.train), tuned_arx(task))
        )
        yield [*channels, rows, colour, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}"]


if __name__ == "__main__":
    header = ["Inputs", "Outputs", "Rows", "Noise colour", "ctsid", "Linear ARX", "Ratio"]
    print_table("Free-run error over the output's deviation", header, table_rows())
