"""A first look at the records: how fast they move, which samples are spikes, what to search on."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET, structs
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, median_filter

from ctsid.data.records import Dataset, Record
from ctsid.data.rests import SHORT_GAP, SMALL_MOVE, hides_a_step, in_rest
from ctsid.data.sampling import shortest_decimal

SEARCH_ROWS = 6000
"""Structures are first searched on about this many rows."""
MIN_ROWS_PER_RECORD = 4

_LONG_GAP, _ENDLESS_GAP = 15, 100_000
"""In typical sample intervals."""
_SPIKE_STEPS = 6
_GROWTH = 12
_TIME_SCALES_IN_EXCERPT = 200
_ROWS_PER_TIME_SCALE = 20


def sample_interval(data: Dataset) -> float:
    """Where no experiment has two times, the wait until the latest one stands in."""
    span = sum(float(record.time[-1] - record.time[0]) for record in data.records)
    wait = max(abs(float(record.time[0])) for record in data.records)
    return span / (data.rows - len(data.records)) if span else wait or 1.0


def time_scale(data: Dataset) -> float:
    """How long the quickest output takes to change: 1/ω for a sinusoid. White noise does not affect it."""
    scales = []
    for output in range(len(data.output_names)):
        series = [record.outputs[:, output] for record in data.records]
        series = [values[~np.isnan(values)] for values in series]
        count = sum(map(len, series))
        if not any(len(y) > 1 and np.ptp(y) for y in series):
            continue
        lags = np.unique(np.geomspace(1, max(max(map(len, series)) // 3, 1), 30).astype(int))
        growth = np.array(
            [np.mean(np.concatenate([(y[lag:] - y[:-lag]) ** 2 for y in series])) / 2 for lag in lags]
        )
        variance = sum(len(y) * np.var(y) for y in series if len(y)) / count
        # 1 − cos(1) is the share of its variance that a sinusoid's variogram reaches at 1/ω.
        level = growth[0] + (1 - math.cos(1)) * (variance - growth[0])
        rows = np.interp(level, np.maximum.accumulate(growth), lags)
        # Rare, large swings hide quicker motion from that measure, but not from the variogram's curvature.
        clear = growth > 1.5 * growth[0]
        quick = np.sqrt((lags[clear] ** 2 - 1) * variance / (2 * (growth[clear] - growth[0])))
        scales.append(max(quick.min(initial=rows), 1) * data.rows / count)
    return float(min(scales, default=1.0)) * sample_interval(data)


def rows_per_time_scale(data: Dataset) -> float:
    return time_scale(data) / sample_interval(data)


def operating_point(values: np.ndarray, far: float) -> float:
    """The roundest number near a channel's mean, if that is `far` deviations from zero. Otherwise zero."""
    mean, spread = float(np.nanmean(values)), float(np.nanstd(values))
    return shortest_decimal(mean, 0.4 * spread) if abs(mean) > far * spread > 0 else 0.0


def quantum(values: np.ndarray) -> float:
    """The step of a converter that is so coarse that the readings mostly stand still. Otherwise zero."""
    changes = np.abs(np.diff(values[~np.isnan(values)]))
    moves = changes[changes > 0]
    if not 0 < 2 * len(moves) < len(changes) or 8 * moves.min() > np.nanmax(values) - np.nanmin(values):
        return 0.0
    return (
        float(moves.min())
        if np.allclose(moves / moves.min(), np.round(moves / moves.min()), 0, 0.05)
        else 0.0
    )


def without_spikes(data: Dataset) -> tuple[Dataset, int]:
    """The data with isolated outliers of the outputs marked as missing, and how many those are.

    A first sample that stands out is not counted, since a quick start from the initial state looks the same.
    """
    records, total, marked = [], 0, False
    for record in data.records:
        outputs = record.outputs.copy()
        for column, exact in zip(outputs.T, record.exact_outputs.T, strict=True):
            rows = np.flatnonzero(~np.isnan(exact))
            spikes = rows[_spikes(column[rows], np.nan_to_num(record.inputs[rows]))]
            column[spikes] = np.nan
            total += int(np.isin(spikes, rows[1:]).sum())
            marked |= bool(len(spikes))
        records.append(structs.replace(record, outputs=outputs))
    return (structs.replace(data, records=tuple(records)), total) if marked else (data, 0)


