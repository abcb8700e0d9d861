"""What a design promises, against closed forms and real refits."""

import numpy as np
import pytest
from scipy.stats import gmean

import ctsid
from tests.design.plants import CHANNELS, DT, GAIN, LAG, RATE, ROWS, lag, measured, random_steps


def widths(data):
    return np.array([row.q95 - row.q05 for row in ctsid.identify(data, **LAG).equations[0].terms])


def precision(inputs):
    """Of the rate and the gain, in units of the noise, with the initial state unknown."""
    theta = np.array([RATE, GAIN, 0.0])
    slopes = np.array(
        [(lag(inputs, *theta + step) - lag(inputs, *theta - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    )
    return np.linalg.inv(np.linalg.inv(slopes @ slopes.T)[:2, :2])


def test_the_forecast_is_fishers_information_in_closed_form(first, designed):
    old, new = precision(first["u"]), precision(designed.inputs[:, 0])
    now, together, alone = (np.sqrt(np.linalg.inv(each).diagonal()) for each in (old, old + new, new))
    rows = designed.parameters
    assert [row.name for row in rows] == ["y", "u"]
    assert [row.designed / row.now for row in rows] == pytest.approx(together / now, rel=0.03)
    assert [row.designed_alone / row.now for row in rows] == pytest.approx(alone / now, rel=0.03)


def test_a_refit_gains_what_was_forecast_and_far_more_than_from_random_steps(first, designed):
    rng, inputs = np.random.default_rng(1), designed.inputs[:, 0]
    second = measured(inputs, lag(inputs), rng)
    assert widths([first, second]) == pytest.approx([row.designed for row in designed.parameters], rel=0.2)
    randoms = [gmean(widths(measured(u, lag(u), rng))) for u in (random_steps(rng) for _ in range(5))]
    assert gmean(widths(second)) < 0.6 * np.median(randoms)


def test_a_focus_narrows_that_parameter_further(fitted, designed):
    [row] = ctsid.design(fitted, bound={"u": (-1, 1)}, focus="u", candidates=768, workers=0).parameters
    assert row.name == "u"
    assert row.designed < designed.parameters[1].designed


def test_it_visits_the_levels_that_a_binary_record_left_open():
    rng = np.random.default_rng(2)
    inputs = np.sign(random_steps(rng))
    fitted = ctsid.identify(measured(inputs, lag(inputs), rng), order=1, hold="zero", **CHANNELS)
    between, widths = {}, {}
    for goal in ("parameters", "auto"):
        design = ctsid.design(fitted, goal=goal, candidates=768, workers=0)
        between[goal] = np.mean(np.abs(design.inputs) < 0.7)
        widths[goal] = design.rivals[0].extra_terms
    assert between["auto"] > 0.1 > between["parameters"]
    assert "a curve at the input" in design.rivals[0].name
    assert widths["auto"] < widths["parameters"] / 2


MIRRORED = {
    "parameters": {"a": {"guess": 0.5, "min": -3, "max": 3}, "b": {"guess": 1, "min": 0}},
    "inputs": {"u": {"hold": "zero"}, "v": {"hold": "zero"}},
    "states": {"y": {"rate": "-b*y + a^2*u + 0.05*a*v", "initial": {"fixed": 0}}},
}


@pytest.mark.parametrize(("reach", "separable"), [(1.0, True), (0.0, False)])
def test_it_separates_two_modes_if_any_input_can(reach, separable):
    """The sign of a shows only through v, which the record all but left at zero."""
    rng = np.random.default_rng(3)
    u, v = random_steps(rng), 1e-4 * random_steps(rng)
    data = measured(u, lag(u + 0.05 / GAIN**0.5 * v), rng) | {"v": v}
    fitted = ctsid.identify(data, model=MIRRORED, **CHANNELS | {"input": ["u", "v"]})
    assert len(fitted.modes) == 2
    design = ctsid.design(fitted, bound={"v": (-reach, reach)}, candidates=512, workers=0)
    [mode] = design.rivals
    assert ("inseparable" not in design.codes) == separable
    if separable:
        # With the other sign, and nothing refitted, the output differs by this.
        gap = lag(design.inputs[:, 1], gain=2 * 0.05 * GAIN**0.5) / fitted.noise[0].deviation
        assert 0.7 < mode.designed / (gap @ gap / 2 / np.log(10)) < 1.05
        assert mode.designed > 2 * mode.random


def test_it_says_when_there_is_little_to_gain(fitted, designed):
    timid = ctsid.design(fitted, bound={"u": (-0.01, 0.01)}, candidates=16, workers=0)
    assert "little_gain" in timid.codes and "little_gain" not in designed.codes


def test_the_clock_is_the_runs_unless_given(fitted, designed):
    assert designed.time == pytest.approx(DT * np.arange(ROWS))
    finer = ctsid.design(fitted, rows=50, dt=0.03, candidates=1, workers=0)
    assert finer.columns["t"].tolist() == [round(0.03 * row, 2) for row in range(50)]
