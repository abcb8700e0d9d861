"""Telling a logger that slows down while an input rests from one that has lost samples."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHORT_GAP = 4.5
"""In an input's usual intervals: three missing samples in a row are always bridged."""
SMALL_MOVE = 0.5
"""Of an input's standard deviation."""
_NO_STEP = 0.02
"""Of that deviation too."""
_KEPT_UP = 3
"""This many long intervals in a row are a rate of logging. Fewer are pauses."""


def in_rest(intervals: np.ndarray, changes: np.ndarray, usual: float, spread: float) -> np.ndarray:
    """Which intervals are long only because the logger slowed down, as a cycler does between pulses.

    `changes` are the sizes of an input's moves in them, and `spread` is its standard deviation.
    """
    resting = np.zeros(len(intervals), dtype=bool)
    timed = np.flatnonzero(intervals > 0)
    edges = np.flatnonzero(np.diff(intervals[timed] > 2 * usual, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] >= _KEPT_UP]:
        run = timed[start:stop]
        slowest = sliding_window_view(intervals[run], _KEPT_UP).min(axis=1).max()
        # The first and the last may hold the very step at which the logger changed its rate.
        speed = changes[run[1:-1]].sum() / intervals[run[1:-1]].sum()
        spans = intervals[run]
        resting[run] = (spans <= SHORT_GAP * slowest) & (spans * speed <= SMALL_MOVE * spread)
    return resting


def hides_a_step(resting: np.ndarray, changes: np.ndarray, spread: float) -> np.ndarray:
    """Which intervals open a rest with a step. That came early, while a hold would put it late."""
    return resting & ~np.append(False, resting[:-1]) & (changes > _NO_STEP * spread)
