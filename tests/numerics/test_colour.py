"""Autoregressions, against the Yule-Walker equations and SciPy's filters."""

import numpy as np
import pytest
from scipy import linalg, signal

from ctsid.numerics.colour import (
    autoregression,
    forecast_errors,
    forecasts,
    innovation_share,
    partial_correlations,
)

COEFFICIENTS = np.array([1.1, -0.7, 0.35])
RESPONSE = signal.lfilter([1], np.r_[1, -COEFFICIENTS], signal.unit_impulse(500))
COVARIANCES = np.correlate(RESPONSE, RESPONSE, "full")[499:]
REFLECTIONS = np.array(
    [linalg.solve_toeplitz(COVARIANCES[:n], COVARIANCES[1 : n + 1])[-1] for n in (1, 2, 3)]
)


def coloured(rows, seed=0):
    """The noise, and its innovations."""
    innovations = np.random.default_rng(seed).normal(size=rows)
    return signal.lfilter([1], np.r_[1, -COEFFICIENTS], innovations), innovations


def test_partial_correlations_give_back_the_coefficients():
    assert autoregression(REFLECTIONS) == pytest.approx(COEFFICIENTS)
    assert autoregression(np.array([0, 0.5, 0, 0])).tolist() == [0, 0.5]


def test_the_innovations_share_is_that_of_the_impulse_response():
    assert innovation_share(REFLECTIONS) == pytest.approx(COVARIANCES[0] ** -0.5)
    assert innovation_share(np.zeros(0)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_burgs_method_finds_the_order_and_the_correlations(seed):
    values, innovations = coloured(10_000, seed)
    assert partial_correlations(values, 8) == pytest.approx(REFLECTIONS, abs=0.03)
    assert len(partial_correlations(values, 2)) == 2
    assert len(partial_correlations(innovations, 8)) == 0


@pytest.mark.parametrize("values", [np.zeros(200), np.full(200, np.nan), coloured(10)[0]])
def test_nothing_is_found_in_zeros_or_in_too_few_values(values):
    assert len(partial_correlations(values, 6)) == 0


@pytest.mark.parametrize("values", [np.ones(200), np.sin(np.arange(200.0)), 1.05 ** np.arange(200)])
def test_a_signal_without_noise_keeps_its_correlations_within_one(values):
    found = partial_correlations(values, 6)
    assert len(found) and np.all(np.abs(found) < 1)


def test_forecasts_are_the_powers_of_the_companion_matrix():
    companion = linalg.companion(np.r_[1, -COEFFICIENTS])
    weights, variances = forecasts(COEFFICIENTS, 12)
    np.testing.assert_allclose(weights, [np.linalg.matrix_power(companion, n)[0] for n in range(1, 13)])
    np.testing.assert_allclose(variances, np.cumsum(RESPONSE[:12] ** 2))


@pytest.mark.parametrize("steps", [1, 2, 7, 150])
def test_a_forecasts_error_is_the_response_to_the_innovations_since(steps):
    values, innovations = coloured(100)
    expected = signal.lfilter(RESPONSE[:steps], [1], innovations)
    np.testing.assert_allclose(forecast_errors(values, REFLECTIONS, steps), expected, atol=1e-10)


def test_missing_values_are_skipped_and_stay_missing():
    values, innovations = coloured(300)
    holed, expected = (np.insert(each, [0, 50, 50, 300], np.nan) for each in (values, innovations))
    np.testing.assert_allclose(forecast_errors(holed, REFLECTIONS, 1), expected, atol=1e-10)
    np.testing.assert_array_equal(partial_correlations(holed, 6), partial_correlations(values, 6))
    assert np.isnan(forecast_errors(np.full(5, np.nan), REFLECTIONS, 2)).all()


def test_white_noise_is_its_own_forecast_error():
    _, innovations = coloured(50)
    np.testing.assert_array_equal(forecast_errors(innovations, np.zeros(0), 3), innovations)
