"""What the inputs do between samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from ctsid.data.records import Record
from ctsid.errors import InputError

Hold = Literal["cubic", "linear", "zero", "impulse"]
"""An impulse's value is its area, and between samples it is zero."""

HOLD_DEGREE: dict[Hold, int] = {"cubic": 3, "linear": 1, "zero": 0, "impulse": 0}
"""Each hold's polynomial degree, which is also the highest input derivative that it supplies."""
_FACTORIALS = (1, 1, 2, 6)


def input_polynomials(records: Sequence[Record], holds: Sequence[Hold]) -> np.ndarray:
    """(rows, inputs, 4): each interval's coefficients in the time since its start, lowest power first.

    The records follow one another, and the last row of each holds its final sample. Missing samples are
    bridged by the same hold. Two values at one time are a step, and no hold reaches across it.
    """
    tables = [np.zeros((*record.inputs.shape, 4)) for record in records]
    # Stretches that were sampled alike share the work, which for short ones is mostly a spline's set-up.
    alike = defaultdict[tuple[Hold, bytes, bytes], list[tuple[np.ndarray, np.ndarray]]](list)
    for record, table in zip(records, tables, strict=True):
        for index, (values, hold) in enumerate(zip(record.inputs.T, holds, strict=True)):
            if hold == "impulse":
                table[:, index, 0] = np.nan_to_num(values)
                continue
            present = ~np.isnan(values)
            if not len(rows := np.flatnonzero(present)):
                raise InputError(f"Input number {index + 1} has no values in one of the experiments.")
            steps = rows[1:][(np.diff(record.time[rows]) == 0) & (np.diff(values[rows]) != 0)]
            for start, stop in pairwise([0, *steps, len(values)]):
                time = np.subtract(record.time[start:stop], record.time[start], dtype=float)
                key = hold, time.tobytes(), present[start:stop].tobytes()
                alike[key].append((values[start:stop], table[start:stop, index]))
    for (hold, times, _), stretches in alike.items():
        pieces = _pieces(np.frombuffer(times), np.column_stack([values for values, _ in stretches]), hold)
        for column, (_, place) in enumerate(stretches):
            place[:] = pieces[:, column]
    return np.concatenate(tables)


def _pieces(time: np.ndarray, values: np.ndarray, hold: Hold) -> np.ndarray:
    """(rows, columns, 4), for columns that lack the same rows."""
    present = ~np.isnan(values[:, 0])
    present[present] = np.diff(time[present], prepend=-1) > 0
    knots, samples, table = time[present], values[present], np.zeros((*values.shape, 4))
    if hold == "zero" or len(knots) < 2:
        table[:, :, 0] = samples[np.maximum(np.cumsum(present) - 1, 0)]
    elif hold == "linear":
        slopes = np.pad(np.diff(samples, axis=0) / np.diff(knots)[:, None], ((1, 1), (0, 0)))
        table[:, :, 0] = np.column_stack([np.interp(time, knots, column) for column in samples.T])
        table[:, :, 1] = slopes[np.searchsorted(knots, time, "right")]
    else:
        table = _cubic(time, knots, samples)
    return table


def _cubic(time: np.ndarray, knots: np.ndarray, samples: np.ndarray) -> np.ndarray:
    from scipy.interpolate import CubicSpline  # A slow import, which other holds need not pay.

    # In units of the record's length, so that the spline's linear system is the same in any time unit.
    span = time[-1]
    spline = CubicSpline(knots / span, samples)
    table, rows = np.empty((len(time), samples.shape[1], 4)), slice(None)
    if len(knots) == len(time):
        table[:-1], rows = np.moveaxis(spline.c[::-1], 0, -1), slice(-1, None)
    inside = np.clip(time[rows], knots[0], knots[-1]) / span
    table[rows] = np.stack([spline(inside, k) / factorial for k, factorial in enumerate(_FACTORIALS)], -1)
    table /= span ** np.arange(4)
    beyond = (time < knots[0]) | (time >= knots[-1])
    beyond[-1] = time[-1] > knots[-1]
    table[beyond, :, 1:] = 0
    return table


def sampled_derivative(polynomials: np.ndarray, index: int, order: int) -> np.ndarray:
    """An input's derivative just after each sample."""
    return polynomials[:, index, order] * _FACTORIALS[order]


def likely_holds(records: tuple[Record, ...]) -> list[tuple[Hold, ...]]:
    """Each input's likeliest hold; then the other choice, if only a fit can tell what some did.

    A hold is cubic unless the input plainly moves in steps, around which a spline would ring.
    """
    first: list[Hold] = []
    second: list[Hold] = []
    for values, changes in _inputs(records):
        steps = _moves_in_steps(values, changes)
        first.append("zero" if steps and not _ramps(changes) else "cubic")
        second.append("zero" if steps or _jumps(values, changes) else "cubic")
    return list(dict.fromkeys([tuple(first), tuple(second)]))


def _moves_in_steps(values: np.ndarray, changes: np.ndarray) -> bool:
    size, span = np.abs(changes), np.ptp(values)
    # A slow input behind a coarse converter also rests between samples, but moves by tiny steps.
    return bool(
        np.mean(size > 2e-3 * span) < 0.6 and np.sum(size[size > 0.1 * span] ** 2) > 0.8 * size @ size
    )


def _ramps(changes: np.ndarray) -> bool:
    """Its steps take several samples each, as behind a filter or a limit on the rate."""
    return bool(changes[1:] @ changes[:-1] > 0.6 * changes @ changes)


def _jumps(values: np.ndarray, changes: np.ndarray) -> bool:
    """At every sample, or now and then out of a smooth course, as a digital controller's output does."""
    energies = changes**2
    sudden = energies[1:][energies[1:] > np.maximum(16 * energies[:-1], (0.1 * np.ptp(values)) ** 2)]
    return bool(energies.mean() > np.var(values) or sudden.sum() > 0.3 * energies.sum())


def input_levels(records: tuple[Record, ...]) -> list[np.ndarray | None]:
    """Each input's distinct levels, or None if it does not keep to a few."""
    levels = []
    for values, _ in _inputs(records):
        gaps = np.diff(ordered := np.sort(values))
        between = gaps > 0.05 * np.ptp(values)
        groups = np.split(ordered, np.flatnonzero(between) + 1)
        levels.append(
            np.array(list(map(np.median, groups))) if gaps[between].sum() > 0.98 * gaps.sum() else None
        )
    return levels


def second_differences(records: tuple[Record, ...]) -> list[float]:
    """Each input's deviation of them. The jump from one record to the next is not among them."""
    bends = (np.concatenate([np.diff(piece, 2) for piece in pieces]) for pieces in _present(records))
    return [float(each.std()) if len(each) else 0.0 for each in bends]


def _inputs(records: tuple[Record, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each input's samples and their changes, over all records and without the missing ones."""
    for pieces in _present(records):
        yield np.concatenate(pieces), np.concatenate([np.diff(piece) for piece in pieces])


def _present(records: tuple[Record, ...]) -> Iterator[list[np.ndarray]]:
    for index in range(records[0].inputs.shape[1]):
        yield [column[~np.isnan(column)] for column in (record.inputs[:, index] for record in records)]
