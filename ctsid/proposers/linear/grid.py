"""Records as the exact propagation needs them: evenly sampled, and in units of samples and deviations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import convolve1d

from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.data.survey import operating_point
from ctsid.engine.samples import Samples
from ctsid.numerics.colour import autoregression, partial_correlations
from ctsid.proposers.linear.modal import SLOWEST
from ctsid.selection.criterion import Score
from ctsid.selection.tuning import TUNING

_WHITENING_LAGS, _WHITENING_FLOOR = 24, 1e-3
_COLOURED = 1.5
"""Errors with more rows than this for each independent one are worth whitening."""
_JUMP = 0.5
"""As a share of the input's range."""
_MOST_RECORDS = 12
"""Each adds its initial state to every regression. The others join in once the structure is found."""


def _most_telling(records: Sequence[Record]) -> list[int]:
    """The one in which each input moves most, and then the longest."""
    liveliest = np.nan_to_num([len(r) * np.nanvar(r.inputs, axis=0) for r in records]).argmax(axis=0)
    longest = np.argsort([-len(r) for r in records], kind="stable")
    return sorted(list(dict.fromkeys([*liveliest.tolist(), *longest.tolist()]))[:_MOST_RECORDS])


@dataclass(frozen=True, eq=False)
class Grid:
    samples: Samples
    records: tuple[int, ...]
    """The numbers of those that it holds."""
    interval: float
    input_sizes: np.ndarray
    output_sizes: np.ndarray
    output_means: np.ndarray
    slowest: float = SLOWEST
    """The least rate of a mode, in radians for the longest record."""

    @classmethod
    def of(cls, records: Sequence[Record], holds: Sequence[Hold]) -> "Grid":
        """The inputs are scaled, but not centred."""
        numbers = _most_telling(records)
        samples = Samples.of([records[number] for number in numbers], holds)
        interval = float(samples.intervals.sum() / np.count_nonzero(samples.intervals))
        outputs, inputs = np.concatenate([r.outputs for r in records]), samples.polynomials[:, :, 0]
        means, sizes = np.nanmean(outputs, axis=0), (deviations(inputs), deviations(outputs))
        parts = zip(
            *map(samples.by_record, (samples.time, samples.polynomials, samples.measured)), strict=True
        )
        even = [_evened(time, table, measured, interval) for time, table, measured in parts]
        scaled = [Record(r.time, r.inputs / sizes[0], (r.outputs - means) / sizes[1]) for r in even]
        return cls(Samples.of(scaled, holds), tuple(numbers), interval, *sizes, means)

    def without_drift(self) -> "Grid":
        """With its free initial state, a mode that lasts for much of a record can follow any drift."""
        return replace(self, slowest=TUNING.stretches)

    def whitened(self, errors: np.ndarray) -> "Grid":
        """Every channel through the filter that whitens these (outputs, rows). A linear model stays true."""
        pooled, samples, records = (errors / deviations(errors.T)[:, None]).ravel(), self.samples, []
        lags = min(_WHITENING_LAGS, int(np.diff(samples.edges).max()) // 30)
        taps = np.r_[1, -autoregression(partial_correlations(pooled, lags, _WHITENING_FLOOR))]
        for time, *signals in zip(
            *map(samples.by_record, (samples.time, samples.polynomials[:, :, 0], samples.measured)),
            strict=True,
        ):
            inputs, outputs = (
                convolve1d(v, taps, 0, mode="nearest", origin=-(len(taps) // 2)) for v in signals
            )
            outputs[: len(taps) - 1] = np.nan
            records.append(Record(time, inputs, outputs))
        whitened = Samples.of(records, samples.holds)
        # A missing sample spoils those after it, so sparse outputs stay as they are.
        return replace(self, samples=whitened) if np.all(2 * whitened.counts > samples.counts) else self


def input_levels(data: Dataset) -> np.ndarray:
    """What a model with hidden states takes off each input: zero, unless the input stays far from that."""
    return np.array([operating_point(u, 0.5) for u in data.all_inputs.T])


def levelled(data: Dataset) -> list[Record]:
    levels = input_levels(data)
    return [Record(record.time, record.inputs - levels, record.outputs) for record in data.records]


def is_coloured(score: Score, counts: np.ndarray) -> bool:
    return bool(np.any(_COLOURED * score.rows < counts))


def deviations(values: np.ndarray) -> np.ndarray:
    """Of each column, and never zero."""
    spread = np.nanstd(values, axis=0)
    return np.where(spread > 0, spread, 1.0)


def _evened(time: np.ndarray, table: np.ndarray, measured: np.ndarray, interval: float) -> Record:
    """The inputs follow their holds. An output is interpolated where a measurement lies near."""
    grid = np.arange(max(round(time[-1] / interval), 1) + 1.0)
    moments = grid * interval
    rows = np.searchsorted(time, moments + 1e-6 * interval) - 1
    inputs = np.einsum("rik,rk->ri", table[rows], (moments - time[rows])[:, None] ** np.arange(4))
    outputs = np.full((len(grid), measured.shape[1]), np.nan)
    for column, values in zip(outputs.T, measured.T, strict=True):
        seen = ~np.isnan(values)
        near = np.minimum(np.rint(time[seen] / interval).astype(int), len(grid) - 1)
        if len(near):
            column[near] = np.interp(moments[near], time[seen], values[seen])
    # Across an input's jump, an interpolated output would be neither before it nor after.
    after = np.minimum(rows + 1, len(time) - 1)
    jumps = np.abs(table[after, :, 0] - table[rows, :, 0]) > _JUMP * np.ptp(table[:, :, 0], axis=0)
    outputs[jumps.any(axis=1) & (moments - time[rows] > 1e-3 * interval)] = np.nan
    return Record(grid, inputs, outputs)
