"""How records feed a state space: the signals that it reads beside the inputs, and when it starts."""

from collections.abc import Sequence

import numpy as np
from msgspec import UNSET, Struct

from ctsid.data.holds import Hold, input_polynomials
from ctsid.data.records import Record
from ctsid.errors import InputError


class Wiring(Struct, frozen=True, omit_defaults=True):
    """A state space's inputs are the channels, then the `derived` signals, then the error bars."""

    derived: tuple[int | None, ...] = ()
    """For a path with its own dead time, the channel that it carries. None is the time."""
    error_bars: tuple[float, ...] = ()
    """Each column's median in training, which stands in where data has none."""
    start: float | None = None
    """When the initial states apply, if not at each record's first row."""
    longest_lead: float = 0.0
    """From `start`, or the time zero if a rest ends at the first row, to a training record's first row."""
    whole: bool = False
    """Records are not cut at gaps, since what the model says of an experiment is untrue of a piece."""
    leads: tuple[int, ...] = ()
    """By how many rows each channel is logged late. Empty if none is."""
    units: tuple[str, ...] = ()
    """The names of a model file's experiments, if they have any."""
    first_inputs: tuple[float, ...] = ()
    """For a model that starts at rest: the time and the channels at the first training record's first row."""
    groups: tuple[str, ...] = ()
    """The parameters that only label an experiment's group."""
    cut_in_rests: bool = False
    """Runs up to version 0.2.0 took slow logging for gaps, and hold initial states for each piece."""

    def sources(self, channels: int) -> tuple[int | None, ...]:
        """Of all that the plant reads."""
        return *range(channels), *self.derived

    def clock(self, channels: int) -> int | None:
        """The input that is the time."""
        return self.sources(channels).index(None) if None in self.derived else None

    def holds(self, of_channels: Sequence[Hold]) -> tuple[Hold, ...]:
        """Of all that the plant reads."""
        return *of_channels, *("linear" if each is None else of_channels[each] for each in self.derived)

    def origin(self, record: Record) -> float:
        first = float(record.time[0])
        if self.start is not None and first < self.start:
            raise InputError(
                f"The model has start = {self.start:g}, but a record begins earlier, at {first:g}. "
                "Leave out those rows, or start earlier."
            )
        return first if self.start is None else self.start

    def polynomials(self, records: Sequence[Record], holds: Sequence[Hold]) -> np.ndarray:
        """(rows, signals, 4), as `input_polynomials`."""
        channels = input_polynomials([record.with_inputs_advanced(self.leads) for record in records], holds)
        if not (self.derived or self.error_bars):
            return channels
        others = np.zeros((len(channels), len(self.derived) + len(self.error_bars), 4))
        for place, source in enumerate(self.derived):
            if source is None:
                others[:, place, 0], others[:, place, 1] = np.concatenate([r.time for r in records]), 1.0
            else:
                others[:, place] = channels[:, source]
        unknown = np.full((len(channels), len(self.error_bars)), np.nan)
        bars = np.concatenate([unknown[: len(r)] if r.error_bars is UNSET else r.error_bars for r in records])
        others[:, len(self.derived) :, 0] = np.where(np.isnan(bars), self.error_bars, bars)
        return np.concatenate([channels, others], axis=1)
