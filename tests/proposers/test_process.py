"""Process models through `identify`, on plants that SciPy simulates."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import ctsid

identify = functools.partial(ctsid.identify, dt=0.5, workers=0, particles=200)
COLUMN = {"input": ["reflux", "steam"], "output": ["top", "bottom"]}
PATHS = {
    ("top", "reflux"): (12.8, [16.7], 1.0),
    ("top", "steam"): (-18.9, [7.0], 6.25),
    ("bottom", "steam"): (-19.4, [14.4, 4.0], 3.0),
}
_FINE = 4


def respond(u, gain, lags, delay):
    """To steps, on a finer grid that holds the dead time in whole samples."""
    fine = np.r_[np.zeros(round(delay * 2 * _FINE)), np.repeat(u - u[0], _FINE)][: _FINE * len(u)]
    below = functools.reduce(np.polymul, ([lag, 1.0] for lag in lags))
    return (
        gain * u[0]
        + gain
        * signal.lsim(([1.0], below), fine, np.arange(len(fine)) * 0.5 / _FINE, interp=False)[1][::_FINE]
    )


def record(seed, paths=PATHS, rows=800, noise=0.05, drift=0.0):
    rng, inputs = np.random.default_rng(seed), dict.fromkeys(name for _, name in paths)
    table = {u: np.repeat(rng.uniform(-1, 1, rows), rng.integers(8, 50, rows))[:rows] for u in inputs}
    for y in dict.fromkeys(name for name, _ in paths):
        clean = sum(respond(table[u], *own) for (name, u), own in paths.items() if name == y)
        table[y] = 90 + clean + noise * rng.normal(size=rows) + drift * rng.normal(size=rows).cumsum()
    return pd.DataFrame(table | {u: table[u] + 20 for u in inputs})


def truth(paths=PATHS):
    return {
        f"{kind}[{y},{u}]": value
        for (y, u), (gain, lags, delay) in paths.items()
        for kind, value in zip(("gain", "delay", "tau", "tau2"), (gain, delay, *lags), strict=False)
    }


def found(result):
    return {row.name: row.estimate for row in result.parameters if not row.name.startswith("level")}


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    return identify(record(0), **COLUMN, effort="quick", run=tmp_path_factory.mktemp("process") / "column")


def test_paths_with_their_own_dead_times_win_by_default(column):
    assert column.form == "process" and "fits" in column.codes
    assert found(column) == pytest.approx(truth(), rel=0.03)
    assert sum(column[name].q05 <= value <= column[name].q95 for name, value in truth().items()) >= 7
    new, loaded = record(1), ctsid.load(column.run)
    assert np.std((loaded.simulate(new) - new[COLUMN["output"]].values)[50:]) < 0.06
    assert str(loaded) == str(column) and "s + 1)) * (steam - 20)" in str(column)


def test_its_frequency_response_is_the_plants(column):
    linear, s = column.linearise(), 1j * np.array([0.01, 0.1, 0.3])
    exact = np.zeros((3, 2, 2), complex)
    for (y, u), (gain, lags, delay) in PATHS.items():
        place = COLUMN["output"].index(y), COLUMN["input"].index(u)
        exact[:, *place] = gain * np.exp(-delay * s) / np.prod([lag * s + 1 for lag in lags], axis=0)
    np.testing.assert_allclose(linear.response(s.imag)[:, :, :2], exact, rtol=0.02, atol=1e-9)
    np.testing.assert_allclose(np.moveaxis(linear.to_control(6)(s), 2, 0), exact, rtol=0.02, atol=1e-9)


def test_a_dead_time_is_changed_in_a_what_if_run(column):
    new = record(1, noise=0)
    later = record(1, PATHS | {("top", "steam"): (-18.9, [7.0], 10.0)}, noise=0)
    run = column.simulate(new, parameters={"delay[top,steam]": 10})
    np.testing.assert_allclose(run[150:], later[COLUMN["output"]][150:], atol=0.1)
    with pytest.raises(ctsid.InputError, match="dead time cannot be negative"):
        column.simulate(new, parameters={"delay[top,steam]": -1})


def test_it_is_exported_and_reported(column, tmp_path):
    module, new = {}, record(1, rows=200)
    exec(column.export("python"), module)
    run = module["simulate"](0.5 * np.arange(200), new[COLUMN["input"]].values)
    np.testing.assert_allclose(run, column.simulate(new, warmup=0), atol=0.02)
    column.report(tmp_path / "report.html")
    assert "gain[top,steam]" in (tmp_path / "report.html").read_text()


def test_paths_are_found_under_a_drift_and_in_several_experiments():
    result = identify([record(seed, rows=500, drift=0.01) for seed in (2, 3)], **COLUMN, form="process")
    assert found(result) == pytest.approx(truth(), rel=0.1)


@pytest.mark.parametrize("lags", [[8.0], [8.0, 2.0]])
def test_a_single_path_is_an_equation_unless_a_process_is_asked_for(lags):
    paths = {("y", "u"): (2.0, lags, 2.25)}
    data = record(4, paths, 500, 0.01)
    assert identify(data, input="u", output="y").form == "equation"
    assert found(identify(data, input="u", output="y", form="process")) == pytest.approx(
        truth(paths), rel=0.05
    )


def test_the_order_is_each_paths_number_of_lags():
    data = record(4, {("y", "u"): (2.0, [8.0, 2.0], 2.25)}, 500, 0.01)
    result = identify(data, input="u", output="y", form="process", order=1)
    assert "tau2[y,u]" not in result
    assert 2.25 + 2 / 3 < float(result["delay[y,u]"]) < 2.25 + 2  # It takes up much of the second lag.
    with pytest.raises(ctsid.InputError, match="order must be from 1 to 2"):
        identify(data, input="u", output="y", form="process", order=3)


@pytest.mark.parametrize("step", [0, 1])
def test_a_record_may_begin_at_its_first_step(step):
    u = np.repeat([0.0, 1.0, 0.0], [1, 150, 150])
    y = respond(u, 2.0, [30.0], 6.0) + 0.01 * np.random.default_rng(0).normal(size=len(u))
    result = identify({"u": u[1 - step :], "y": y[1 - step :]}, input="u", output="y", form="process")
    assert found(result) == pytest.approx(truth({("y", "u"): (2.0, [30.0], 6.0)}), rel=0.03)
    assert "fits" in result.codes and ("input_moved_before" in result.codes) == (step == 0)


def test_the_default_form_takes_no_first_step_for_further_states():
    u = np.repeat([0.0, 1.0, 0.0], [1, 150, 150])
    y = respond(u, 2.0, [30.0], 6.0) + 0.01 * np.random.default_rng(0).normal(size=len(u))
    result = identify({"u": u[1:], "y": y[1:]}, input="u", output="y")
    [delay] = (row.estimate for name, row in result.estimates().items() if name.startswith("delay"))
    assert delay == pytest.approx(6, rel=0.03) and "input_moved_before" in result.codes


def test_a_long_dead_time_after_a_first_step_leaves_a_short_lag():
    u = np.repeat([0.0, 1.0, 0.0, 0.5], [1, 150, 75, 75])
    y = respond(u, 2.0, [3.0], 30.0) + 0.01 * np.random.default_rng(0).normal(size=len(u))
    result = identify({"u": u[1:], "y": y[1:]}, input="u", output="y", form="process")
    assert found(result) == pytest.approx(truth({("y", "u"): (2.0, [3.0], 30.0)}), rel=0.03)
    assert "fits" in result.codes


def test_many_experiments_keep_their_first_rows():
    rng, tables = np.random.default_rng(0), []
    for _ in range(8):
        u = np.r_[np.zeros(30), np.repeat(rng.uniform(-1, 1, 5), 25)]
        tables.append({"u": u, "y": respond(u, 1.0, [10.0], 15.0) + 0.02 * rng.normal(size=len(u))})
    assert "input_moved_before" not in identify(tables, input="u", output="y", form="process").codes


def test_a_path_is_found_in_whichever_experiment_its_input_moves():
    rng, tables = np.random.default_rng(0), []
    for number in range(14):
        a, b = np.outer([number < 13, number == 13], np.arange(60) >= 10) * rng.uniform(0.5, 2)
        y = respond(a, 1.0, [9.0], 6.0) + respond(b, 2.0, [4.0], 12.0) + 0.02 * rng.normal(size=60)
        tables.append({"a": a, "b": b, "y": y})
    gains = found(identify(tables, input=["a", "b"], output="y", form="process"))
    assert (gains["gain[y,a]"], gains["gain[y,b]"]) == pytest.approx((1, 2), rel=0.1)


def test_a_wild_start_does_no_harm():
    data = record(4, paths := {("y", "u"): (2.0, [8.0], 2.25)}, 400, 0.01)
    result = identify(data, input="u", output="y", form="process", start={"tau[y,u]": 1e30, "delay[y,u]": -5})
    assert found(result) == pytest.approx(truth(paths), rel=0.02) and not result.warnings


def test_an_input_that_does_nothing_is_said_to():
    data = record(5, {("y", "u"): (0.0, [8.0], 0)}, 300)
    assert "inputs_unused" in identify(data, input="u", output="y", form="process").codes


def test_the_dryer_is_followed_as_well_as_by_scipys_fit(shared_data):
    data, outputs = pd.read_csv(shared_data / "dryer" / "dryer.csv"), ["Tdry", "Twet", "moist"]
    result = identify(data[:600], dt=10, input=["fuel", "fan", "feed"], output=outputs, form="process")
    errors = (result.simulate(data) - data[outputs].values)[600:]
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) < [2.54, 0.74, 0.94])
