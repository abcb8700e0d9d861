"""Autoregressive noise, and what its past says of its future."""

import numpy as np

_ROWS_PER_LAG = 20


def partial_correlations(values: np.ndarray, most_lags: int, floor: float = 1e-12) -> np.ndarray:
    """From lag 1, by Burg's method, which keeps each within ±1. Schwarz's criterion chooses how many.

    Lags count the values that are not NaN. A share `floor` of the variance is taken to be white.
    """
    values = values[~np.isnan(values)]
    forward, backward, found, ridge = values, values, [], 2 * floor * (values @ values) + 1e-300
    for _ in range(min(most_lags, len(values) // _ROWS_PER_LAG)):
        forward, backward = forward[1:], backward[:-1]
        found.append(2 * forward @ backward / (forward @ forward + backward @ backward + ridge))
        forward, backward = forward - found[-1] * backward, backward - found[-1] * forward
    scores = np.cumsum(len(values) * np.log1p(-np.square(found)) + np.log(len(values) or 1))
    return np.array(found[: np.argmin([0.0, *scores])])


def innovation_share(reflections: np.ndarray) -> float:
    """The deviation of what the past does not predict, over that of the whole noise."""
    return float(np.sqrt(np.prod(1 - np.square(reflections))))


def forecast_errors(values: np.ndarray, reflections: np.ndarray, steps: int) -> np.ndarray:
    """Of each of one record's values, from those `steps` or more before it. The record follows zeros."""
    if not len(reflections):
        return values
    present, errors = ~np.isnan(values), values.copy()
    taps = np.r_[1.0, np.zeros(steps - 1), -forecasts(autoregression(reflections), steps)[0][-1]]
    errors[present] = np.convolve(values[present], taps)[: present.sum()] if present.any() else 0.0
    return errors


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
    weights = np.empty((steps, len(coefficients)))
    weights[0] = coefficients
    for step in range(1, steps):
        weights[step] = weights[step - 1, 0] * coefficients + np.append(weights[step - 1, 1:], 0.0)
    return weights, np.cumsum(np.append(1.0, weights[:-1, 0]) ** 2)
