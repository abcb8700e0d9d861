"""An estimate with the edges of its band, from posterior draws."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ctsid.errors import InputError
from ctsid.numerics.bands import central_interval

_HIGHEST_LEVEL = 0.999
_DRAWN_ROWS = 4_000_000
_MOST_DRAWS = 199


class Interval(NamedTuple):
    """Three arrays of one shape."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def require_level(level: float) -> None:
    if not 0 < level <= _HIGHEST_LEVEL:
        raise InputError(f"A band's level is a probability above 0 and at most 0.999, not {level}.")


def normal_reach(level: float) -> float:
    """Half of a normal variable's central interval, in deviations."""
    return float(ndtri((1 + level) / 2))


def draws_for(rows: int, level: float) -> int:
    """Fewer on a long record. They cut the line into parts of which each tail holds a whole number."""
    require_level(level)
    step = math.ceil(2 / (1 - level) - 1e-9)
    return step * max(min(_DRAWN_ROWS // rows, _MOST_DRAWS + 1) // step, 2) - 1


@np.errstate(all="ignore")
def around(
    estimate: np.ndarray, draws: np.ndarray, level: float, squared_reach: np.ndarray | float = 0.0
) -> Interval:
    """The draws lie along the last axis. An independent error, whose own band has this reach, widens it.

    Without one, the edges are the draws' quantiles, however skewed. If both are normal, the sum is exact.
    """
    require_level(level)
    low, high = central_interval(draws, level, -1) if draws.shape[-1] else (estimate, estimate)
    below, above = (
        np.sqrt(np.maximum(side, 0) ** 2 + squared_reach) for side in (estimate - low, high - estimate)
    )
    return Interval(estimate, estimate - below, estimate + above)
