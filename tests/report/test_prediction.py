"""Predictions and state estimates, against filters in NumPy and against simulated truth."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.integrate import solve_ivp
from scipy.signal import lfilter, lsim

import ctsid
from benchmarks.estimation import PLANTS, coverage, measured
from ctsid.data.records import Record
from ctsid.numerics.colour import autoregression, forecasts


def estimates(result):
    return dict(zip(result.posterior_names, result.model.fit.theta[result.model.fit.free], strict=True))


def lag_record(seed, rows=2500, colour=0.0, level=7):
    """Longer than a window of the run, with some outputs missing."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, rows // 20), 20)
    y = lfilter([0, 1], [1, -0.9], 0.2 * u + 0.05 * (not colour) * rng.standard_normal(rows))
    return {"u": u, "y": y + level * bool(colour) + lfilter([0.02], [1, -colour], rng.standard_normal(rows))}


@pytest.fixture(scope="module")
def coloured():
    """A lag far from zero, behind a slow sensor error."""
    options = {"order": 1, "terms": "y, u", "hold": "zero", "process_noise": False}
    return ctsid.identify(lag_record(1, 1000, 0.9), input="u", output="y", dt=0.1, workers=0, **options)


@pytest.mark.parametrize("horizon", [1, 6])
def test_process_noise_gives_the_kalman_predictor(disturbed, horizon):
    data, fitted = lag_record(5), estimates(disturbed)
    data["y"][np.random.default_rng(0).random(2500) < 0.2] = np.nan
    a, sensor = np.exp(0.1 * fitted["y"]), fitted["noise(y)"] ** 2
    b, q = (
        (a - 1) / fitted["y"] * fitted["u"],
        fitted["disturbance(y)"] ** 2 * (a * a - 1) / (2 * fitted["y"]),
    )
    means, variances, mean, variance = [], [], 0.0, 1.0
    for u, y in zip(data["u"], data["y"], strict=True):
        gain = 0.0 if np.isnan(y) else variance / (variance + sensor)
        means.append(mean := mean + gain * np.nan_to_num(y - mean))
        variances.append(variance := (1 - gain) * variance)
        mean, variance = a * mean + b * u, a * a * variance + q
    states, means, variances = disturbed.states(data), np.array(means), np.array(variances)
    assert states.estimate[0][30:, 0] == pytest.approx(means[30:], abs=1e-4)
    # The parameters' own doubt adds a little.
    ratios = (states.high[0] - states.low[0])[30:, 0] / (3.29 * variances[30:] ** 0.5)
    assert ratios.min() > 0.95 and ratios.mean() < 1.05
    for _ in range(horizon):
        means, variances = np.roll(a * means + b * data["u"], 1), np.roll(a * a * variances + q, 1)
    assert disturbed.predict(data, horizon)[40:, 0] == pytest.approx(means[40:], abs=1e-4)
    bands = disturbed.bands(data, horizon=horizon)
    widths = (bands.predictive_high[0] - bands.predictive_low[0])[40:, 0]
    assert widths == pytest.approx(3.29 * (variances[40:] + sensor) ** 0.5, rel=0.1)


@pytest.mark.parametrize("horizon", [1, 4, 1100])
def test_coloured_noise_is_forecast(coloured, horizon):
    data, fitted = lag_record(2, colour=0.9), estimates(coloured)
    taps = autoregression(np.array([fitted.get(f"colour(y, {lag})", 0.0) for lag in range(1, 7)]))
    free = coloured.simulate(data)[:, 0]
    past = [np.roll(data["y"] - free, horizon + lag) for lag in range(len(taps))]
    for _ in range(horizon):
        past = [taps @ past, *past[:-1]]
    late = slice(horizon + 200, None)
    assert coloured.predict(data, horizon)[late, 0] == pytest.approx((free + past[0])[late], abs=1e-4)


