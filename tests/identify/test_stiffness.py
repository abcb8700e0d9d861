"""Model files whose time constants lie far below the sample time. Matrix exponentials make the truth."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import lsim


def test_a_fit_does_not_settle_on_the_explicit_solvers_limit(identify):
    time, rates = np.linspace(0, 150, 40), np.array([[-1, 150, 0], [1, -154, 0], [0, 4, 0.0]])
    states = np.array([expm(rates * now)[:, 0] for now in time])
    states += 0.01 * states.std(axis=0) * np.random.default_rng(0).normal(size=states.shape)
    equations = {"a": "-a + back*b", "b": "a - (back + on)*b", "c": "on*b"}
    model = {"parameters": {"back": 100, "on": 2}, "states": equations}
    result = identify(
        {"t": time, **dict(zip("abc", states.T, strict=True))}, time="t", output=list("abc"), model=model
    )
    assert [row.estimate for row in result.parameters] == pytest.approx([150, 4], rel=0.01)
    assert "fits" in result.codes


def test_a_motors_fast_winding_is_no_obstacle(identify):
    rng, time = np.random.default_rng(0), 0.01 * np.arange(400)
    volts = np.repeat(rng.uniform(-10, 10, 20), 20)
    speed = lsim(([[-2e4, -500], [500, -2]], [[1e4], [0]], [[0, 1]], [[0]]), volts, time, interp=False)[1]
    model = {
        "parameters": {"J": {"guess": 3e-4, "min": 0}, "b": {"guess": 1e-4, "min": 0}},
        "states": {"i": "(u - 2*i - 0.05*y)/1e-4", "y": "(0.05*i - b*y)/J"},
    }
    table = {"t": time, "u": volts, "y": speed + rng.normal(size=400)}
    result = identify(table, time="t", input="u", output="y", model=model)
    assert [row.estimate for row in result.parameters] == pytest.approx([1e-4, 2e-4], rel=0.02)
    assert result.codes == ("free_run", "fits")
    assert result.simulate(table)[:, 0] == pytest.approx(speed, abs=1.0)
