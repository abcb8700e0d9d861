"""Plants with process noise, in open and closed loop."""

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.disturbed import DISTURBED
from tests.identify.helpers import CUBIC_LAG, terms_of

CHANNELS = {"time": "t", "input": "u", "output": "y", "hold": "zero"}


def disturbances_of(result):
    return {row.name: row.estimate for row in result.disturbances}


def test_a_slow_load_under_feedback_is_not_taken_for_a_second_order(identify):
    plant = DISTURBED["Lag under PI control, slow load"]
    result = identify(plant.record(1), **CHANNELS, degree=1, order=(1, 2))
    assert result.order == 1
    assert terms_of(result) == pytest.approx(plant.terms, abs=0.12)
    assert disturbances_of(result) == pytest.approx(
        {"load(y)": plant.size, "memory(y)": plant.memory}, rel=0.5
    )
    assert "fits" in result.codes
    assert "unstable" not in result.codes


def test_without_process_noise_that_loop_is_misjudged(identify):
    plant = DISTURBED["Lag under PI control, slow load"]
    result = identify(plant.record(1), **CHANNELS, terms="y, u", order=1, process_noise=False, white=True)
    assert not result.disturbances
    assert terms_of(result) != pytest.approx(plant.terms, abs=0.12)
    assert "fits" not in result.codes


def test_a_white_force_is_found_with_its_size(identify):
    plant = DISTURBED["Duffing under PI control"]
    result = identify(plant.record(0), **CHANNELS, order=2)
    assert terms_of(result) == pytest.approx(plant.terms, rel=0.15)
    assert disturbances_of(result) == pytest.approx({"disturbance(y)": plant.size}, rel=0.15)
    assert result.noise[0].deviation == pytest.approx(plant.sensor, rel=0.1)


def test_the_evidence_leaves_process_noise_out_unless_it_is_asked_for(identify):
    settings = {"order": 1, "terms": list(CUBIC_LAG.terms)}
    assert not identify(CUBIC_LAG.record(0), **settings).disturbances
    assert identify(CUBIC_LAG.record(0), **settings, process_noise=True).disturbances


def test_an_unstable_hidden_state_is_followed_through_its_output_equation(identify):
    rng, growth = np.random.default_rng(0), np.exp(0.045)
    setpoint, push = np.repeat(rng.uniform(-1, 1, 40), 25), 2 / 1.5 * (growth - 1)
    state = lfilter([0, push], [1, 2 * push - growth], setpoint)
    table = {
        "t": 0.03 * np.arange(1000),
        "u": setpoint - 2 * state,
        "y": 2 * state + 0.01 * rng.normal(size=1000),
    }
    model = {"parameters": {"a": 1, "b": 1}, "states": {"x": "a*x + b*u"}, "outputs": {"y": "2*x"}}
    result = identify(table, **CHANNELS, model=model)
    assert [row.estimate for row in result.parameters] == pytest.approx([1.5, 2], rel=0.01)
    assert result.codes[:3] == ("short_range", "fits", "unstable")


def test_many_short_records_show_no_pattern_and_their_true_noise(identify):
    rng = np.random.default_rng(0)
    times = [np.sort(rng.choice(12, 6, replace=False)).astype(float) for _ in range(100)]
    tables = [
        {"t": t, "y": 4 + rng.uniform(-4, 6) * np.exp(-0.3 * t) + 0.2 * rng.normal(size=6)} for t in times
    ]
    model = {"parameters": {"a": 1, "b": 0.5}, "states": {"y": "a - b*y"}}
    result = identify(tables, time="t", output="y", model=model, particles=1000)
    assert [row.estimate for row in result.parameters] == pytest.approx([1.2, 0.3], rel=0.06)
    assert (result.codes, result.noise[0].autoregression) == (("free_run", "fits"), ())
    assert result.noise[0].deviation == pytest.approx(0.2, rel=0.06)
