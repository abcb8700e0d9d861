"""A signal that moves in steps, recovered from under white noise."""

import math

import numpy as np

_MEDIAN_STEP = 0.954
"""Of white noise, in its deviations."""
_PRICE = 3.0
"""Of a step, in logarithms of the number of rows: for its size, and twice for its place."""
_RETURNS = 3


def noise_floor(values: np.ndarray) -> float:
    """The deviation of the white noise on a signal that is smooth, or smooth between rare steps."""
    differences = np.diff(values[~np.isnan(values)], 3)
    return float(np.median(np.abs(differences))) / _MEDIAN_STEP / math.sqrt(10) if len(differences) else 0.0


def piecewise_constant(values: np.ndarray) -> np.ndarray:
    """If the steps keep returning to a few levels, each of those is one value."""
    price = _PRICE * math.log(len(values)) * (np.median(np.abs(np.diff(values))) / _MEDIAN_STEP) ** 2
    if not price:
        return values
    levels = _segmented(values, price)
    order, pooled = np.argsort(levels, kind="stable"), np.empty(len(values))
    pooled[order] = _segmented(values[order], _RETURNS * price)
    return pooled if _RETURNS * len(np.unique(pooled)) <= min(len(np.unique(levels)), _RETURNS**2) else levels


def _segmented(values: np.ndarray, price: float) -> np.ndarray:
    """By binary segmentation, and then without the cuts that later ones have made needless."""
    sums = np.r_[0, np.cumsum(values - values.mean())]

    def best_cut(start: int, stop: int) -> int | None:
        left, length = np.arange(1, stop - start), stop - start
        excess = sums[start + 1 : stop] - sums[start] - left / length * (sums[stop] - sums[start])
        gains = excess**2 * length / (left * (length - left))
        return start + 1 + int(np.argmax(gains)) if gains.max(initial=0) > price else None

    found, pending = [], [(0, len(values))]
    while pending:
        start, stop = pending.pop()
        if cut := best_cut(start, stop):
            found.append(cut)
            pending += [(start, cut), (cut, stop)]
    cuts = [0]
    for following in [*sorted(found), len(values)][1:]:
        cuts += filter(None, [best_cut(cuts[-1], following)])
    lengths = np.diff([*cuts, len(values)])
    return np.repeat(np.add.reduceat(values, cuts) / lengths, lengths)
