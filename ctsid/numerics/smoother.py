"""An output's derivatives by Kalman smoothing, after Coca and Billings (1999).

The highest derivative is modelled as a random walk. The one free setting, the ratio of its intensity to
the measurement noise, is a bandwidth, chosen by maximum likelihood. Uneven time and missing samples
need no special care.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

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


@njit(cache=True, nogil=True, error_model="numpy")
def _kalman(
    gaps: np.ndarray, y: np.ndarray, size: int, intensity: float, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed states, and the likelihood's (Σ e²/s, Σ log s, count), for unit measurement noise.

    Time is in units of 1/bandwidth, which keeps the covariance well scaled. The backward pass is the
    Bryson-Frazier form, which inverts nothing.
    """
    rows = len(y)
    kept = rows if smooth else 1
    states, covariances = np.zeros((kept, size)), np.zeros((kept, size, size))
    x, p, sums = np.zeros(size), np.zeros((size, size)), np.zeros(3)
    taylor, column, seen = np.ones(size), np.zeros(size), 0
    for i in range(size):
        p[i, i] = 1e8
    for k in range(rows):
        for i in range(1, size):
            taylor[i] = taylor[i - 1] * gaps[k] / i
        for i in range(size):
            for m in range(i + 1, size):
                x[i] += taylor[m - i] * x[m]
                for j in range(size):
                    p[i, j] += taylor[m - i] * p[m, j]
        for j in range(size):
            for i in range(size):
                for m in range(j + 1, size):
                    p[i, j] += taylor[m - j] * p[i, m]
                drift = taylor[size - 1 - i] * taylor[size - 1 - j] * gaps[k] / (2 * size - 1 - i - j)
                p[i, j] += intensity * drift
        for i in range(size):
            column[i] = p[i, 0]
            states[k if smooth else 0, i] = x[i]
            for j in range(size):
                covariances[k if smooth else 0, i, j] = p[i, j]
        if np.isnan(y[k]):
            continue
        error, variance = y[k] - x[0], column[0] + 1
        for i in range(size):
            x[i] += column[i] * error / variance
            for j in range(i + 1):
                p[i, j] = p[j, i] = p[i, j] - column[i] * column[j] / variance
        seen += 1
        if seen > size:  # The first errors only tell of the unknown start.
            sums[0] += error * error / variance
            sums[1] += np.log(variance)
            sums[2] += 1
    adjoint = np.zeros(size)
    for k in range(rows - 1 if smooth else -1, -1, -1):
        if not np.isnan(y[k]):
            surprise = y[k] - states[k, 0]
            for i in range(size):
                surprise -= covariances[k, i, 0] * adjoint[i]
            adjoint[0] += surprise / (covariances[k, 0, 0] + 1)
        for i in range(size):
            for j in range(size):
                states[k, i] += covariances[k, i, j] * adjoint[j]
        for i in range(1, size):
            taylor[i] = taylor[i - 1] * gaps[k] / i
        for i in range(size - 1, -1, -1):
            for m in range(i):
                adjoint[i] += taylor[i - m] * adjoint[m]
    return states, sums
