"""Autoregressive noise, and what its past says of its future."""

import numpy as np


def partial_correlations(values: np.ndarray, lags: int) -> np.ndarray:
    """From lag 1, by Burg's method, which keeps each within ±1."""
    forward, backward, found = values, values, []
    for _ in range(lags):
        forward, backward = forward[1:], backward[:-1]
        found.append(2 * forward @ backward / (forward @ forward + backward @ backward + 1e-300))
        forward, backward = forward - found[-1] * backward, backward - found[-1] * forward
    return np.array(found)


def autoregression(reflections: np.ndarray) -> np.ndarray:
    """The coefficients from lag 1, from the partial correlations, by Levinson's recursion."""
    coefficients = np.zeros(0)
    for reflection in np.trim_zeros(reflections, "b"):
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
