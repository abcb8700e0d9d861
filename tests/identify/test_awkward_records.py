"""Everyday experiments that are easy to misjudge, on the lag y' = -a y + 2 u."""

from functools import partial

import numpy as np
import pytest
from msgspec import structs
from scipy.signal import lfilter, lsim

import ctsid
from benchmarks.systems import smooth
from ctsid.data import survey
from ctsid.errors import InputError
from ctsid.results.document import model_of
from tests.identify.helpers import solved, terms_of, with_noise

TIME = 0.1 * np.arange(400)
LAG = {"y": -1, "u": 2}


def held_response(inputs, rate=1.0):
    decay = np.exp(-0.1 * rate)
    return lfilter([0, 2 * (1 - decay) / rate], [1, -decay], inputs)


@pytest.fixture
def fit(identify):
    def fitted(inputs, outputs, time=TIME, **settings):
        return identify({"t": time, "u": inputs, "y": outputs}, time="t", input="u", output="y", **settings)

    return fitted


@pytest.fixture
def smooth_record():
    inputs = smooth(1.0)(TIME, np.random.default_rng(0))
    return inputs, with_noise(solved(lambda x, u: [2 * u - x[0]], [0], TIME, [inputs])[0], 0.02)


def test_a_step_response_is_judged_against_the_whole_record(fit):
    step = (TIME > 1) + 1e-4 * np.random.default_rng(0).standard_normal(400)
    result = fit(step, with_noise(held_response(step), 0.05), order=(1, 2))
    assert terms_of(result) == pytest.approx(LAG, rel=0.05)
    assert not result.delays
    assert "explains 99" in result.verdict


def test_a_binary_input_offers_no_powers_even_with_missing_samples(fit):
    rng = np.random.default_rng(1)
    inputs = np.repeat(5.0 * (rng.random(20) < 0.5), 20)
    gappy = np.where((rng.random(400) < 0.35) & (np.arange(400) % 20 > 0), np.nan, inputs)
    result = fit(gappy, with_noise(held_response(inputs), 0.02), order=1)
    assert terms_of(result) == pytest.approx(LAG, rel=0.02)
    assert not {"u^2", "u^3", "y*u^2"} & set(result.selection.inclusion)


@pytest.mark.parametrize("hold", ["zero", "cubic"])
def test_the_hold_of_a_rough_input_is_chosen_by_fit(fit, hold):
    inputs = np.random.default_rng(2).uniform(-1, 1, 400)
    truth = (
        held_response(inputs)
        if hold == "zero"
        else solved(lambda x, u: [2 * u - x[0]], [0], TIME, [inputs])[0]
    )
    result = fit(inputs, with_noise(truth, 0.05), order=(1, 2))
    assert result.model.hold == hold
    assert terms_of(result) == pytest.approx(LAG, rel=0.05)


def test_pulse_responses_are_not_outliers(fit):
    pulses = 1.0 * (np.arange(400) % 25 == 10)
    result = fit(pulses, with_noise(held_response(pulses, 15), 0.03), order=1, degree=1)
    assert terms_of(result) == pytest.approx({"y": -15, "u": 2}, rel=0.1)
    assert result.noise[0].shape == "gaussian"


@pytest.mark.parametrize("gap", ["missing inputs", "a jump in time"])
def test_a_long_gap_cuts_the_record(fit, smooth_record, gap):
    inputs, outputs = smooth_record
    inside = (TIME > 15) & (TIME < 20)
    if gap == "missing inputs":
        result = fit(np.where(inside, np.nan, inputs), outputs, order=1)
    else:
        result = fit(inputs[~inside], outputs[~inside], (TIME + 3600 * (TIME > 15))[~inside], order=1)
    assert terms_of(result) == pytest.approx(LAG, rel=0.03)
    assert "cut into 2 experiments" in result.warnings[0]
    assert len(result.initial_states) == 2


@pytest.fixture
def cycler():
    """Pulses logged every 0.1, and rests every 2, as (inputs, exact outputs, time)."""
    inputs = np.concatenate([np.repeat([0, a, -a, 2 * a, 0], [200, 20, 20, 20, 200]) for a in (1.0, -0.5)])
    logged = (inputs != 0) | (np.arange(len(inputs)) % 20 == 0)
    return inputs[logged], held_response(inputs, 0.2)[logged], 0.1 * np.flatnonzero(logged)


