"""What the kernel's benchmarks share."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from ctsid.data.holds import Hold
from ctsid.data.records import Record
from ctsid.engine.devices import SIMULATORS, Device
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator
from ctsid.model.state_space import StateSpace

jax.config.update("jax_enable_x64", True)

Batched = Callable[[np.ndarray], np.ndarray]
"""Takes a row of parameters for each particle."""


def best_seconds(
    *jobs: Callable[[], Any], rounds: int = 5, clock: Callable[[], float] = time.process_time
) -> np.ndarray:
    """Each job's least time. They take turns, so that a busy machine slows all alike."""
    seconds = np.empty((1 + rounds, len(jobs)))
    for turn, place in np.ndindex(seconds.shape):
        started = clock()
        jobs[place]()
        seconds[turn, place] = clock() - started
    return seconds[1:].min(axis=0)


def best_rates(sides: Sequence[Batched], clouds: Sequence[np.ndarray], rounds: int = 5) -> np.ndarray:
    """Particles a second, with each side on the batch that suits it best."""
    rates = [
        len(cloud) / best_seconds(*(partial(side, cloud) for side in sides), rounds=rounds)
        for cloud in clouds
    ]
    return np.max(rates, axis=0)


def simulator(
    space: StateSpace, record: Record, hold: Hold, scales: np.ndarray, device: Device = "cpu", **settings: Any
) -> Simulator:
    samples = Samples.of([record], [hold] * record.inputs.shape[1])
    return SIMULATORS[device](space, samples, np.ones(len(space.sensors)), scales, **settings)
