"""The stability check, on plants whose poles and equilibria are known."""

import numpy as np
import pytest
from scipy import signal

from ctsid.selection.stability import far_outside, probes, runs_away
from ctsid.selection.tuning import TUNING
from tests.selection.records import lag, noisy, smooth, steps

ROWS = 600


def with_poles(*poles):
    return lambda inputs: signal.lfilter([0, 1], np.poly(poles).real, inputs, axis=0)


def recursion(step):
    def simulate(inputs):
        outputs = np.zeros((len(inputs) + 1, 1))
        for row, value in enumerate(inputs[:, 0]):
            outputs[row + 1] = step(outputs[row, 0], value)
        return outputs[:-1]

    return simulate


def judged(simulate, inputs):
    inputs = np.c_[inputs]
    outputs = simulate(inputs)
    assert np.isfinite(outputs).all()
    return runs_away(simulate, [inputs], outputs)


def pair(radius, angle=0.3):
    return radius * np.exp(1j * angle), radius * np.exp(-1j * angle)


@pytest.mark.parametrize("excitation", [steps, smooth])
@pytest.mark.parametrize(
    ("poles", "unstable"),
    [
        pytest.param((0.8,), False, id="lag"),
        pytest.param((0.9999,), False, id="lag slower than the record"),
        pytest.param(pair(0.999), False, id="resonance"),
        pytest.param((1,), False, id="integrator"),
        pytest.param((1, 0.9), False, id="integrator and lag"),
        pytest.param((1, 1), False, id="two integrators"),
        pytest.param((1.0005,), True, id="growth too slow for the record to show"),
        pytest.param((1.05,), True, id="growth that overflows"),
        pytest.param(pair(1.001), True, id="growing oscillation"),
    ],
)
def test_a_linear_plant_runs_away_only_with_a_pole_outside_the_unit_circle(excitation, poles, unstable):
    assert judged(with_poles(*poles), excitation(np.random.default_rng(0), ROWS)) == unstable


@pytest.mark.parametrize(("square", "escapes"), [(0.05, False), (0.3, True)])
def test_a_plant_runs_away_if_a_steady_input_leaves_it_no_equilibrium(square, escapes):
    """u − y + c y² has no zero for u above 1/(4c), which the record passes only briefly."""
    plant = recursion(lambda y, u: y + 0.1 * (u - y + square * y**2))
    assert judged(plant, np.sin(np.arange(ROWS))) == escapes


@pytest.mark.parametrize(("threshold", "escapes"), [(1.2, True), (3, False)])
def test_a_plant_runs_away_if_a_somewhat_wider_swing_sets_it_off(threshold, escapes):
    plant = recursion(lambda y, u: 0.5 * y + 0.5 * u if abs(y) < threshold else 2 * y)
    assert judged(plant, np.sin(0.1 * np.arange(ROWS))) == escapes


def test_a_steep_curve_is_not_a_runaway():
    assert not judged(lambda u: lag(u**3), smooth(np.random.default_rng(0), ROWS))


def test_one_output_that_runs_away_under_one_input_is_enough():
    rng = np.random.default_rng(0)
    inputs = np.c_[steps(rng, ROWS), steps(rng, ROWS)]
    found = [
        judged(lambda u, pole=pole: np.c_[lag(u[:, 0]), with_poles(pole)(u[:, 1])], inputs)
        for pole in (0.999, 1.001)
    ]
    assert found == [False, True]


@pytest.mark.parametrize(("rate", "grows"), [(-0.001, False), (0.001, True)])
def test_a_model_without_inputs_is_run_for_longer_than_its_record(rate, grows):
    assert judged(lambda u: np.exp(rate * np.arange(len(u)))[:, None], np.zeros((ROWS, 0))) == grows


@pytest.mark.parametrize(("pole", "unstable"), [(0.8, False), (1.001, True)])
def test_missing_values_do_not_change_the_answer(pole, unstable):
    rng, plant = np.random.default_rng(0), with_poles(pole)
    inputs = steps(rng, ROWS)[:, None]
    outputs = noisy(rng, plant(inputs))
    inputs[::9], outputs[::5] = np.nan, np.nan
    assert runs_away(plant, [inputs], outputs) == unstable


def test_far_is_measured_in_widths_of_each_outputs_range():
    outputs = np.array([[10.0] * 4, [np.nan] * 4, [12.0] * 4])
    reach = 2 * TUNING.far_widths
    response = np.array([[11.0] * 4, [11.9 + reach, 12.1 + reach, 9.9 - reach, np.nan]])
    assert far_outside(response, outputs).tolist() == [False, True, True, True]


def test_probes_start_at_the_mean_and_swing_wider_or_hold_each_extreme():
    rng = np.random.default_rng(0)
    inputs = np.c_[50 + smooth(rng, ROWS), steps(rng, ROWS)]
    mean, low, high = inputs.mean(axis=0), inputs.min(axis=0), inputs.max(axis=0)
    found = list(probes([inputs]))
    for probe, again in zip(found, probes([inputs]), strict=True):
        np.testing.assert_array_equal(probe.inputs, again.inputs)
        assert probe.inputs[0] == pytest.approx(mean)
    widest = np.max([np.abs(probe.inputs - mean).max(axis=0) for probe in found if not probe.steady], axis=0)
    assert widest == pytest.approx((1 + TUNING.wider_swing) * np.abs(inputs - mean).max(axis=0))
    held = [probe.inputs[-1] for probe in found if probe.steady]
    for level in (low, high, (low[0], mean[1]), (high[0], mean[1]), (mean[0], low[1]), (mean[0], high[1])):
        assert any(np.allclose(each, level) for each in held)


def test_varied_probes_add_no_jump_between_records():
    wave = np.sin(0.05 * np.arange(ROWS))[:, None]
    varied = [probe.inputs for probe in probes([wave, wave + 4]) if not probe.steady]
    assert np.abs(np.diff(varied, axis=1)).max() < 0.5
