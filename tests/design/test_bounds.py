"""The bounds hold on the true plant, and between the samples."""

import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

import ctsid
from ctsid.data.holds import likely_holds
from ctsid.data.records import Record
from ctsid.pipelines.gallery import Example
from tests.design.plants import CHANNELS, DT, LAG, ROWS, lag, measured, random_steps

QUICK = {"candidates": 512, "workers": 0}


def test_the_true_output_comes_near_its_bounds_and_keeps_to_them(fitted, designed):
    design = ctsid.design(
        fitted, bound={"u": (-1, 1), "u'": (-4, 2), "y": (-0.5, 1)}, **QUICK | {"candidates": 1536}
    )
    inputs = design.inputs[:, 0]
    truth, rates = lag(inputs), np.diff(inputs) / DT
    assert -0.5 < truth.min() < -0.4 and 0.9 < truth.max() < 1
    assert np.all((design.outputs[1, :, 0] <= truth) & (truth <= design.outputs[2, :, 0]))
    assert (rates.min(), rates.max()) == pytest.approx((-4, 2))
    assert np.abs(inputs).max() <= 1
    assert np.abs(lag(designed.inputs[:, 0])).max() > 1.5


def test_a_vaguer_posterior_leaves_a_wider_margin(first):
    noisier = first | {"y": first["y"] + np.random.default_rng(0).normal(0, 0.5, ROWS)}
    design = ctsid.design(ctsid.identify(noisier, **LAG), bound={"u": (-1, 1), "y": (-1, 1)}, **QUICK)
    assert np.abs(design.outputs[0]).max() < 0.85
    assert np.abs(lag(design.inputs[:, 0])).max() < 1


def test_a_stated_start_is_the_only_one(fitted):
    design = ctsid.design(fitted, bound={"u": (-1, 1), "y": (-1, 1)}, initial={"y": 0.9}, **QUICK)
    truth = lag(design.inputs[:, 0], start=0.9)
    assert design.outputs[0, :, 0] == pytest.approx(truth, abs=0.05)
    assert np.abs(truth).max() < 1


def test_it_rests_where_the_output_is_within_bounds(fitted):
    design = ctsid.design(fitted, bound={"u": (-1, 1), "y": (0.5, 1.5)}, **QUICK)
    inputs = design.inputs[:, 0]
    truth = lag(inputs, start=2 * inputs[0])
    assert 0.5 < truth.min() < 0.6 and 1.4 < truth.max() < 1.5


def test_a_plant_that_rests_on_its_bound_is_still_moved(fitted):
    design = ctsid.design(fitted, bound={"u": (0, 1), "y": (0, 1)}, **QUICK)
    assert 0.9 < lag(design.inputs[:, 0]).max() < 1
    assert "rests_on_a_bound" in design.codes


def softening(course, rows):
    """y' = -y + u + 0.03 y^3, whose cubic term a small record cannot show."""
    time = DT * np.arange(rows)
    return odeint(lambda y, now: -y + course(now) + 0.03 * y**3, 0.0, time, hmax=DT)[:, 0]


@pytest.fixture(scope="module")
def smooth():
    rng = np.random.default_rng(4)
    course = CubicSpline(np.arange(22), rng.uniform(-1, 1, 22))
    data = measured(course(DT * np.arange(ROWS)), softening(course, ROWS), rng)
    fitted = ctsid.identify(data, order=1, **CHANNELS)
    assert [row.name for row in fitted.equations[0].terms] == ["y", "u"]
    return ctsid.design(fitted, bound={"u": (-3, 3), "u'": (-10, 10), "y": (-2, 2)}, **QUICK)


def test_a_term_that_the_search_missed_does_not_break_the_bound(smooth):
    assert 0.8 < np.abs(softening(CubicSpline(smooth.time, smooth.inputs[:, 0]), ROWS)).max() < 2
    assert "extrapolates" in smooth.codes


def test_the_spline_through_the_samples_keeps_to_the_bounds(smooth):
    fine, inputs = np.linspace(0, smooth.time[-1], 20 * ROWS), smooth.inputs[:, 0]
    spline = CubicSpline(smooth.time, inputs)
    assert smooth.holds == ("cubic",)
    assert np.abs(spline(fine)).max() <= 3 + 1e-9
    assert 7.5 < np.abs(spline(fine, 1)).max() <= 10 + 1e-9
    straight = softening(lambda now: np.interp(now, smooth.time, inputs), ROWS)
    assert straight == pytest.approx(softening(spline, ROWS), abs=0.02)


def test_a_fit_decides_the_hold_of_rounded_steps_but_not_of_sharp_ones():
    sharp = np.sign(random_steps(np.random.default_rng(5), 25))
    rounded = np.convolve(sharp, np.ones(4) / 4, "same")
    holds = [likely_holds((Record(np.arange(ROWS), u[:, None], u[:, None]),)) for u in (sharp, rounded)]
    assert holds == [[("zero",)], [("cubic",), ("zero",)]]


def test_impulses_are_areas():
    example = Example("two_mass")
    fitted, p = ctsid.identify(example.data(0), model=example.model, workers=0), example.truth
    design = ctsid.design(fitted, rows=100, bound={"blow": (0, 2), "acceleration": (-20, 20)}, **QUICK)
    link = np.array([-p["k2"], -p["c2"], p["k2"], p["c2"]])
    lower = (link - [p["k1"], p["c1"], 0, 0]) / 2
    transition = expm(design.dt * np.array([[0, 1, 0, 0], lower, [0, 0, 0, 1], -link / p["m2"]]))
    state, truth = np.zeros(4), []
    for area in design.inputs[:, 0]:
        state = transition @ state + [0, area / 2, 0, 0]
        truth.append(-link @ state / p["m2"])
    assert design.outputs[0, :, 0] == pytest.approx(truth, abs=0.5)
    assert 17 < np.abs(truth).max() < 20
    with pytest.raises(ctsid.InputError, match="train of impulses"):
        ctsid.design(fitted, bound={"blow'": (-1, 1)})


def test_a_linear_form_with_a_linear_hold_is_served(first):
    fitted = ctsid.identify(first, form="linear", hold="linear", **CHANNELS)
    design = ctsid.design(fitted, bound={"u": (-1, 1)}, **QUICK)
    assert design.holds == ("linear",)
    assert design.gain["alone_of_random"] < 0.7
