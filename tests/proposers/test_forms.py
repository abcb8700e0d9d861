"""Each form through `identify`, on plants that SciPy simulates."""

import functools

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp

import ctsid
from ctsid.inference.dynamics import can_run_away
from ctsid.proposers.settings import Settings
from ctsid.proposers.study import Study

identify = functools.partial(ctsid.identify, time="t", input="u", output="y", workers=0, particles=200)


def steps(rng, rows, size=2.0):
    return np.repeat(rng.uniform(-size, size, rows), rng.integers(4, 40, rows))[:rows]


def smooth(rng, rows, cutoff):
    values = signal.lfilter(*signal.butter(4, cutoff), rng.normal(size=rows))
    return values / values.std()


def table(rng, time, inputs, outputs, noise=0.01):
    return {"t": time, "u": inputs, "y": outputs + noise * outputs.std() * rng.normal(size=len(time))}


def estimates(result):
    return {row.name: row.estimate for row in result.parameters}


def valve(seed, size=2.0):
    rng, time = np.random.default_rng(seed), np.arange(1500) * 0.25
    inputs = steps(rng, 1500, size)
    flow = np.sign(inputs) * np.clip(np.abs(inputs) - 0.3, 0, 1.2)
    return table(rng, time, inputs, signal.lsim(([-4, 2], [7.5, 6.5, 1]), flow, time, interp=False)[1])


def relative_error(result, data):
    return np.std((result.simulate(data, 50)[:, 0] - data["y"])[50:]) / np.std(data["y"])


@pytest.fixture(scope="module")
def stored_valve(tmp_path_factory):
    return identify(valve(0), form="blocks", run=tmp_path_factory.mktemp("forms") / "valve")


def test_modes_and_a_direct_gain_beat_the_equation_by_default():
    rng, time = np.random.default_rng(0), np.arange(1200) * 0.1
    inputs = smooth(rng, 1200, 0.2)
    modes = [signal.lsim(([w * w], [1, 0.1 * w, w * w]), inputs, time)[1] for w in (2.0, 5.0)]
    result = identify(table(rng, time, inputs, inputs + modes[0] - 0.5 * modes[1]), hold="linear")
    true = {"omega1": 2, "zeta1": 0.05, "gain1": 1, "omega2": 5, "zeta2": 0.05, "gain2": -0.5, "direct": 1}
    assert estimates(result) == pytest.approx(true, rel=0.02)
    assert sum(row.q05 <= true[row.name] <= row.q95 for row in result.parameters) >= 5
    assert [score.form for score in result.contest] == ["linear", "blocks", "equation"]
    assert "fits" in result.codes


def test_a_true_equation_beats_its_linear_twin_and_meets_no_blocks():
    rng, time = np.random.default_rng(0), np.arange(600) * 0.2
    inputs = steps(rng, 600)
    result = identify(table(rng, time, inputs, signal.lsim(([2], [3, 1]), inputs, time, interp=False)[1]))
    assert (result.form, [score.form for score in result.contest]) == ("equation", ["equation", "linear"])


def test_a_dead_time_is_found_on_uneven_rows_with_missing_outputs():
    rng, time = np.random.default_rng(1), np.arange(1200) * 0.5
    inputs = 50 + steps(rng, 1200) * (time > 10)
    outputs = 20 + signal.lsim(([3], [8, 1]), np.r_[np.zeros(12), inputs[:-12] - 50], time, interp=False)[1]
    data = table(rng, time, inputs, outputs)
    data["y"][rng.random(1200) < 0.1] = np.nan
    kept = (rng.random(1200) < 0.8) | (np.diff(inputs, prepend=0) != 0)
    result = identify({name: values[kept] for name, values in data.items()}, form="linear")
    assert result.delays[0].estimate == pytest.approx(6, abs=0.05)
    assert estimates(result) == pytest.approx({"tau1": 8, "gain1": 3, "level": 50}, rel=0.02)


