"""An output's derivatives by Kalman smoothing, after Coca and Billings (1999).

The highest derivative is modelled as a random walk. The one free setting, the ratio of its intensity to
the measurement noise, is a bandwidth, chosen by maximum likelihood. Uneven time and missing samples
need no special care.
"""

import math
from collections.abc import Sequence

import numpy as np

from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Value

_LIKELIHOOD_ROWS = 4000


def smoothed(
    times: Sequence[np.ndarray],
    series: Sequence[np.ndarray],
    order: int,
    bandwidth: float | None = None,
    least_rate: float = 0.0,
) -> tuple[list[np.ndarray], float]:
    """Each series' (rows, order + 1) derivatives, and the bandwidth, in radians per sample, that was used."""
    pooled = np.concatenate(series)
    centre, spread = np.nanmean(pooled), np.nanstd(pooled) or 1.0
    count = int(np.sum(~np.isnan(pooled)))
    interval = sum(time[-1] - time[0] for time in times) / count
    pieces = [
        (np.diff(time, prepend=time[0]) / interval, (values - centre) / spread)
        for time, values in zip(times, series, strict=True)
    ]
    rows = max(_LIKELIHOOD_ROWS // len(pieces), 50)

    def deviance(bandwidth: float) -> float:
        sums = sum(
            _kalman(bandwidth * gaps[:rows], y[:rows], order + 1, bandwidth, False)[1] for gaps, y in pieces
        )
        squares, log_variances, used = np.asarray(sums)
        return used * math.log(squares / used + 1e-16) + log_variances if used else 0.0

    coarse = np.geomspace(min(max(2 * len(pieces) / count, least_rate * interval), 1.0), 4.0, 10)
    finer = (coarse[1] / coarse[0]) ** np.array([-1 / 3, 0, 1 / 3])
    best = bandwidth or float(min(min(coarse, key=deviance) * finer, key=deviance))
    units = spread * (best / interval) ** np.arange(order + 1)
    offsets = centre * (np.arange(order + 1) == 0)
    return [_kalman(best * gaps, y, order + 1, best, True)[0] * units + offsets for gaps, y in pieces], best


def _kalman(
    gaps: np.ndarray, y: np.ndarray, size: int, intensity: float, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed states, and the likelihood's (Σ e²/s, Σ log s, count), for unit measurement noise.

    Time is in units of 1/bandwidth, which keeps the covariance well scaled. The backward pass is the
    Bryson-Frazier form, which inverts nothing.
    """
    kept = len(y) if smooth else 0
    states, covariances, sums = np.empty((kept, size)), np.empty((kept, size, size)), np.zeros(3)
    scratch = np.zeros(size), 1e8 * np.eye(size), np.ones(size), np.zeros(size)
    _filter_and_smooth(gaps, y, float(intensity), *scratch, states, covariances, sums)
    return states, sums


@traced
def _filter_and_smooth(
    loops: Loops,
    gaps: Table,
    y: Table,
    intensity: Value,
    x: Table,
    p: Table,
    taylor: Table,
    column: Table,
    states: Table,
    covariances: Table,
    sums: Table,
) -> None:
    size, seen = x.length, loops.count_cell(0)

    def expand(gap: Value) -> None:
        for i in loops.range(1, size):
            taylor[i] = taylor[i - 1] * gap / i

    for k in loops.range(y.length):
        expand(gaps[k])
        for i in loops.range(size):
            for m in loops.range(i + 1, size):
                x[i] += taylor[m - i] * x[m]
                for j in loops.range(size):
                    p[i, j] += taylor[m - i] * p[m, j]
        for j in loops.range(size):
            for i in loops.range(size):
                for m in loops.range(j + 1, size):
                    p[i, j] += taylor[m - j] * p[i, m]
                drift = taylor[size - 1 - i] * taylor[size - 1 - j] * gaps[k] / (2 * size - 1 - i - j)
                p[i, j] += intensity * drift
        for i in loops.range(size):
            column[i] = p[i, 0]
            with loops.when(k < states.length):
                states[k, i] = x[i]
                for j in loops.range(size):
                    covariances[k, i, j] = p[i, j]
        with loops.when(y[k].is_number()):
            error, variance = y[k] - x[0], column[0] + 1
            for i in loops.range(size):
                x[i] += column[i] * error / variance
                for j in loops.range(i + 1):
                    p[i, j] = p[j, i] = p[i, j] - column[i] * column[j] / variance
            seen.value += 1
            with loops.when(seen.value > size):  # The first errors only tell of the unknown start.
                sums[0] += error * error / variance
                sums[1] += loops.function("log", variance)
                sums[2] += 1
    adjoint = x
    for i in loops.range(size):
        adjoint[i] = 0.0
    for k in loops.backwards(states.length):
        with loops.when(y[k].is_number()):
            surprise = loops.scalar_cell(y[k] - states[k, 0])
            for i in loops.range(size):
                surprise.value -= covariances[k, i, 0] * adjoint[i]
            adjoint[0] += surprise.value / (covariances[k, 0, 0] + 1)
        for i in loops.range(size):
            for j in loops.range(size):
                states[k, i] += covariances[k, i, j] * adjoint[j]
        expand(gaps[k])
        for i in loops.backwards(size):
            for m in loops.range(i):
                adjoint[i] += taylor[i - m] * adjoint[m]
