"""Log likelihoods from the sums that a kernel returns."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import gammaln

from ctsid.model.state_space import NoiseShape

UNIFORM_REACH = math.sqrt(3)
"""The half width of uniform noise, in deviations."""


def by_shape(shapes: Sequence[NoiseShape], compute: Callable[[NoiseShape], np.ndarray]) -> np.ndarray:
    """Each output's part, along the second axis, of what is computed for its own shape."""
    values = compute(shapes[0])
    for shape in dict.fromkeys(each for each in shapes if each != shapes[0]):
        own = np.equal(shapes, shape)
        values[:, own] = compute(shape)[:, own]
    return values


def misfits_of(shape: NoiseShape, squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """What a kernel would sum for single samples, from their squared standardised innovations."""
    if shape == "student":
        return np.log1p(squares / freedom)
    return squares if shape == "gaussian" else np.sqrt(squares)


def log_likelihoods(shape: NoiseShape, misfits: Any, log_weights: Any, counts: Any, freedom: Any) -> Any:
    """Of `counts` samples whose log weights, each minus a log variance, sum to `log_weights`.

    They are arrays or, for Gaussian noise, may be traced values.
    """
    if shape == "gaussian":
        standard = -(misfits + counts * math.log(math.tau)) / 2
    elif shape == "laplace":
        standard = -math.sqrt(2) * misfits - counts * math.log(2) / 2
    elif shape == "uniform":
        standard = np.where(
            misfits > UNIFORM_REACH, -np.inf, 0 * misfits - counts * math.log(2 * UNIFORM_REACH)
        )
    else:
        constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - np.log(freedom * math.pi) / 2
        standard = counts * constant - (freedom + 1) / 2 * misfits
    return standard + log_weights / 2
