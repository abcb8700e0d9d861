"""The rows that two experiments share, because both were cut from one record.

A run keeps its data and not the data's path or row numbers. So the values decide.
"""

import numpy as np

from ctsid.data.records import Record

_PHRASE = 8
"""So many changes of the outputs in a row suggest an alignment, and prove one that holds from end to end."""
_BEYOND_CHANCE = 64
"""So many prove it anywhere, even if the output only flickers between two levels."""
_LOST_DIGITS = 6e-6
"""Saving with six significant digits changes a value by less than this share."""
_ALIGNMENTS = 32
_MIXER = 0x9E3779B97F4A7C15


def shared_rows(record: Record, other: Record) -> np.ndarray:
    """A mask of the rows of `record` whose measured outputs are also in `other`."""
    rows = np.flatnonzero(~np.isnan(record.outputs).all(axis=1))
    own, seen = record.outputs[rows], other.outputs[~np.isnan(other.outputs).all(axis=1)]
    shared = np.zeros(len(record), dtype=bool)
    if not (len(own) and len(seen)):
        return shared
    shared[_at_the_same_times(record, other)] = True
    tokens = _tokens(own)
    for shift in {0, *_likely_shifts(tokens, _tokens(seen))}:
        start, stop = max(0, -shift), min(len(own), len(seen) - shift)
        # A file that was saved again may have lost its last digits.
        same = np.isclose(own[start:stop], seen[start + shift : stop + shift], _LOST_DIGITS, 0, True).all(
            axis=1
        )
        runs = np.cumsum(~same)
        moves = np.bincount(runs[1:], same[1:] & same[:-1] & (np.diff(tokens[start:stop]) != 0), runs[-1] + 1)
        least = _BEYOND_CHANCE if not same.all() else 0 if len(own) == len(seen) == len(same) else _PHRASE
        shared[rows[start:stop][same & (moves[runs] >= least)]] = True
    return shared


def _at_the_same_times(record: Record, other: Record) -> np.ndarray:
    """The rows that a copy has kept with their times, though it was rounded, thinned or cleaned."""
    _, here, there = np.intersect1d(record.time, other.time, return_indices=True)
    own, seen = record.outputs[here], other.outputs[there]
    both = ~np.isnan(own + seen)
    pairs = [(mine[known], theirs[known]) for mine, theirs, known in zip(own.T, seen.T, both.T, strict=True)]
    moves = max(np.count_nonzero(np.diff(mine) * np.diff(theirs)) for mine, theirs in pairs)
    same = all(_is_rounding(*pair) or _is_rounding(*pair[::-1]) for pair in pairs)
    return here[both.any(axis=1)] if same and moves >= _PHRASE else here[:0]


def _is_rounding(short: np.ndarray, full: np.ndarray) -> bool:
    """A repeated experiment may come as close, but its noise does not round away in every row."""
    return any(np.allclose(short, full.round(decimals), _LOST_DIGITS, 0) for decimals in range(16))


def phrases(values: np.ndarray, length: int) -> np.ndarray:
    """A hash of every `length` successive values, which are unsigned integers."""
    return np.lib.stride_tricks.sliding_window_view(values, length) @ _weights(length)


def _weights(count: int) -> np.ndarray:
    return np.cumprod(np.full(count, _MIXER, dtype=np.uint64))


def _tokens(outputs: np.ndarray) -> np.ndarray:
    """A hash of each row's leading digits."""
    bits = np.where(np.isnan(outputs), np.nan, outputs + 0.0).view(np.uint64)
    return ((bits + (1 << 35)) >> 36) @ _weights(outputs.shape[1])


def _likely_shifts(own: np.ndarray, seen: np.ndarray) -> list[int]:
    """By how many rows later the same phrase most often stands in `seen`."""

    def hashed(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each phrase of new values, with how long they last, and its first row."""
        moves = np.flatnonzero(np.diff(tokens)) + 1
        if len(moves) < _PHRASE:
            return tokens[:0], moves[:0]
        hashes = phrases(tokens[moves], _PHRASE) + phrases(np.diff(moves).astype(np.uint64), _PHRASE - 1)
        return hashes, moves[: len(hashes)]

    (mine, my_rows), (theirs, their_rows) = hashed(own), hashed(seen)
    _, here, there = np.intersect1d(mine, theirs, return_indices=True)
    shifts, votes = np.unique(their_rows[there] - my_rows[here], return_counts=True)
    return [int(shift) for shift in shifts[np.argsort(-votes, kind="stable")[:_ALIGNMENTS]]]