def test_an_integrator_is_exact():
    rng, time = np.random.default_rng(2), np.arange(1000) * 0.1
    inputs = steps(rng, 1000)
    outputs = signal.lsim(([2], [0.5, 1, 0]), inputs, time, interp=False)[1]
    result = identify(table(rng, time, inputs, outputs, 0.001), form="linear")
    assert "x1" not in result.equations[0].known
    assert (estimates(result)["gain1"], estimates(result)["tau2"]) == pytest.approx((2, 0.5), rel=0.03)


def test_an_integrator_on_a_bent_ridge_keeps_a_wide_interval():
    """So short a rest cannot tell a drift from the lag's own transient."""
    time = np.arange(300) * 0.1
    since = np.maximum(time - 3, 0)
    outputs = 11 * (time >= 3) + 0.13 * since + 3 * (1 - np.exp(-since / 3.7))
    outputs += 0.055 * np.random.default_rng(0).normal(size=300)
    result = identify({"t": time, "u": 1.0 * (time >= 3), "y": outputs}, form="linear")
    gain = result.estimates()["gain1"]
    assert "x1" not in result.equations[0].known and estimates(result)["tau2"] == pytest.approx(3.7, rel=0.1)
    assert gain.q05 < 0.13 < gain.q95 and "unconverged" in result.codes


def test_a_short_record_with_many_channels_gets_a_small_model():
    rng, time = np.random.default_rng(3), np.arange(400.0)
    inputs = rng.normal(size=(400, 4))
    plant = np.diag([-0.1, -0.6]), rng.normal(size=(2, 4)), rng.normal(size=(3, 2)), np.zeros((3, 4))
    clean = signal.lsim(plant, inputs, time, interp=False)[1]
    noisy = clean + 0.1 * clean.std(axis=0) * rng.normal(size=clean.shape)
    columns = dict(zip("abcdxyz", np.hstack([inputs, noisy]).T, strict=True))
    short = {name: values[:80] for name, values in columns.items()}
    result = ctsid.identify(short, input=list("abcd"), output=list("xyz"), dt=1, form="blocks", workers=0)
    assert (result.form, len(result.equations)) == ("linear", 2)
    assert "no_function" in result.codes
    assert np.all(np.std(result.simulate(columns, 10) - clean, axis=0) < 0.1 * clean.std(axis=0))


def test_a_valve_comes_out_as_a_formula_that_holds_beyond_the_record(stored_valve):
    true = {
        "tau1": 5,
        "gain1": 4,
        "tau2": 1.5,
        "gain2": -2,
        "f1_from": -0.3,
        "f1_to": 0.3,
        "f1_low": -1.2,
        "f1_high": 1.2,
    }
    assert estimates(stored_valve) == pytest.approx(true, rel=0.02)
    assert relative_error(stored_valve, valve(1, size=6.0)) < 0.012


def test_a_stored_model_prints_reports_and_exports(stored_valve, tmp_path):
    loaded = ctsid.load(stored_valve.run)
    assert str(loaded) == str(stored_valve)
    assert "dead zone and saturation at the input u" in str(loaded)
    assert loaded.summary()["form"] == "blocks"
    assert set(estimates(loaded)) <= set(loaded.to_xarray()["parameter"].to_numpy())
    loaded.report(tmp_path / "report.html")
    assert "f1_high" in (tmp_path / "report.html").read_text()
    assert "f1_high" in loaded.export("python")
    assert loaded.linearise({"u": 1.0}).response(np.zeros(1)).real.item() == pytest.approx(2, rel=0.02)


def test_workers_do_not_change_the_answer(stored_valve):
    assert identify(valve(0), form="blocks", workers=2).parameters == stored_valve.parameters


def test_a_function_between_two_filters():
    def record(seed):
        rng, time = np.random.default_rng(seed), np.arange(2000.0)
        inputs = smooth(rng, 2000, 0.25)
        inner = signal.lsim(([0.16], [1, 0.2, 0.16]), inputs, time)[1]
        return table(rng, time, inputs, signal.lsim(([1], [8, 1]), np.tanh(inner), time)[1])

    result = identify(record(0), form="blocks")
    assert "between two filters" in result.contest[0].structure
    assert relative_error(result, record(1)) < 0.015


