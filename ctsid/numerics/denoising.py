"""A smooth signal, or one that moves in steps and ramps, recovered from under white noise."""

import math
from typing import Any

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import uniform_filter1d

_MEDIAN_STEP = 0.954
"""Of white noise, in its deviations."""
_PRICE = 3.0
"""Of a step, in logarithms of the number of rows: for its size, and twice for its place."""
_RETURNS = 3
_BANDS, _LEAST_BAND, _CLEAR = 50, 9, 2.5


def noise_floor(values: np.ndarray) -> float:
    """The deviation of the white noise on a signal that is smooth, or smooth between rare steps."""
    differences = np.diff(values[~np.isnan(values)], 3)
    return float(np.median(np.abs(differences))) / _MEDIAN_STEP / math.sqrt(10) if len(differences) else 0.0


def wiener_filtered(values: np.ndarray) -> np.ndarray:
    """Each frequency keeps the share of its power that stands above the noise, which the highest show."""
    # A cosine transform has no jump from the record's end to its start.
    spectrum = dct(values - values.mean(), norm="ortho")
    noise = np.mean(spectrum[len(values) * 2 // 3 :] ** 2)
    power = uniform_filter1d(spectrum**2, max(len(values) // _BANDS, _LEAST_BAND)) + 1e-300
    return values.mean() + idct(
        spectrum * np.where(power > _CLEAR * noise, 1 - noise / power, 0), norm="ortho"
    )


def steps_and_ramps(values: np.ndarray) -> np.ndarray:
    """Straight pieces, which are level unless some clearly slope. Levels that keep returning are pooled."""
    price = _PRICE * math.log(len(values)) * (np.median(np.abs(np.diff(values))) / _MEDIAN_STEP) ** 2
    if not price:
        return values
    (levels, steps), (lines, pieces) = _segmented(values, price, False), _segmented(values, price, True)
    if (
        np.sum((values - lines) ** 2) + 4 / 3 * price * pieces
        < np.sum((values - levels) ** 2) + price * steps
    ):
        return lines
    order, pooled = np.argsort(levels, kind="stable"), np.empty(len(values))
    pooled[order], count = _segmented(values[order], _RETURNS * price, False)
    return pooled if _RETURNS * count <= min(steps, _RETURNS**2) else levels


def _segmented(values: np.ndarray, price: float, sloped: bool) -> tuple[np.ndarray, int]:
    """The fitted pieces and their number, by binary segmentation. Each cut is then moved or dropped."""
    rows = np.arange(len(values))
    sums, moments = (np.r_[0, np.cumsum(weights * (values - values.mean()))] for weights in (1, rows))

    def fitted(start: Any, stop: Any) -> tuple[Any, Any, Any]:
        """A piece's mean and slope, and the squares that they explain."""
        length, total = np.asarray(stop - start, float), sums[stop] - sums[start]
        pull = moments[stop] - moments[start] - total * (start + stop - 1) / 2
        slope = sloped * pull / np.maximum(length * (length**2 - 1) / 12, 0.5)
        return total / length, slope, total**2 / length + slope * pull

    def best_cut(start: int, stop: int) -> int | None:
        cuts = np.arange(start + 1, stop)
        gains = fitted(start, cuts)[2] + fitted(cuts, stop)[2] - fitted(start, stop)[2]
        return int(cuts[np.argmax(gains)]) if gains.max(initial=0) > price else None

    found, pending = [], [(0, len(values))]
    while pending:
        start, stop = pending.pop()
        if cut := best_cut(start, stop):
            found.append(cut)
            pending += [(start, cut), (cut, stop)]
    cuts = [0]
    for following in [*sorted(found), len(values)][1:]:
        cuts += filter(None, [best_cut(cuts[-1], following)])
    starts, stops = np.array(cuts), np.array([*cuts[1:], len(values)])
    means, slopes, _ = fitted(starts, stops)
    slopes = slopes * (slopes**2 * (stops - starts) ** 3.0 / 12 > price / _PRICE)
    owners = np.repeat(np.arange(len(starts)), stops - starts)
    return values.mean() + means[owners] + slopes[owners] * (rows - (starts + stops - 1)[owners] / 2), len(
        starts
    )