def test_an_approximations_errors_are_forecast_too():
    training, fresh = (lag_record(seed, 1000, 0.95, level=0) for seed in (1, 2))
    options = {"order": 1, "terms": "y, u", "hold": "zero", "process_noise": False, "white": True}
    result = ctsid.identify(training, input="u", output="y", dt=0.1, workers=0, **options)
    assert "approximation" in result.codes and not result.noise[0].autoregression
    ahead, free = (
        np.std((run[:, 0] - fresh["y"])[50:]) for run in (result.predict(fresh), result.simulate(fresh))
    )
    assert ahead == pytest.approx(0.02, rel=0.1) and free > 0.05
    bands = result.bands(fresh, horizon=1)
    assert np.nanmedian(bands.predictive_high[0] - bands.predictive_low[0]) == pytest.approx(
        3.29 * 0.02, rel=0.15
    )


def test_an_unstable_model_without_process_noise_is_kept_on_course(disturbed):
    rng, y, u, grows = np.random.default_rng(0), np.zeros(601), np.zeros(600), np.exp(0.1)
    for k in range(600):
        u[k] = rng.uniform(-1, 1) - 3 * y[k]
        y[k + 1] = grows * y[k] + (grows - 1) * u[k]
    document = disturbed.document
    exact = replace(document.states[0], rate=["+", "x0", "u0"], disturbance=0.0)
    result = replace(
        disturbed, document=replace(document, states=(exact,), rivals=()), codes=("short_range", "unstable")
    )
    ahead = result.predict({"u": u, "y": y[:-1] + 0.02 * rng.standard_normal(600)}, 3)
    assert ahead[20:, 0] == pytest.approx(y[20:-1], abs=0.05)


def test_an_autoregression_is_forecast_by_its_companion_matrix():
    companion = np.array([[0.9, -0.4, 0.2], [1, 0, 0], [0, 1, 0]])
    powers = np.array([np.linalg.matrix_power(companion, steps)[0] for steps in range(7)])
    weights, variances = forecasts(companion[0], 6)
    assert weights == pytest.approx(powers[1:]) and variances == pytest.approx(np.cumsum(powers[:-1, 0] ** 2))


@pytest.mark.parametrize("name", ["ode", "tanks", "disturbed", "coloured", "growth", "narmax"])
def test_no_prediction_reads_an_output_within_its_horizon(name, request):
    result = request.getfixturevalue(name)
    record = result.data.records[0].rows(0, 60)
    later = replace(record, outputs=record.outputs * np.where(np.arange(60) < 14, 1, 1.01)[:, None])
    before, after = (result.predict(replace(result.data, records=(each,)), 3) for each in (record, later))
    np.testing.assert_array_equal(before[:17], after[:17])
    assert np.isnan(before[:3]).all() and np.isfinite(before[12:]).all() and np.all(before[40] != after[40])


@pytest.mark.parametrize("name", ["Equation, white force", "NARMAX"])
def test_bands_hold_the_truth(name):
    plant = PLANTS[name]
    results, fresh = [plant.fitted(each) for each in plant.records(1, 3)], plant.records(2, 3)
    shares = np.mean([coverage(plant, *pair) for pair in zip(results, fresh, strict=True)], axis=0)
    assert shares[~np.isnan(shares)] == pytest.approx(0.9, abs=0.06)
    # A sensor that is noisier than the model knows must show.
    noisier = fresh[0] | {"y": fresh[0]["y"] + 0.06 * np.random.default_rng(0).standard_normal(600)}
    assert coverage(plant, results[0], noisier)[0] < 0.75


def test_an_integrators_state_is_learnt_from_the_whole_record():
    plant = PLANTS["Model file, integrator"]
    result, [record] = plant.fitted(*plant.records(1, 1, 2000)), plant.records(2, 1)
    whole, short = (result.states(measured(record), rows=rows) for rows in (":", ":20"))
    assert whole.names == ("charge", "lag")
    assert whole.estimate[0] == pytest.approx(record["x"], abs=0.03)
    assert whole.high[0][0, 0] - whole.low[0][0, 0] < (short.high[0][0, 0] - short.low[0][0, 0]) / 5


