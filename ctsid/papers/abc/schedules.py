"""How ABC-SMC's threshold falls. A schedule sees the generations so far, of which the first is the pilot."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

FIRST, LAST = 2.0, 1.2
"""The paper's first and last thresholds, in units of the least distance d_min."""

_SURVIVING = 0.5
"""The share of a generation that the next threshold still admits."""
_PATIENCE = 3
_NOTICEABLE_FALL = 0.01


class Stop(NamedTuple):
    converged: bool
    reason: str
    """Completes the sentence "The sampler ..."."""


class Schedule(Protocol):
    @property
    def generations(self) -> int:
        """The most that may follow the pilot."""

    def after(self, distances: Sequence[np.ndarray], threshold: float) -> float | Stop:
        """What follows generations with these accepted distances, the last at this threshold."""


class PilotSchedule(NamedTuple):
    """The paper's: equal ratios from 2 down to 1.2 times the pilot's least distance."""

    generations: int = 10

    def after(self, distances: Sequence[np.ndarray], threshold: float) -> float | Stop:
        done = len(distances) - 1
        if done == self.generations:
            return Stop(True, f"reached {LAST} times the pilot's least distance")
        return float(distances[0].min() * np.geomspace(FIRST, LAST, self.generations)[done])


class AdaptiveSchedule(NamedTuple):
    """Aims at 1.2 times the least distance so far, by steps that keep the acceptance up."""

    generations: int = 200

    def after(self, distances: Sequence[np.ndarray], threshold: float) -> float | Stop:
        least = np.minimum.accumulate([each.min() for each in distances])
        before = least[-1 - _PATIENCE] if len(least) > _PATIENCE else math.inf
        settled = least[-1] >= (1 - _NOTICEABLE_FALL) * before
        if settled and threshold <= LAST * before:
            return Stop(True, "ran until the least distance stopped falling")
        if len(distances) > self.generations:
            return Stop(False, f"used its {self.generations} generations before the least distance settled")
        return max(LAST * float(least[-1]), float(np.quantile(distances[-1], _SURVIVING)))