def _spikes(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Samples far from the median of their neighbours, where the signal is not moving fast itself."""
    spikes = np.zeros(len(values), dtype=bool)
    if len(values) < 50:
        return spikes
    medians = median_filter(values, 7, mode="mirror")
    excess = values - medians
    steps = np.abs(np.diff(values))
    # The median step of white noise is 0.95 of its deviation.
    typical = np.median(steps[:: len(steps) // 100_000 + 1])
    suspects = np.flatnonzero(np.abs(excess) > max(0.1 * np.std(medians), _SPIKE_STEPS * typical))
    nearby = sliding_window_view(np.pad(steps, 8, mode="reflect"), 16)[suspects]
    usual = np.maximum(np.median(nearby, axis=1), typical)
    # A quick decay from the initial state stands out too, but its next step is also large.
    usual = np.where(suspects < 3, np.maximum(usual, steps[np.minimum(suspects, 2) + 1]), usual)
    spikes[suspects] = np.abs(excess[suspects]) > _SPIKE_STEPS * usual
    spikes |= _off_both_slopes(values, 0.2 * np.std(medians))
    if spikes.any() and any(
        _follows(excess * spikes, np.diff(column, prepend=column[0])) for column in inputs.T
    ):
        spikes[:] = False
    return spikes


def _off_both_slopes(values: np.ndarray, least: float) -> np.ndarray:
    """On a steep flank: samples that miss the lines through the two before and through the two after.

    A corner misses only one of them.
    """
    bends = np.diff(values, 2)
    before, after = np.pad(bends, (2, 0)), np.pad(bends, (0, 2))
    misses = np.where(before * after > 0, np.minimum(np.abs(before), np.abs(after)), 0.0)
    usual = np.maximum(median_filter(np.abs(before), 21, mode="mirror"), np.mean(np.abs(bends)) / 2)
    # A spike also bends its neighbours' lines, but it alone turns back.
    turns = np.pad(bends, 1) * before < 0
    peaks = np.pad(np.abs(bends), 1)
    highest = peaks >= maximum_filter1d(peaks, 3)
    return turns & highest & (misses > np.maximum(_SPIKE_STEPS * usual, least))


def _follows(peaks: np.ndarray, jumps: np.ndarray) -> bool:
    """Whether the peaks come at one lag after an input's jumps, and so are its response."""
    rows = np.flatnonzero(peaks)
    overlaps = [
        abs(peaks[rows] @ jumps[np.maximum(rows - lag, 0)]) for lag in range(min(50, len(peaks) // 4))
    ]
    return bool(max(overlaps) > 0.4 * np.linalg.norm(peaks) * np.linalg.norm(jumps))


def long_enough(data: Dataset) -> Dataset:
    """Without the experiments that are too short to show more than their own initial states."""
    records = tuple(record for record in data.records if len(record) >= MIN_ROWS_PER_RECORD)
    return data if len(records) == len(data.records) else structs.replace(data, records=records)


def split_at_gaps(data: Dataset, impulses: Sequence[bool] = (), *, rests_too: bool = False) -> Dataset:
    """Records cut where the inputs are unknown for too long to bridge; the data itself if nowhere.

    The inputs that are `impulses` are known to be zero between their samples. With `rests_too`, a logger's
    slower rate counts as gaps.
    """
    records = []
    for record in data.records:
        known = np.flatnonzero(~np.isnan(record.inputs).any(axis=1))
        gaps = np.diff(record.time[known])
        if len(known) < MIN_ROWS_PER_RECORD or gaps.max() <= SHORT_GAP * gaps.min():
            records.append(record)
            continue
        typical, inputs = np.median(gaps), np.delete(record.inputs[known], np.flatnonzero(impulses), axis=1)
        # How far the inputs usually travel in such a time, against how far they spread.
        unknowable = np.zeros(len(gaps), dtype=bool)
        for values in inputs.T:
            changes, spread = np.abs(np.diff(values)), values.std()
            far = gaps * (changes[gaps <= 2 * typical].mean() / typical) > SMALL_MOVE * spread
            far &= gaps > _LONG_GAP * typical
            if not rests_too:
                far = far & ~in_rest(gaps, changes, typical, spread) | hides_a_step(gaps, changes, spread)
            unknowable |= far
        cuts = np.flatnonzero(unknowable | (gaps > _ENDLESS_GAP * typical))
        edges = zip([0, *known[cuts + 1]], [*known[cuts] + 1, len(record)], strict=True)
        pieces = [record.rows(start, stop) for start, stop in edges if stop - start >= MIN_ROWS_PER_RECORD]
        records += pieces if len(cuts) and pieces else [record]
    return data if records == list(data.records) else structs.replace(data, records=tuple(records))


def growing_excerpts(data: Dataset, scale: float, least_rows: int = SEARCH_ROWS) -> list[Dataset]:
    """Ever longer beginnings of the records, ending with the data itself.

    Each covers many time scales and much of the outputs' range; heavily oversampled ones are thinned.
    """
    rows_per_scale = scale / sample_interval(data)
    thinning = max(min(int(rows_per_scale / _ROWS_PER_TIME_SCALE), data.rows // SEARCH_ROWS), 1)
    while thinning > 1 and any(_blurs_inputs(record, thinning) for record in data.records):
        thinning //= 2
    rows = max(least_rows * thinning, _TIME_SCALES_IN_EXCERPT * rows_per_scale) / len(data.records)
    excerpts: list[Dataset] = []
    lively = {record: _lively_by(record) for record in data.records}
    while True:
        records = tuple(_thinned(r.rows(0, max(int(rows), lively[r])), thinning) for r in data.records)
        excerpt = structs.replace(data, records=records, dt=data.dt and data.dt * thinning)
        if 2 * excerpt.rows > data.rows:
            return [*excerpts, data]
        excerpts.append(excerpt)
        rows, thinning = rows * _GROWTH, max(thinning // _GROWTH, 1)


def _blurs_inputs(record: Record, factor: int) -> bool:
    """Whether averaging would lose input detail, which a nonlinear term feels however slow the output."""
    if len(record) <= factor:
        return False
    steps = np.nan_to_num(record.inputs[factor // 2 :] - record.inputs[: len(record) - factor // 2])
    return bool(np.any(np.mean(steps**2, axis=0) > 0.02 * np.nanvar(record.inputs, axis=0)))


def _lively_by(record: Record) -> int:
    """The number of rows by which every channel has covered a third of its range."""
    last = 0
    for values in (*record.inputs.T, *record.outputs.T):
        covered = np.nan_to_num(np.fmax.accumulate(values) - np.fmin.accumulate(values), copy=False)
        last = max(last, int(np.searchsorted(covered, covered[-1] / 3)))
    return min(2 * last + 50, len(record))


def _thinned(record: Record, factor: int) -> Record:
    if factor == 1 or len(record) < 20 * factor:
        return record

    def means(values: np.ndarray) -> np.ndarray:
        blocks = values[: len(values) // factor * factor].reshape(
            len(values) // factor, factor, *values.shape[1:]
        )
        with np.errstate(invalid="ignore"):
            return np.nansum(blocks, axis=1) / np.sum(~np.isnan(blocks), axis=1)

    bars = UNSET if record.error_bars is UNSET else means(record.error_bars) / math.sqrt(factor)
    time, inputs, outputs = map(means, (record.time, record.inputs, record.outputs))
    # The mean of some limits and some values is a limit of the mean.
    sides = UNSET if record.censored is UNSET else np.sign(means(record.sides))
    return structs.replace(record, time=time, inputs=inputs, outputs=outputs, error_bars=bars, censored=sides)
