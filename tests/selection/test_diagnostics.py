"""Faults of a record are seen where they were put in, and nowhere else."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter

from ctsid.data.records import shifted
from ctsid.data.wrap_detection import wrapping_period
from ctsid.numerics.correlation import Correlations, CorrelationTest
from ctsid.proposers.readings import Reading, suspected_readings
from ctsid.selection.diagnostics import (
    diagnose,
    patternless,
    size_varies,
)
from ctsid.selection.tuning import TUNING
from tests.selection.records import dataset, lag, noisy, smooth, steps

ROWS = 1000
AS_LOGGED = Reading()


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def white(rng, rows):
    return rng.normal(size=rows)


def suspected(*experiments):
    first, *others = suspected_readings(dataset(*experiments))
    assert first == AS_LOGGED
    return others


def loop(rng, setpoint, gain=1.5):
    """A disturbed lag, and a proportional controller that reads the logged output."""
    u, y, state = np.zeros(ROWS), np.zeros(ROWS), 0.0
    for row in range(ROWS):
        y[row] = state + 0.01 * rng.normal()
        u[row] = gain * (setpoint[row] - y[row])
        state = 0.8 * state + 0.2 * u[row] + 0.05 * rng.normal()
    return u, y


@pytest.mark.parametrize("excitation", [steps, smooth, white])
@pytest.mark.parametrize("disturbance", [0, 0.3])
def test_a_clean_record_in_open_loop_raises_no_suspicion(rng, excitation, disturbance):
    u = excitation(rng, ROWS)
    y = noisy(rng, lag(u + disturbance * white(rng, ROWS)))
    diagnosis = diagnose(dataset((u, y)))
    assert (diagnosis.feedback, diagnosis.controlled, suspected((u, y))) == (False, (), [])


def test_a_dead_time_is_not_an_input_logged_late(rng):
    u = steps(rng, ROWS)
    assert suspected((u, noisy(rng, lag(shifted(u, 4))))) == []


@pytest.mark.parametrize("late", [2, 4])
def test_an_input_logged_late_is_advanced(rng, late):
    first, second = steps(rng, ROWS), steps(rng, ROWS)
    y = noisy(rng, lag(first + second))
    found = suspected((np.c_[first, shifted(second, late)], y))
    assert Reading((0, late)) in found and all(each.leads[0] == 0 for each in found)


def test_an_advance_may_not_push_a_move_out_of_the_record(rng):
    u = steps(rng, ROWS)
    u[:20] = -1
    logged, y = shifted(u, 3), noisy(rng, lag(u))
    assert suspected((logged[10:], y[10:])) and not suspected((logged[21:], y[21:]))


def test_a_reading_advances_each_record_on_its_own_and_leaves_the_data_alone():
    ramp = np.arange(5.0)
    data = dataset((np.c_[ramp, ramp], ramp), (np.c_[ramp, ramp] + 10, ramp))
    first, second = Reading((0, 2)).applied(data).records
    assert first.inputs.T.tolist() == [[0, 1, 2, 3, 4], [2, 3, 4, 4, 4]]
    assert second.inputs[:, 1].tolist() == [12, 13, 14, 14, 14]
    assert data.records[0].inputs[:, 1].tolist() == ramp.tolist() and AS_LOGGED.applied(data) is data


@pytest.mark.parametrize(("excitation", "kind"), [(steps, "steps"), (smooth, "smooth")])
def test_noise_that_the_plant_never_felt_is_taken_off_an_input(rng, excitation, kind):
    other, u = steps(rng, ROWS), excitation(rng, ROWS)
    logged = noisy(rng, u, 0.15)
    experiment = np.c_[other, logged], noisy(rng, lag(other + u))
    [reading] = suspected(experiment)
    assert reading == Reading((), (None, kind))
    [record] = reading.applied(dataset(experiment)).records
    np.testing.assert_array_equal(record.inputs[:, 0], other)
    assert np.std(record.inputs[:, 1] - u) < 0.5 * np.std(logged - u)


@pytest.mark.parametrize("excitation", [steps, smooth])
def test_noise_that_drove_the_plant_stays_on_the_input(rng, excitation):
    u = noisy(rng, excitation(rng, ROWS), 0.15)
    assert suspected((u, noisy(rng, lag(u)))) == []


def test_a_denoised_input_keeps_its_missing_rows(rng):
    u = noisy(rng, steps(rng, ROWS), 0.1)
    u[::13] = np.nan
    [record] = Reading((), ("steps",)).applied(dataset((u, white(rng, ROWS)))).records
    np.testing.assert_array_equal(np.isnan(record.inputs[:, 0]), np.isnan(u))


def test_a_digital_controller_is_seen_on_the_input_that_it_sets(rng):
    u, y = loop(rng, steps(rng, ROWS))
    experiment = np.c_[steps(rng, ROWS), u], y
    diagnosis = diagnose(dataset(experiment))
    assert diagnosis.feedback and diagnosis.controlled == (1,)
    assert suspected(experiment) == []


def test_feedback_under_a_restless_setpoint_is_seen_but_names_no_controller(rng):
    u, y = np.zeros(ROWS), np.zeros(ROWS)
    for row in range(1, ROWS):
        y[row] = 0.8 * y[row - 1] + 0.2 * u[row - 1] + 0.2 * rng.normal()
        u[row] = 0.3 * rng.normal() - 1.5 * y[row - 1]
    diagnosis = diagnose(dataset((u, y)))
    assert diagnosis.feedback and diagnosis.controlled == ()


@pytest.mark.parametrize(("rows", "inputs"), [(3, 1), (25, 1), (300, 0)])
def test_a_tiny_record_or_one_without_inputs_raises_no_suspicion(rng, rows, inputs):
    experiment = rng.normal(size=(rows, inputs)), white(rng, rows)
    diagnosis = diagnose(dataset(experiment))
    assert not diagnosis.feedback and diagnosis.horizon >= 1 and suspected(experiment) == []


@pytest.mark.parametrize(("rows", "horizon"), [(3000, TUNING.horizon), (100, 25)])
def test_the_horizon_is_as_long_as_the_record_allows(rng, rows, horizon):
    assert diagnose(dataset((steps(rng, rows), white(rng, rows)))).horizon == horizon


@pytest.mark.parametrize(("period", "low"), [(math.tau, -math.pi), (360, 0), (4096, 0)])
def test_a_wrapped_angle_gives_its_period_exactly(rng, period, low):
    turns = np.cumsum(0.01 + 0.02 * smooth(rng, ROWS)) + 2e-4 * white(rng, ROWS)
    angle = turns % 1 * period + low
    angle[::50] = np.nan
    assert wrapping_period(angle) == period


@pytest.mark.parametrize(("period", "low"), [(math.tau, -math.pi), (360, 0), (4096, 0)])
def test_an_angle_that_only_swings_across_its_seam_wraps_too(rng, period, low):
    swing = smooth(rng, ROWS)
    turns = 0.05 * swing / swing.std() + 5e-4 * white(rng, ROWS)
    assert wrapping_period(turns % 1 * period + low) == period
    square = np.sin(0.05 * np.arange(ROWS)) > 0
    for blur in (0, 1e-3 * white(rng, ROWS), 1e-3 * swing / swing.std()):
        assert wrapping_period(period * (square + blur)) is None


def test_an_angle_whose_speed_changes_fast_gives_its_period_too(rng):
    levels = np.repeat(rng.uniform(-540, 540, 30), 20)
    assert wrapping_period((lfilter([0.1], [1, -0.9], levels) + rng.normal(0, 9, 600)) % 360) == 360


def test_an_unusual_period_needs_several_wraps():
    assert wrapping_period(0.7 * np.arange(ROWS) % 100) == 100
    assert wrapping_period(0.7 * np.arange(200) % 100) is None


def test_a_new_experiment_is_no_wrap():
    ramps = [np.linspace(0, 0.98, 50)] * 3
    assert wrapping_period(np.concatenate(ramps)) == 1 and wrapping_period(*ramps) is None


def test_signals_that_only_jump_do_not_wrap(rng):
    square, spiked = np.sign(np.sin(0.05 * np.arange(ROWS) + 0.1)), smooth(rng, ROWS)
    spiked[100::200] += 50
    signals = {
        "constant": np.ones(ROWS),
        "white": white(rng, ROWS),
        "smooth": smooth(rng, ROWS),
        "steps": steps(rng, ROWS),
        "square": square,
        "spikes": spiked,
    }
    assert {name: period for name, each in signals.items() if (period := wrapping_period(each))} == {}


@pytest.mark.parametrize("pole", [0, 0.1])
def test_a_noisy_square_wave_does_not_wrap(pole):
    square = lag(np.sign(np.sin(0.05 * np.arange(ROWS) + 0.1)), pole)
    assert [seed for seed in range(50) if wrapping_period(noisy(np.random.default_rng(seed), square))] == []


@pytest.mark.parametrize(
    ("shares", "no_pattern", "varies"),
    [
        ({}, True, False),
        ({"ee": 0.9}, False, False),
        ({"ee": 0.4, "ue": 100}, False, False),
        ({"ee": 0.6, "ue": 100}, True, False),
        ({"ee": 100, "e²e²": 0.1}, True, True),
        ({"ee": 100, "e²e²": 0.6}, True, False),
    ],
)
def test_residual_tests_share_the_significance_and_tell_size_from_pattern(shares, no_pattern, varies):
    """The p-values are given as shares of the significance."""
    tests = tuple(
        CorrelationTest(name, "y", "y", np.zeros(0), np.zeros(0), 0.1, 0, share * TUNING.significance)
        for name, share in shares.items()
    )
    found = Correlations(tests, 1.0, 1.0)
    assert (patternless(found), size_varies(found)) == (no_pattern, varies)


def test_no_model_is_judged_far_ahead_under_a_digital_controller(rng):
    inputs, outputs = loop(rng, steps(rng, ROWS))
    assert diagnose(dataset((inputs, outputs))).horizon == 1
    assert diagnose(dataset((moves := steps(rng, ROWS), noisy(rng, lag(moves))))).horizon == TUNING.horizon
