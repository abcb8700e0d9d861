"""Poles or zeros with their posterior intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ctsid.analysis.intervals import Interval, around


class Roots(NamedTuple):
    """Each interval has an entry for each of the estimate's roots."""

    values: np.ndarray
    real: Interval
    imaginary: Interval
    frequency: Interval
    """The natural frequency, in radians per time unit. Of a real root, it is one over the time constant."""
    damping: Interval
    draws: np.ndarray
    """(roots, draws), complex. NaN where a draw has fewer roots."""


@np.errstate(all="ignore")
def matched(
    values: np.ndarray,
    draws: Sequence[np.ndarray],
    continuous: Callable[[np.ndarray], np.ndarray],
    level: float,
) -> Roots:
    """Each draw's roots are paired with the estimate's so that they move least, relative to their size."""
    from scipy.optimize import linear_sum_assignment  # A slow import, which a fit need not pay.

    table = np.full((len(values), 1 + len(draws)), complex(np.nan, np.nan))
    for column, roots in enumerate((values, *draws)):
        distances = np.abs(values[:, None] - roots) ** 2 / (np.abs(values[:, None]) + np.abs(roots) + 1e-300)
        rows, partners = linear_sum_assignment(distances)
        table[rows, column] = roots[partners]
    rates = continuous(table)
    parts = table.real, table.imag, np.abs(rates), -np.cos(np.angle(rates))
    real, imaginary, frequency, damping = (around(part[:, 0], part[:, 1:], level) for part in parts)
    return Roots(values, real, imaginary, frequency, damping, table[:, 1:])