def test_hysteresis_in_feedback():
    rng, time = np.random.default_rng(0), np.arange(1500) * 0.25
    inputs = smooth(rng, 1500, 0.12)

    def rates(now, state):
        y, speed, force = state
        pull = np.interp(now, time, inputs) - 0.2 * speed - y - force
        return speed, pull, speed - 0.8 * abs(speed) * force + 0.4 * speed * abs(force)

    outputs = solve_ivp(rates, time[[0, -1]], [0, 0, 0], t_eval=time, rtol=1e-6, max_step=0.25).y[0]
    found = estimates(identify(table(rng, time, inputs, outputs), form="blocks", hold="linear"))
    true = {"omega1": 1, "zeta1": 0.1, "gain1": 1, "f1_strength": 1, "f1_beta": 0.8, "f1_gamma": -0.4}
    assert found == pytest.approx(true, rel=0.05)


@pytest.mark.parametrize(("square", "safe"), [(0.0, True), (0.3, False)])
def test_the_check_tells_a_model_that_runs_away_under_a_steady_input(square, safe):
    """y' = u − y + 0.3 y² has no equilibrium for u above 5/6, which the record passes only briefly."""
    rng, time = np.random.default_rng(0), np.arange(500) * 0.1
    inputs = 0.6 * smooth(rng, 500, 0.2)
    rates = lambda now, y: np.interp(now, time, inputs) - y + square * y**2  # noqa: E731
    outputs = solve_ivp(rates, time[[0, -1]], [0], t_eval=time, max_step=0.05).y[0]
    result = identify(table(rng, time, inputs, outputs), terms="y, u" + ", y^2" * bool(square), order=1)
    objective = Study(result.data, Settings()).objective(result.model.family, result.data)
    assert can_run_away(objective, result.model.fit) != safe


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "linear", "degree": 2}, "takes no degree"),
        ({"form": "blocks", "terms": "y, u"}, "takes no terms"),
        ({"form": "linear", "input": ()}, "needs an input"),
        ({"form": "linear", "hold": {"w": "zero"}}, "w"),
        ({"form": "neural"}, "form"),
    ],
)
def test_settings_that_a_form_cannot_follow_are_refused(options, message):
    with pytest.raises(ctsid.InputError, match=message):
        identify(valve(0), **options)


def lag_and_resonance():
    rng, time = np.random.default_rng(1), np.arange(600) * 0.1
    inputs = steps(rng, 600)
    plants = ([1], [3, 1]), ([8], [1, 0.8, 16])
    return table(rng, time, inputs, sum(signal.lsim(each, inputs, time, interp=False)[1] for each in plants))


@pytest.mark.parametrize("order", [1, 2, 3, 6])
def test_a_linear_model_has_the_order_that_was_asked_for(order):
    result = identify(data := lag_and_resonance(), form="linear", order=order)
    poles = result.linearise().poles
    assert len(poles) == order and (relative_error(result, data) < 0.012) == (order >= 3)
    if order == 3:
        np.testing.assert_allclose(poles, np.sort_complex([*np.roots([1, 0.8, 16]), -1 / 3]), rtol=0.01)


def test_of_several_orders_the_smallest_good_one_is_taken():
    assert len(identify(lag_and_resonance(), form="linear", order=[2, 3, 4]).equations) == 3
    for order, cause in [(41, "from 1 to 40"), ({"y": 2}, "one order"), (20, "too few for the order 20")]:
        with pytest.raises(ctsid.InputError, match=cause):
            identify(lag_and_resonance(), form="linear", order=order, rows="0:120")


def test_a_block_model_has_the_order_that_was_asked_for():
    result = identify(valve(0), form="blocks", order=1, rows="0:600", white=True, process_noise=False)
    assert {each.structure[:14] for each in result.candidates if each.form != "equation"} == {
        "1 linear state"
    }
    assert result.form == "blocks"
