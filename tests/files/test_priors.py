"""A gain's posterior under each prior, against prior times likelihood on a grid."""

import numpy as np
import pytest
from scipy import stats

from tests.files.helpers import fit

TIME = np.arange(30) / 30
MEASURED = 2 * TIME + 2 * np.random.default_rng(0).normal(size=30)


@pytest.mark.parametrize(
    ("text", "law"),
    [("loguniform(0.05, 1e5)", stats.loguniform(0.05, 1e5)), ("laplace(1, 0.3)", stats.laplace(1, 0.3))],
)
def test_the_interval_is_the_posteriors(text, law):
    model = {
        "parameters": {"k": {"prior": text}},
        "states": {"y": {"rate": "k", "initial": "0", "noise": 0}},
        "outputs": {"y": {"noise": 2}},
    }
    [row] = fit({"t": TIME, "y": MEASURED}, model, forbid="offset(y)", particles=4000).parameters
    grid = np.linspace(-3, 7, 20001)
    below = np.cumsum(law.pdf(grid) * stats.norm(grid[:, None] * TIME, 2).pdf(MEASURED).prod(axis=1))
    assert np.interp([row.q05, row.q95], grid, below / below[-1]) == pytest.approx([0.05, 0.95], abs=0.02)
