"""The one rule by which orders, functions and forms are compared."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
from msgspec import Struct
from scipy.fft import irfft, next_fast_len, rfft

from ctsid.engine.samples import Samples
from ctsid.model.noise import NOISE_FLOOR

_MOST_ROWS = 600
"""Misfit repeats itself however long the record, so none counts as more independent rows than this."""
PARAMETER_PRICE = 2.0
HELD_OUT_SHARE = 0.2
_FAR = 1e6
_FOLDS, _LEFT_OUT = 4, 0.9

Entry = TypeVar("Entry")


class Merit(Struct, frozen=True, eq=False):
    errors: np.ndarray
    """Each output's mean squared free-run error on rows left out, as a share of its variance."""
    rows: np.ndarray
    """How many independent rows each rests on."""
    parameters: int

    @classmethod
    def of(cls, crossed: np.ndarray, errors: np.ndarray, hidden: np.ndarray, parameters: int) -> "Merit":
        """From the cross-validated errors of the rows that were fitted, and the `errors` on all rows.

        Those are (outputs, rows), over the outputs' deviations, and NaN only where unobserved. A slow mode
        that follows a drift fools cross-validation alone, and the `hidden` rows alone may be few, or flat.
        """
        counts, errors = (
            np.sum(~np.isnan(errors[:, hidden]), axis=1),
            np.clip(np.nan_to_num(errors), -_FAR, _FAR),
        )
        beyond = np.sum(errors[:, hidden] ** 2, axis=1) / np.maximum(counts, 1)
        both = np.minimum(np.where(counts > 0, (crossed + beyond) / 2, crossed), _FAR**2)
        return cls(both + NOISE_FLOOR**2, independent_rows(errors * ~hidden), parameters)

    def gain_over(self, other: "Merit") -> float:
        """On the scale of a deviance."""
        return float(np.sqrt(self.rows * other.rows) @ np.log(other.errors / self.errors))

    def lead_over(self, other: "Merit") -> float:
        return self.gain_over(other) - PARAMETER_PRICE * (self.parameters - other.parameters)

    @property
    def rests_on_little(self) -> bool:
        return bool(self.rows.min() < _MOST_ROWS / 2)

    @property
    def error(self) -> float:
        """The root-mean-square error over the deviation, averaged over the outputs."""
        return float(np.sqrt(self.errors).mean())


def hidden_rows(samples: Samples) -> np.ndarray:
    """Those that no contender is fitted to: each record's last fifth, unless an input moves there alone."""
    last, inputs = samples.progress >= 1 - HELD_OUT_SHARE, samples.polynomials[:, :, 0]
    known = np.all(inputs[~last].var(axis=0) >= 0.1 * inputs.var(axis=0))
    return last & known & np.all(samples.without(last).counts > samples.counts / 2)


def folds(samples: Samples) -> np.ndarray:
    """Each row's quarter of those that are fitted. The first always stay, for the initial state's sake."""
    quarters = np.minimum(samples.progress / (1 - HELD_OUT_SHARE) * _FOLDS, _FOLDS - 1)
    return np.where(samples.progress < 0.05, _FOLDS, quarters).astype(int)


def steps_without(curvature: np.ndarray, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """To first order, how the fit moves when each fold is left out, from its slope and curvature.

    The error is then taken to first order too. A step along a curved ridge would spoil a fresh simulation.
    """
    mean = sum(slope for slope, _ in parts) / _FOLDS
    return [solved(curvature - _LEFT_OUT * own, slope - mean) for slope, own in parts[:_FOLDS]]


def solved(curvature: np.ndarray, slope: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(curvature.diagonal())
    return (
        np.linalg.solve(curvature / np.outer(sizes, sizes) + 1e-13 * np.eye(len(sizes)), slope / sizes)
        / sizes
    )


def best_of(entries: Iterable[Entry], merit: Callable[[Entry], Merit]) -> Entry:
    """Each challenges the best of those before it."""
    return reduce(lambda best, new: new if merit(new).lead_over(merit(best)) > 0 else best, entries)


def independent_rows(errors: np.ndarray) -> np.ndarray:
    """For (outputs, rows) of errors that are zero where unobserved, by Bartlett's formula.

    A slow disturbance fills few frequencies, so that a spare mode can mimic much of it by chance.
    """
    length = next_fast_len(2 * errors.shape[1])
    covariances = irfft(np.abs(rfft(errors, length)) ** 2, length)[:, : errors.shape[1] // 4 + 1]
    correlations = covariances[:, 1:] / (covariances[:, :1] + 1e-300)
    return np.clip(
        np.count_nonzero(errors, axis=1) / (1 + 2 * np.sum(correlations**2, axis=1)), 1, _MOST_ROWS
    )
