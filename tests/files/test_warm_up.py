"""A model that was fitted with heavy tails starts well despite gross errors in the warm-up."""

from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.files.helpers import fit, positive

TIME = np.arange(200) / 10
MODEL = {"parameters": positive(k=3, c=0.1, b=0.5), "states": {"y": "v", "v": "-k*y - c*v - b*y^3"}}


def clean(*start):
    def rates(_, x):
        return x[1], -3 * x[0] - 0.1 * x[1] - 0.5 * x[0] ** 3

    return solve_ivp(rates, TIME[[0, -1]], start, t_eval=TIME, rtol=1e-9, atol=1e-10).y[0]


@cache
def fitted(noise):
    errors = 0.01 * np.random.default_rng(0).standard_t(4, len(TIME))
    return fit({"t": TIME, "y": clean(1.5, 0) + errors}, MODEL, noise=noise)


TRUTH = clean(-0.6, 1.4)


def spoilt(rows, size):
    y = TRUTH + np.random.default_rng(1).normal(0, 0.01, len(TIME))
    y[rows] += size
    return {"t": TIME, "y": y}


@pytest.mark.parametrize("noise", ["student", "laplace"])
@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize("rows", [[0, 1, 17], [3, 20, 21]])
def test_gross_errors_do_not_move_the_start(noise, size, rows):
    np.testing.assert_allclose(fitted(noise).simulate(spoilt(rows, size), 30)[:, 0], TRUTH, atol=0.03)
    bands = fitted(noise).bands(spoilt(rows, size), 30)
    for edge in (bands.credible_low, bands.credible_high):
        np.testing.assert_allclose(edge[0][:, 0], TRUTH, atol=0.06)


def test_a_gaussian_model_counts_every_sample():
    assert np.abs(fitted("gaussian").simulate(spoilt([3, 20, 21], 2), 30)[:, 0] - TRUTH).max() > 0.1
