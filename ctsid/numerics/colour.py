"""Autoregressive noise, and what its past says of its future."""

import numpy as np


def autoregression(partial_correlations: np.ndarray) -> np.ndarray:
    """The coefficients from lag 1, by Levinson's recursion."""
    coefficients = np.zeros(0)
    for reflection in np.trim_zeros(partial_correlations, "b"):
        coefficients = np.append(coefficients - reflection * coefficients[::-1], reflection)
    return coefficients


def forecasts(coefficients: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For 1 to `steps` ahead: the weights of the past values, latest first, and the error's variance.

    They are (steps, lags) and (steps,), for innovations of unit variance.
    """
    from scipy.linalg import hankel
    from scipy.signal import lfilter, unit_impulse  # A slow import, which a fit need not pay.

    denominator = np.append(1.0, -coefficients)
    response = lfilter([1.0], denominator, unit_impulse(steps))
    # Each past value drives the first steps through the coefficients that still reach back to it.
    drives = np.pad(hankel(coefficients), ((0, steps), (0, 0)))[:steps]
    return lfilter([1.0], denominator, drives, axis=0), np.cumsum(response**2)