def test_a_run_starts_at_the_given_state(tanks):
    k1, alpha = (row.estimate for row in tanks.parameters[:2])
    pump, time = {"pump": np.full(80, 0.8)}, np.arange(80.0)

    def rates(_, x):
        return 0.4 - k1 * x[0] ** 0.5, k1 * x[0] ** 0.5 - alpha * x[1] ** 0.5

    truth = solve_ivp(rates, (0, 79), [3.5, 0.5], t_eval=time, rtol=1e-9, atol=1e-9).y.T
    initial = {"upper": 3.5, "lower": 0.5}
    assert tanks.simulate(pump, initial=initial)[:, 0] == pytest.approx(10 * truth[:, 1] + 3, abs=1e-4)
    assert tanks.states(pump, initial=initial).estimate[0] == pytest.approx(truth, abs=1e-3)
    bands = tanks.bands(pump, initial=initial)
    assert bands.credible_low[0][0] == bands.credible_high[0][0] == pytest.approx(8)
    # The state that is not given comes from the warm-up.
    seen = pump | {"level (cm)": 10 * truth[:, 1] + 3}
    assert tanks.simulate(seen, initial={"lower": 0.5})[:, 0] == pytest.approx(seen["level (cm)"], abs=0.01)
    assert tanks.simulate(seen, initial={"lower": 2.0})[0, 0] == pytest.approx(23)


def test_an_equations_states_are_its_output_as_measured(coloured):
    steady, point = {"u": np.full(100, 0.5)}, coloured.linearise(0.5)
    assert coloured.offsets and point.states == pytest.approx(point.outputs)
    assert coloured.simulate(steady, initial=point.states)[:, 0] == pytest.approx(point.outputs["y"])
    assert coloured.states(steady, initial=9.0).estimate[0][0] == pytest.approx(9)


def test_an_equations_rate_includes_the_jump_at_a_step_of_the_input():
    time, u = 0.05 * np.arange(400), np.repeat(np.random.default_rng(0).uniform(-1, 1, 20), 20)
    y, rate = (lsim((top, [1, 1, 4]), u, time, interp=False)[1] for top in ([2, 3], [2, 3, 0]))
    data = {"u": u, "y": y + 0.005 * np.random.default_rng(1).standard_normal(400)}
    options = {"order": 2, "terms": "y, y', u, u'", "hold": "zero", "process_noise": False}
    result = ctsid.identify(data, input="u", output="y", dt=0.05, workers=0, **options)
    assert result.states(data).estimate[0][:, 1] == pytest.approx(rate, abs=0.05)
    late = result.simulate({"u": u[130:]}, initial=[y[130], rate[130]])
    assert late[:, 0] == pytest.approx(y[130:], abs=0.02)


def test_a_gap_in_the_input_starts_the_estimate_again(disturbed):
    data = lag_record(5, 400)
    data["u"][100:200] = np.nan
    with pytest.warns(UserWarning, match="missing in rows 100:200"):
        [ahead, _] = disturbed.predict([data, data], 2)
    alone = disturbed.predict({name: values[200:] for name, values in data.items()}, 2)
    assert np.isnan(ahead[100:202]).all()
    np.testing.assert_allclose(ahead[200:], alone, atol=1e-6)


def test_a_record_shorter_than_the_horizon_has_no_predictions(disturbed):
    short = replace(disturbed.data, records=(Record(0.1 * np.arange(3), np.ones((3, 1)), np.ones((3, 1))),))
    assert np.isnan(disturbed.bands(short, horizon=10**20).predictive_low[0]).all()


@pytest.mark.parametrize(
    ("name", "call", "cause"),
    [
        ("tanks", lambda r: r.predict(horizon=0), "1 or more"),
        ("tanks", lambda r: r.predict(horizon=1.5), "1 or more"),
        ("tanks", lambda r: r.states(level=1), "at most 0.999"),
        ("tanks", lambda r: r.simulate(r.data, initial={"uper": 1}), "Did you mean 'upper'"),
        ("tanks", lambda r: r.simulate(r.data, initial={"upper": 5}), "beyond its limit"),
        ("tanks", lambda r: r.states(initial={"lower": 1e300}), "must start below"),
        ("tanks", lambda r: r.predict(initial={"upper": np.inf}), "finite number"),
        ("narmax", lambda r: r.states(), "has no states"),
        ("narmax", lambda r: r.simulate(r.data, initial=1), "has no states"),
        ("narmax", lambda r: r.bands(horizon=990), "too short"),
    ],
)
def test_refusals(name, call, cause, request):
    with pytest.raises(ctsid.InputError, match=cause):
        call(request.getfixturevalue(name))
