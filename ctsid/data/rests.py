"""Telling a logger that slows down while an input rests from one that has lost samples."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHORT_GAP = 4.5
"""In an input's usual intervals: three missing samples in a row are always bridged."""
SMALL_MOVE = 0.5
"""Of an input's standard deviation."""
_LEAST_STEP, _STANDS_OUT = 0.02, 10
"""A step is more than this share of that deviation, and so many times the input's usual move in the rest."""
_KEPT_UP = 3
"""This many long intervals in a row are a rate of logging. Fewer are pauses."""


def in_rest(intervals: np.ndarray, changes: np.ndarray, usual: float, spread: float) -> np.ndarray:
    """Which intervals are long only because the logger slowed down, as a cycler does between pulses.

    `changes` are the sizes of an input's moves in them, and `spread` is its standard deviation.
    """
    resting = np.zeros(len(intervals), dtype=bool)
    for run in _slow_runs(intervals, usual):
        slowest = sliding_window_view(intervals[run], _KEPT_UP).min(axis=1).max()
        # The first and the last may hold the very step at which the logger changed its rate.
        speed = changes[run[1:-1]].sum() / intervals[run[1:-1]].sum()
        spans = intervals[run]
        resting[run] = (spans <= SHORT_GAP * slowest) & (spans * speed <= SMALL_MOVE * spread)
    return resting


def hides_a_step(intervals: np.ndarray, changes: np.ndarray, spread: float) -> np.ndarray:
    """Which intervals open a rest with a step, whose time was not logged. A hold would put it at the end."""
    hiding, usual = np.zeros(len(intervals), dtype=bool), float(np.median(intervals))
    resting = in_rest(intervals, changes, usual, spread)
    for run in _slow_runs(intervals, usual):
        first, least = run[0], max(_LEAST_STEP * spread, _STANDS_OUT * np.median(changes[run[1:]]))
        # Random sampling has runs of longish intervals too, but hardly of long ones.
        slow = intervals[run[:_KEPT_UP]].min() > SHORT_GAP * usual
        hiding[first] = resting[first] and slow and changes[first] > least
    return hiding


def _slow_runs(intervals: np.ndarray, usual: float) -> list[np.ndarray]:
    timed = np.flatnonzero(intervals > 0)
    edges = np.flatnonzero(np.diff(intervals[timed] > 2 * usual, prepend=False, append=False)).reshape(-1, 2)
    return [timed[start:stop] for start, stop in edges[edges[:, 1] - edges[:, 0] >= _KEPT_UP]]
