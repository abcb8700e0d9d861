"""Where a record's inputs are known well enough to simulate."""

from itertools import pairwise

import numpy as np

from ctsid.data.records import Record
from ctsid.data.rests import SHORT_GAP, SMALL_MOVE, hides_a_step, in_rest


def known_stretches(record: Record) -> list[slice]:
    """The ranges of rows between gaps: times in which an input was not measured, and may have moved."""
    known, resumes = np.ones(len(record), dtype=bool), np.zeros(len(record) + 1, dtype=bool)
    measured = ~np.isnan(record.outputs).all(axis=1)
    for values in record.inputs.T:
        # A row without outputs is a plan rather than a log, and its step is meant to come at its time.
        stepped = _after_hidden_steps(record.time, values)
        resumes[stepped[measured[stepped]]] = True
        for before, after in _gaps(record.time, values):
            known[before + 1 : after], resumes[after] = False, True
    edges = np.flatnonzero(resumes | np.diff(known, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges) if known[start]]


def _after_hidden_steps(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) < 2:
        return rows[:0]
    return rows[1:][hides_a_step(np.diff(time[rows]), np.abs(np.diff(values[rows])), values[rows].std())]


def _gaps(time: np.ndarray, values: np.ndarray) -> list[tuple[int, int]]:
    """The rows of the samples on both sides of each gap. One past either end stands for a missing side."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows) or time[rows[0]] == time[rows[-1]]:
        return []
    samples, intervals = values[rows], np.diff(time[rows])
    # Near the longest, so that an input that is logged slowly, or at odd times, is not all gaps.
    usual = np.quantile(intervals[intervals > 0], 0.9, method="lower")
    spans = np.concatenate(
        [[time[rows[0]] - time[0] + usual], intervals, [time[-1] - time[rows[-1]] + usual]]
    )
    if spans.max() <= SHORT_GAP * usual:
        return []
    changes, close = np.abs(np.diff(samples)), intervals <= usual
    # How far the input travels in such a time or, if more, how far it went while its cells were empty.
    moves = spans * changes[close].sum() / intervals[close].sum()
    moves[in_rest(spans, np.pad(changes, 1), usual, samples.std())] = 0
    moves[1:-1] = np.maximum(moves[1:-1], changes * (np.diff(rows) > 1))
    at = np.flatnonzero((spans > SHORT_GAP * usual) & (moves > SMALL_MOVE * samples.std()))
    sides = np.concatenate([[-1], rows, [len(values)]])
    return list(zip(sides[at].tolist(), sides[at + 1].tolist(), strict=True))
