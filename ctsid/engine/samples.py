"""Records as a kernel reads them: laid end to end, and cut into segments."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import UNSET, Struct, structs

from ctsid.data.holds import Hold
from ctsid.data.records import Record
from ctsid.model.wiring import Wiring

SEGMENT_ROWS = 64
"""A kernel can stop and go on between segments. Within one, its state stays in registers."""
_DIRECT = Wiring()
_ERROR_BARS: Hold = "zero"


class Samples(Struct, frozen=True, eq=False, dict=True, weakref=True):
    time: np.ndarray
    """(rows,), since each record's initial state."""
    polynomials: np.ndarray
    """(rows, inputs, 4): the inputs from each row to the next."""
    holds: tuple[Hold, ...]
    measured: np.ndarray
    """(rows, outputs), NaN where unobserved."""
    edges: np.ndarray
    """(records + 1,): each record's first row, and the end."""
    clock: int | None = None
    """The input that is the time."""
    beyond: np.ndarray | None = None
    """As `Record.censored`, if any record has such samples."""

    @classmethod
    def of(cls, records: Sequence[Record], holds: Sequence[Hold], wiring: Wiring = _DIRECT) -> "Samples":
        censored = any(record.censored is not UNSET for record in records)
        return cls(
            np.concatenate([record.time - wiring.origin(record) for record in records]),
            wiring.polynomials(records, holds),
            (*wiring.holds(holds), *[_ERROR_BARS] * len(wiring.error_bars)),
            np.concatenate([record.outputs for record in records]),
            np.cumsum([0, *map(len, records)]),
            wiring.clock(len(holds)),
            np.concatenate([record.sides for record in records]) if censored else None,
        )

    def __len__(self) -> int:
        return len(self.time)

    def without(self, rows: np.ndarray) -> "Samples":
        """With the measurements of these rows hidden."""
        return structs.replace(self, measured=np.where(rows[:, None], np.nan, self.measured))

    def head(self, rows: int) -> "Samples":
        """The first record's first rows."""
        return self._between(np.array([0, rows]))

    def of_records(self, records: slice) -> "Samples":
        return self._between(self.edges[records.start : records.stop + 1])

    def _between(self, edges: np.ndarray) -> "Samples":
        rows = slice(edges[0], edges[-1])
        return Samples(
            self.time[rows],
            self.polynomials[rows],
            self.holds,
            self.measured[rows],
            edges - edges[0],
            self.clock,
            None if self.beyond is None else self.beyond[rows],
        )

    def by_record(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.edges[1:-1])

    @cached_property
    def record_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @cached_property
    def progress(self) -> np.ndarray:
        """(rows,): the share of its record that precedes each row."""
        return (np.arange(len(self)) - self.edges[self.record_of]) / np.diff(self.edges)[self.record_of]

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.measured)

    @cached_property
    def sides(self) -> np.ndarray:
        """As `Record.sides`."""
        return (
            np.broadcast_to(0.0, self.measured.shape) if self.beyond is None else self.beyond * self.observed
        )

    @cached_property
    def censored(self) -> np.ndarray:
        return self.sides != 0

    @cached_property
    def exact(self) -> np.ndarray:
        """The measurements, with NaN for the censored ones too."""
        return self.measured if self.beyond is None else np.where(self.censored, np.nan, self.measured)

    @cached_property
    def exact_counts(self) -> np.ndarray:
        return self.counts - self.censored.sum(axis=0)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each output's number of observations."""
        return self.observed.sum(axis=0)

    @cached_property
    def seen(self) -> np.ndarray:
        """(rows, outputs): how many observations of its record precede each row."""
        before = np.cumsum(self.observed, axis=0) - self.observed
        return before - before[self.edges[self.record_of]]

    @cached_property
    def intervals(self) -> np.ndarray:
        """(rows,): the time since the row before, or since the initial state."""
        intervals = np.diff(self.time, prepend=0.0)
        intervals[self.edges[:-1]] = self.time[self.edges[:-1]]
        return intervals

    @cached_property
    def pieces(self) -> np.ndarray:
        """The polynomials, with one before each record for the rest that precedes it. Impulses are summed."""
        firsts = self.edges[:-1]
        resting = self.polynomials[firsts] * [1, 0, 0, 0]
        if self.clock is not None:
            resting[:, self.clock, 0] -= self.time[firsts]
            resting[:, self.clock, 1] = 1.0
        impulses = [index for index, hold in enumerate(self.holds) if hold == "impulse"]
        resting[:, impulses] = 0.0
        pieces = np.insert(self.polynomials, firsts, resting, axis=0)
        for own in np.split(pieces, (firsts + np.arange(len(firsts)))[1:]) if impulses else ():
            own[:, impulses] = own[:, impulses].cumsum(axis=0)
        return pieces

    @cached_property
    def interval(self) -> float:
        """A typical time between samples."""
        positive = self.intervals[self.intervals > 0]
        return float(np.quantile(positive, 0.75)) if len(positive) else 1.0

    @cached_property
    def repeats_a_time(self) -> bool:
        """Or else begins after its initial state: either way, the inputs' course may break at a row."""
        late = bool(self.time[self.edges[:-1]].any())
        return late or int(np.count_nonzero(self.intervals == 0)) >= len(self.edges)

    @cached_property
    def segments(self) -> np.ndarray:
        """(segments, 4): the first row and the end, then the record's number and its first row."""
        cuts = np.arange(0, len(self), SEGMENT_ROWS)
        starts = np.union1d(cuts, self.edges[:-1])
        records = self.record_of[starts]
        return np.column_stack([starts, np.append(starts[1:], len(self)), records, self.edges[records]])
