"""A record on an even grid of the user's choice."""

import numpy as np
from msgspec.structs import replace

from ctsid.data.records import Record
from ctsid.data.rests import SHORT_GAP
from ctsid.errors import InputError

_MOST_ROWS = 50_000_000
_ROUNDING = 1e-6
"""Of a step."""


def resampled(record: Record, step: float, *, held: bool) -> Record:
    """With `held`, each row lasts until the next."""
    span = float(record.time[-1] - record.time[0])
    if not 1 <= span / step + _ROUNDING < _MOST_ROWS:
        raise InputError(
            f"The record lasts {span:g}, so --resample {step:g} would make {span / step + 1:,.0f} row(s). "
            "Give the step in the unit of the time channel, which is seconds for time stamps."
        )
    grid = record.time[0] + step * np.arange(int(span / step + _ROUNDING) + 1)

    def on_grid(matrix: np.ndarray) -> np.ndarray:
        if held:
            return matrix[np.searchsorted(record.time, grid + _ROUNDING * step, "right") - 1]
        result = np.full((len(grid), matrix.shape[1]), np.nan)
        for index, values in enumerate(matrix.T):
            if (known := ~np.isnan(values)).any():
                result[:, index] = _channel(record.time[known], values[known], grid, step)
        return result

    return replace(record, time=grid, inputs=on_grid(record.inputs), outputs=on_grid(record.outputs))


def _channel(time: np.ndarray, values: np.ndarray, grid: np.ndarray, step: float) -> np.ndarray:
    """Straight between its samples, and missing in its gaps."""
    intervals = np.diff(time)
    usual = float(np.quantile(intervals[intervals > 0], 0.9, method="lower")) if intervals.any() else step
    result = np.interp(grid, time, values)
    if 2 * usual <= step * (1 + _ROUNDING):
        # Picking every nth sample would fold a faster channel's quick motion into the slow one.
        low, high = (np.clip(grid + half, time[0], time[-1]) for half in (-step / 2, step / 2))
        areas = np.r_[0, np.cumsum(intervals * ((values[1:] + values[:-1]) / 2 - values[0]))]
        swept, wide = np.interp(high, time, areas) - np.interp(low, time, areas), high > low
        result[wide] = values[0] + swept[wide] / (high - low)[wide]
    after = np.searchsorted(time, grid)
    before, later = time[np.maximum(after - 1, 0)], time[np.minimum(after, len(time) - 1)]
    near = np.minimum(np.abs(grid - before), np.abs(later - grid)) <= min(usual, step) / 2
    bridged = (later > before) & (later - before <= SHORT_GAP * usual)
    return np.where(near | bridged, result, np.nan)