def test_a_rest_that_is_logged_slowly_is_fitted_and_simulated(fit, cycler):
    inputs, truth, time = cycler
    result = fit(inputs, with_noise(truth, 0.01), time, order=1, terms="y, u")
    assert terms_of(result) == pytest.approx({"y": -0.2, "u": 2}, rel=0.01)
    assert "gaps" not in result.codes and result.experiments().rows == len(time)
    np.testing.assert_allclose(result.simulate(result.data, 5)[:, 0], truth, atol=0.05)


@pytest.mark.parametrize("every", [10, 20])
def test_a_step_between_a_pulse_and_the_first_row_of_a_rest_is_not_misplaced(fit, every):
    inputs = np.repeat([0, 1.0, -2.0, 0, 1.5, -0.2, 0], [200, 41, 41, 218, 41, 41, 218])
    logged = (inputs != 0) | (np.arange(len(inputs)) % every == 0)
    truth, time = held_response(inputs, 0.2)[logged], 0.1 * np.flatnonzero(logged)
    result = fit(inputs[logged], with_noise(truth, 0.01), time, order=1, terms="y, u")
    assert terms_of(result) == pytest.approx({"y": -0.2, "u": 2}, rel=0.01)
    assert result.experiments().rows == logged.sum() and len(result.initial_states) == 3
    with pytest.warns(UserWarning, match="A new warm-up"):
        np.testing.assert_allclose(result.simulate(result.data, 5)[:, 0], truth, atol=0.1)


def test_a_smooth_input_that_is_logged_in_bursts_is_not_cut():
    rows = np.arange(4000)
    time = 0.1 * rows[(rows % 400 < 100) | (rows % 20 == 0)]
    data = ctsid.read({"t": time, "u": np.sin(0.05 * time), "y": time}, time="t", input="u", output="y")
    assert survey.split_at_gaps(data) is data


def test_a_model_whose_record_was_cut_in_the_rests_keeps_its_pieces(fit, cycler, monkeypatch):
    inputs, truth, time = cycler
    with monkeypatch.context() as earlier:
        earlier.setattr(survey, "split_at_gaps", partial(survey.split_at_gaps, rests_too=True))
        result = fit(inputs, with_noise(truth, 0.01), time, order=1, terms="y, u")
    released = structs.replace(result.document, version=2)
    pieces = model_of(released).experiments(result.data)
    assert len(pieces.records) == len(result.initial_states) == 2 and pieces.rows < len(time)


@pytest.mark.parametrize("rows", [1, 3])
def test_an_experiment_that_is_too_short_is_left_out(identify, smooth_record, rows):
    table = dict(zip("tuy", (TIME, *smooth_record), strict=True))
    short = {name: values[:rows] for name, values in table.items()}
    options = {"time": "t", "input": "u", "output": "y", "order": 1, "terms": "y, u"}
    result, alone = identify([short, table], **options), identify(table, **options)
    assert terms_of(result) == terms_of(alone)
    assert result.codes == (*alone.codes, "short_experiments") and "number 1 of the 2" in result.warnings[-1]
    assert (result.experiments().rows, result.data.dt) == (400, 0.1)
    with pytest.raises(InputError, match=f"longest experiment has {rows} row"):
        identify([short, short], **options)


def test_a_model_with_a_value_for_each_experiment_keeps_one_of_a_single_row(identify, smooth_record):
    table = dict(zip("tuy", (TIME, *smooth_record), strict=True))
    short = {name: values[:1] for name, values in table.items()}
    parameters = {"a": 2, "b": {"fixed": [7, 2]}, "lag": {"guess": 0.05, "min": 0}}
    model = {"parameters": parameters, "states": {"y": "b*delay(u, lag) - a*y"}}
    result = identify([short, table], time="t", input="u", output="y", model=model)
    assert result.parameters[0].estimate == pytest.approx(1, rel=0.02)
    assert result.experiments().rows == 401


def test_a_static_relation_is_not_passed_off_as_dynamics(fit, smooth_record):
    inputs, _ = smooth_record
    result = fit(inputs, with_noise(2 * inputs, 0.02), order=(1, 2), degree=1)
    assert "too_fast" in result.codes


