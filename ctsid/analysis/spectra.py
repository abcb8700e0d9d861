"""The frequency response that the data show, and the one that a model's free run shows by the same method.

Both then have the same leakage, and the same averaging over a nonlinear system's operating points. So they
can be compared where a linearised model and the data could not.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.analysis.intervals import Interval
from ctsid.analysis.linear import Bode, Linear
from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.errors import InputError

_LEAST_ROWS, _MOST_ROWS = 128, 2**18
_LONGEST_SEGMENT = 2**14
_BANDS = 120
_UNEXCITED = 1e-6
"""Of an input's greatest power."""


class Spectra(Struct, frozen=True, eq=False):
    frequencies: np.ndarray
    """In radians per time unit, or per sample if the data has no time."""
    measured: np.ndarray
    simulated: np.ndarray
    """(frequencies, outputs, inputs), complex. NaN where an input has no power, or the free run diverges."""
    coherence: np.ndarray
    simulated_coherence: np.ndarray
    """(frequencies, outputs): the share of an output's power that all inputs together explain linearly."""
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    timed: bool
    step: float
    holds: tuple[Hold, ...]


@np.errstate(all="ignore")
def spectra(data: Dataset, runs: Sequence[np.ndarray], holds: Sequence[Hold]) -> Spectra:
    """By Welch's method, as the H₁ estimate. `holds` is empty for a model of the samples themselves."""
    inputs, outputs = len(data.input_names), len(data.output_names)
    intervals = np.concatenate([np.diff(record.time) for record in data.records])
    if not (inputs and intervals.any()):
        raise InputError("A frequency response needs an input, and rows at several times.")
    step = data.dt or float(np.median(intervals[intervals > 0]))
    signals, room = [], _MOST_ROWS
    for record, run in zip(data.records, runs, strict=True):
        signals.append(_on_grid(record, run, holds, step, room))
        room -= len(signals[-1])
    frequencies, powers = _cross_spectra(signals, step, inputs)
    # An output that is logged slowly has a lower Nyquist frequency.
    seen = np.mean(np.concatenate([~np.isnan(record.outputs) for record in data.records]), axis=0).max()
    driving = powers[:, :inputs, :inputs]
    own = np.einsum("fii->fi", powers).real
    excited = (own[:, :inputs] > _UNEXCITED * own[:, :inputs].max(axis=0)) & (
        frequencies < seen * np.pi / step
    )[:, None]
    if not excited.any():
        raise InputError("No input moves, so the data show no frequency response.")
    sizes = np.sqrt(np.where(own[:, :inputs] > 0, own[:, :inputs], 1.0))
    sizes = sizes[:, :, None] * sizes[:, None]
    gains = powers[:, inputs:, :inputs] @ (
        np.linalg.pinv(np.nan_to_num(driving / sizes), 1e-8, hermitian=True) / sizes
    )
    coherence = np.einsum("foi,fio->fo", gains, powers[:, :inputs, inputs:]).real / own[:, inputs:]
    gains = np.where(excited[:, None], gains, np.nan)
    kept = excited.any(axis=1)
    return Spectra(
        frequencies[kept],
        gains[kept, :outputs],
        gains[kept, outputs:],
        coherence[kept, :outputs],
        coherence[kept, outputs:],
        data.output_names,
        data.input_names,
        data.timed,
        step,
        tuple(holds),
    )


def _on_grid(record: Record, run: np.ndarray, holds: Sequence[Hold], step: float, most: int) -> np.ndarray:
    """(rows, signals): the inputs, the outputs and the run, at even times. The run has the outputs' gaps."""
    lost = np.isnan(record.outputs) | np.isnan(run).all(axis=1, keepdims=True)
    count = min(round((record.time[-1] - record.time[0]) / step) + 1, most, 4 * len(record))
    grid, columns = record.time[0] + step * np.arange(count), []
    for place, values in enumerate(
        np.hstack([record.inputs, *(np.where(lost, np.nan, y) for y in (record.outputs, run))]).T
    ):
        known = ~np.isnan(values)
        if place < len(holds) and holds[place] == "impulse":
            rows = np.rint((record.time[known] - record.time[0]) / step).astype(int)
            columns.append(np.bincount(rows[rows < count], values[known][rows < count], count))
        else:
            columns.append(np.interp(grid, record.time[known], values[known]) if known.any() else 0 * grid)
    return np.column_stack(columns)


def _cross_spectra(signals: Sequence[np.ndarray], step: float, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and (frequencies, signals, signals), summed over segments and over narrow bands."""
    from scipy.signal import spectrogram  # A slow import, which a fit need not pay.

    longest = max(map(len, signals))
    if longest < _LEAST_ROWS * (1 + inputs) / 2:
        raise InputError("The records are too short to show a frequency response.")
    length, total = min(longest // (3 + inputs), _LONGEST_SEGMENT), 0.0
    for own in (each for each in signals if len(each) >= length):
        cycles, _, parts = spectrogram(own.T, 1 / step, "hann", length, 2 * length // 3, mode="complex")
        total = total + parts.swapaxes(0, 1) @ parts.conj().transpose(1, 2, 0)
    # Removing the mean spoils the first line too.
    edges = np.unique(np.geomspace(2, len(cycles) - 1, _BANDS).astype(int))
    centres = np.add.reduceat(cycles, edges) / np.diff(edges, append=len(cycles))
    return 2 * np.pi * centres, np.add.reduceat(total, edges)


def sampled_response(linear: Linear, frequencies: np.ndarray, seen: Spectra) -> np.ndarray:
    """The linear model's response from samples to samples, which takes in each input's hold and aliasing."""
    from scipy.signal import cont2discrete

    response = linear.path_responses(frequencies)
    holds = np.array(seen.holds or ["cubic"] * len(linear.sources))[list(linear.sources)]
    for hold, method in (("zero", "zoh"), ("linear", "foh"), ("impulse", "impulse")):
        if hold in holds:
            direct, gain = (0 * linear.D, 1 / seen.step) if hold == "impulse" else (linear.D, 1.0)
            a, b, c, d, _ = cont2discrete((linear.A, linear.B, linear.C, direct), seen.step, method)
            held = replace(linear, A=a, B=b * gain, C=c, D=d * gain, discrete=True, dt=seen.step)
            response = np.where(holds == hold, held.path_responses(frequencies), response)
    return linear.by_channel(response)


@np.errstate(all="ignore")
def sampled_bode(linear: Linear, seen: Spectra) -> Bode:
    """To set beside the spectra. It reaches down to slow poles that a short record cannot resolve."""
    first, last = seen.frequencies[[0, -1]]
    lowest = np.clip(8 * linear.frequencies()[0], first / 100, first / 2)
    frequencies, gain, phase = linear.bode(linear.frequencies(lowest, last))
    ratio = sampled_response(linear, frequencies, seen) / linear.response(frequencies)
    turn = np.degrees(np.unwrap(np.angle(ratio), axis=0))
    return Bode(frequencies, Interval(*(np.abs(ratio) * gain)), Interval(*(turn + phase)))
