"""Experiments side by side, one to a lane.

Lanes usually hold particles, so a run of one parameter vector leaves all but one idle. Experiments that were
sampled at the same times can fill them. Each lane then reads inputs and measurements of its own.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ctsid.engine.samples import Samples

_LEAST_EXPERIMENTS = 32
_MOST_LANES = 16
"""Every kernel's number of lanes in float64 divides this."""
_MOST_PADDING = 3
"""The rows that are run, as a multiple of those that were recorded."""
_SAME_TIME = 1e-9
"""As a share of the typical interval."""


class Abreast(NamedTuple):
    """The last axis of each table is the lanes'. Beyond its own end, a lane reads the longest experiment."""

    longest: Samples
    """It gives all lanes their times."""
    experiments: np.ndarray
    """The one in each lane. Spare lanes repeat the last."""
    pieces: np.ndarray
    measured: np.ndarray
    places: tuple[np.ndarray, np.ndarray]
    """For each recorded row, the row and the lane where it is run."""

    @classmethod
    def of(cls, samples: Samples) -> "Abreast | None":
        """None unless they are many, and each is timed and observed like the start of the longest."""
        if samples not in _LAID_OUT:
            _LAID_OUT[samples] = cls._laid_out(samples)
        return _LAID_OUT[samples]

    @classmethod
    def _laid_out(cls, samples: Samples) -> "Abreast | None":
        firsts, lengths = samples.edges[:-1], np.diff(samples.edges)
        count, leader = len(lengths), int(lengths.argmax())
        if count < _LEAST_EXPERIMENTS or count * lengths[leader] > _MOST_PADDING * len(samples):
            return None
        own = np.arange(len(samples)) - firsts[samples.record_of]
        alike = firsts[leader] + own
        if (
            samples.beyond is not None
            or np.abs(samples.time - samples.time[alike]).max() > _SAME_TIME * samples.interval
            or (samples.observed != samples.observed[alike]).any()
        ):
            return None
        experiments = np.minimum(np.arange(count + -count % _MOST_LANES), count - 1)
        # Row -1 stands for the piece that precedes each record.
        rows = np.arange(-1, lengths[leader])[:, None]
        read = np.where(rows < lengths[experiments], experiments, leader)
        tables = samples.pieces[firsts[read] + rows + read + 1], samples.measured[(firsts[read] + rows)[1:]]
        pieces, measured = (np.ascontiguousarray(np.moveaxis(table, 1, -1)) for table in tables)
        return cls(
            samples.of_records(slice(leader, leader + 1)),
            experiments,
            pieces,
            measured,
            (own, samples.record_of),
        )


_LAID_OUT = WeakKeyDictionary[Samples, Abreast | None]()
"""A search runs hundreds of models on the same samples."""