def test_log_normal_noise_does_not_depend_on_units(fit):
    time, inputs = np.arange(200.0), smooth(3.0)(np.arange(200.0), np.random.default_rng(3))
    [truth] = solved(lambda x, u: [9 - 1.5 * x[0] + 3 * u], [6], time, [inputs])
    outputs = 1e-6 * truth * np.exp(1e-3 * np.random.default_rng(3).standard_normal(200))
    result = fit(inputs, outputs, time, order=1, terms="1, y, u", noise="lognormal")
    assert terms_of(result) == pytest.approx({"1": 9e-6, "y": -1.5, "u": 3e-6}, rel=0.005)


def test_terms_for_one_output_leave_the_other_to_the_search(identify, smooth_record):
    inputs, outputs = smooth_record
    other = with_noise(solved(lambda x, u: [u - 3 * x[0]], [0], TIME, [inputs])[0], 0.02, 1)
    table = {"u": inputs, "a": outputs, "b": other}
    result = identify(table, dt=0.1, input="u", output=["a", "b"], order=1, degree=1, terms="a: a, u")
    assert terms_of(result, 1) == pytest.approx({"b": -3, "u": 1}, rel=0.05)


def digital_loop(pole, gain, seed):
    """The input and output of y' = pole y + 2 u under proportional control, with steps of the setpoint."""
    rng, growth = np.random.default_rng(seed), np.exp(0.1 * pole)
    setpoint, noise = np.repeat(rng.uniform(-1, 1, 16), 25), 0.01 * rng.standard_normal(400)
    pull = 2 * (growth - 1) / pole * gain
    measured = lfilter([0, pull], [1, pull - growth], setpoint - noise) + noise
    return gain * (setpoint - measured), measured


@pytest.mark.parametrize("pole", [-1, 1])
def test_a_digital_controller_is_taken_to_hold_its_output(fit, pole):
    result = fit(*digital_loop(pole, 1.5, seed=0), order=(1, 2))
    assert (result.model.hold, result.delays) == ("zero", ())
    assert terms_of(result) == pytest.approx({"y": pole, "u": 2}, rel=0.03)


def test_a_weak_inputs_dead_time_is_found_beside_a_strong_ones(identify):
    rng = np.random.default_rng(0)
    weak, strong = (np.repeat(rng.choice([-1.0, 1.0], 60), rows)[:1200] for rows in (25, 37))
    late = [np.append(np.full(rows, u[0]), u[:-rows]) for u, rows in ((weak, 10), (strong, 30))]
    table = {"u": weak, "v": strong, "y": with_noise(held_response(late[0] / 2 - late[1], 0.5), 0.03)}
    result = identify(table, input=["u", "v"], output="y", dt=0.1, order=(1, 2))
    assert result.equations[0].lhs == "y'"
    assert [delay.estimate for delay in result.delays] == pytest.approx([1, 3], abs=0.02)


def test_relative_noise_allows_a_start_from_zero_that_was_not_measured(identify):
    time = np.append(0, np.geomspace(0.25, 24, 14))
    levels = 15 / 1.3 * (np.exp(-0.2 * time) - np.exp(-1.5 * time))
    levels = np.where(time > 0, levels * np.exp(0.03 * np.random.default_rng(0).standard_normal(15)), np.nan)
    states = {
        "dose": {"rate": "-uptake*dose", "initial": {"fixed": 10}},
        "y": {"rate": "uptake*dose - loss*y", "initial": {"fixed": 0}},
    }
    model = {"parameters": {"uptake": 1, "loss": 0.1}, "states": states}
    result = identify({"t": time, "y": levels}, time="t", output="y", model=model, noise="lognormal")
    assert [row.estimate for row in result.parameters] == pytest.approx([1.5, 0.2], rel=0.1)


def test_a_step_test_shows_an_inverse_response(fit):
    step = 1.0 * (TIME >= 2) - 1.5 * (TIME >= 20)
    response = lsim(([-2, 2], [1, 3, 2]), step, TIME, interp=False)[1]
    result = fit(step + 1, with_noise(response + 1, 0.01), order=2, fix={"initial(y')": 0})
    assert terms_of(result) == pytest.approx({"y": -2, "y'": -3, "u": 2, "u'": -2}, rel=0.05)
    assert result.linearise().response([1.0]).item() == pytest.approx((2 - 2j) / (1 + 3j), rel=0.02)


def test_a_model_that_escapes_late_in_a_long_record_still_gets_an_answer(fit):
    inputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, 650), 20)
    inputs[12_500:12_700] = 3
    outputs = np.zeros(len(inputs))
    for k, u in enumerate(inputs[:-1]):
        outputs[k + 1] = min(outputs[k] + 0.1 * (2 * u - outputs[k] + 0.1 * outputs[k] ** 2), 6)
    result = fit(inputs, with_noise(outputs, 0.02), 0.1 * np.arange(len(inputs)), order=1, terms="y, y^2, u")
    assert result.codes[:3] == ("free_run", "approximation", "widened")


def test_terms_that_show_only_late_in_a_long_record_are_found(fit):
    inputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, 700), 20)
    inputs[:7000] *= 0.1
    drive = inputs + 0.03 * inputs**2 - 0.05 * inputs**3
    outputs = with_noise(held_response(drive), 0.02)
    result = fit(inputs, outputs, 0.1 * np.arange(14_000), order=1)
    assert terms_of(result) == pytest.approx({**LAG, "u^2": 0.06, "u^3": -0.1}, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_sensor_offset_is_not_hidden_in_a_differentiated_equation(fit, seed):
    inputs = smooth(1.0)(TIME, np.random.default_rng(seed))
    outputs = with_noise(solved(lambda x, u: [2 * u - x[0]], [0], TIME, [inputs])[0], 0.02, seed)
    assert fit(inputs, outputs + 300, order=(1, 2)).order_probabilities["1"] > 0.99


def test_duplicate_assays_and_a_step_logged_twice_are_fitted_as_they_are(fit):
    time = np.sort(np.r_[TIME, TIME[::3]])
    before = np.r_[np.diff(time) == 0, False] & np.isclose(time, 9)
    inputs = 1.0 * ((time > 8.99) & ~before)
    truth = 2 * (1 - np.exp(-np.clip(time - 9, 0, None)))
    result = fit(inputs, with_noise(truth, 0.02), time, order=1, terms="y, u", hold="cubic")
    assert terms_of(result) == pytest.approx(LAG, rel=0.02)
    assert result.codes == ("free_run", "fits")


def test_each_input_gets_its_own_hold(identify):
    rng = np.random.default_rng(0)
    heater, ambient = np.repeat(rng.uniform(0, 1, 20), 20), smooth(0.6)(TIME, rng)
    [warmed] = solved(lambda x, u: [u - x[0]], [0], TIME, [ambient])
    table = {"u": heater, "v": ambient, "y": with_noise(held_response(heater) + warmed, 0.005)}
    result = identify(table, input=["u", "v"], output="y", dt=0.1, order=1)
    assert (result.model.hold, result.delays) == ({"u": "zero", "v": "cubic"}, ())
    assert terms_of(result) == pytest.approx({**LAG, "v": 1}, rel=0.01)


def test_after_one_step_the_band_at_another_level_is_wide(fit):
    step = 1.0 * (TIME > 1)
    result = fit(step, with_noise(held_response(step), 0.01), order=1)

    def final_width(level):
        bands = result.bands({"t": TIME, "u": level * step}, warmup=0)
        return (bands.credible_high[0] - bands.credible_low[0])[-1, 0]

    assert final_width(1) < 0.02
    assert final_width(2) > 1


@pytest.mark.parametrize("channel", "tuy")
@pytest.mark.parametrize("model", [None, {"parameters": {"k": 1}, "states": {"y": "u - k*y"}}])
def test_a_unit_that_leaves_nothing_to_compute_with_is_refused(channel, model):
    rows = np.arange(100.0)
    data = {"t": rows, "u": np.sin(rows), "y": np.cos(rows)}
    data[channel] = 1e-170 * data[channel]
    with pytest.raises(ctsid.InputError, match=r"only .*e-1\d\d, which is too little"):
        ctsid.identify(data, time="t", input="u", output="y", model=model, workers=0)


def test_a_railed_integrator_gets_its_dead_time(identify):
    rows = np.arange(260)
    y = np.clip(0.25 * (rows - 68) - 10, -10, 10) + 0.1 * np.random.default_rng(0).normal(size=260)
    result = identify({"u": np.where(rows < 60, -2.0, 2.0), "y": y}, input="u", output="y", dt=1.0)
    assert terms_of(result) == pytest.approx({"u": 0.125}, rel=0.01)
    assert result.delays[0].estimate == pytest.approx(8, abs=0.2)
