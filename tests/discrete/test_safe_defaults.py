"""The default model against a linear one, and on inputs that its record did not hold."""

import warnings

import numpy as np
import pytest
from scipy.signal import butter, cheby1, lfilter

from benchmarks.narmax_measured import Signals, Task, arx, rmse, tuned
from ctsid.discrete.model import is_linear
from ctsid.selection.stability import probes, runs_away


def coupled(seed, rows, inputs, outputs):
    """Rows to fit and to test. Each input reaches each output through its own lag, under drifting noise."""
    rng = np.random.default_rng(seed)
    poles, gains = rng.uniform(0.3, 0.9, (outputs, inputs)), rng.standard_normal((outputs, inputs))
    u = lfilter([1], [1, -0.6], rng.standard_normal((rows + 1000, inputs)), axis=0)
    y = np.column_stack(
        [
            sum(lfilter([0, g * (1 - p)], [1, -p], signal) for g, p, signal in zip(*path, u.T, strict=True))
            for path in zip(gains, poles, strict=True)
        ]
    )
    y += 0.15 * y.std(axis=0) * lfilter([1], [1, -0.7], rng.standard_normal(y.shape), axis=0)
    return Signals(u, y).rows(0, rows), Signals(u, y).rows(rows)


def error(result, test):
    return np.mean(rmse(lambda test, warmup: result.simulate(test.columns(), warmup), test, 50))


def tuned_arx_error(train, test):
    simulate, _ = tuned(arx, Task("", train, [], 20), [(lags,) for lags in (1, 2, 3, 4, 6, 8)])
    return np.mean(rmse(simulate, test, 50))


@pytest.mark.parametrize(
    ("seed", "rows", "inputs", "outputs"), [(0, 150, 5, 2), (1, 250, 4, 3), (2, 120, 6, 1)]
)
def test_a_short_record_with_many_channels_does_not_lose_to_arx(narmax, seed, rows, inputs, outputs):
    train, test = coupled(seed, rows, inputs, outputs)
    result = narmax(train.columns())
    assert all(map(is_linear, result.model.without_noise().terms))
    assert error(result, test) < 1.05 * tuned_arx_error(train, test)


def test_a_response_spread_over_many_lags_gets_them_all(narmax):
    rng = np.random.default_rng(0)
    u, taps = rng.standard_normal((3000, 1)), rng.choice([-1.0, 1.0], 41)
    record = Signals(u, lfilter(taps, [1], u, axis=0) + 0.3 * rng.standard_normal(u.shape))
    result = narmax(record.rows(0, 2000).columns(), degree=1)
    assert error(result, record.rows(2000)) < 0.35


def test_the_linear_contender_obeys_the_settings(narmax, estimates):
    rng = np.random.default_rng(0)
    u = rng.standard_normal(2000)
    y = lfilter(rng.choice([-1.0, 1.0], 41), [1], u) + 0.3 * rng.standard_normal(2000)
    settings = {"input_lags": "1:40", "forbid": "u[k-7]", "fix": {"u[k-2]": 0.5}, "constant": False}
    found = estimates(narmax({"u": u, "y": y}, lags=2, degree=1, **settings))
    assert len(found) > 35 and found["u[k-2]"] == 0.5
    assert not {"1", "u[k]", "u[k-7]", "u[k-41]", "y[k-3]"} & found.keys()


def test_two_steps_are_too_few_for_a_nonlinear_model(narmax):
    u = np.repeat([9.0, 4.0, 8.0], 160)
    drift = lfilter([1], [1, -0.98], 0.02 * np.random.default_rng(0).standard_normal(480))
    y = lfilter([0, 0.1], [1, -0.9], u) + lfilter([0, 0.02], [1, -0.98], u) + drift
    assert all(map(is_linear, narmax({"u": u, "y": y}).model.without_noise().terms))


def sandwich(seed, swing):
    """A finely sampled diode between two filters. Its polynomial models have large terms that cancel."""
    rng = np.random.default_rng(seed)
    u = swing * lfilter(*butter(6, 0.4), rng.standard_normal(3000))
    inner = lfilter(*cheby1(3, 0.5, 0.17), u)
    y = lfilter(*butter(3, 0.2), np.minimum(inner, 0.2 + 0.3 * (inner - 0.2)))
    return Signals(u[:, None], y[:, None] + 2e-4 * rng.standard_normal((3000, 1)))


def test_inputs_beyond_the_training_range_do_not_blow_the_model_up(narmax):
    train = sandwich(0, 1.0)
    result = narmax(train.columns())
    for test in (sandwich(1, 1.0), sandwich(2, 1.4)):
        assert error(result, test) < tuned_arx_error(train, test)
    for level in np.linspace(train.u.min(), train.u.max(), 7):
        settled = result.simulate({"u1": np.full(3000, level), "y1": np.zeros(3000)})[-200:]
        assert np.ptp(settled) < 0.01 and np.abs(settled).max() < 3 * np.ptp(train.y)


def test_a_model_that_a_steady_input_would_blow_up_is_held(narmax, estimates):
    rng = np.random.default_rng(0)
    u, y = rng.uniform(-1, 1, 1000), 0.05 * rng.standard_normal(1000)
    for k in range(1, 1000):
        y[k] += (0.6 + 0.5 * u[k - 1]) * y[k - 1] + u[k - 1]
    record, steady = {"u": u, "y": y}, {"u": np.ones(10_000), "y": np.zeros(10_000)}
    result = narmax(record, lags=2, degree=2)
    assert estimates(result).keys() == {"y[k-1]", "u[k-1]", "y[k-1]*u[k-1]"}
    assert np.abs(result.simulate(steady)).max() < 10 * np.ptp(y)

    bare = narmax(record, terms=list(estimates(result)))
    with pytest.warns(UserWarning, match=r"Experiment 2: The simulation diverged at row 7,\d+ of 10,000"):
        assert not np.isfinite(bare.simulate([record, steady])[1][-1])
    with warnings.catch_warnings(action="error"):
        bare.simulate(record)


@pytest.mark.parametrize(
    ("denominator", "passes"),
    [([1, -0.5], True), ([1, -0.999], True), ([1, -1], True), ([1, -1.002], False), ([1, -1.9, 1.01], False)],
)
def test_probes_tell_instability_from_a_high_gain(denominator, passes):
    def respond(inputs):
        return lfilter([1], denominator, inputs, axis=0)

    rng = np.random.default_rng(0)
    u = rng.standard_normal((500, 1))
    assert runs_away(respond, [u], respond(u)) != passes


def test_probes_cover_each_input_and_bridge_gaps():
    rng = np.random.default_rng(0)
    u = rng.uniform([0, -5], [1, 5], (400, 2))
    u[100:120] = np.nan
    made = list(probes([u]))
    assert all(np.isfinite(probe.inputs).all() for probe in made)
    levels = np.array([probe.inputs[-1] for probe in made if probe.steady])
    assert np.ptp(levels, axis=0) == pytest.approx([1, 10], rel=0.02)
    assert all(np.all(np.ptp(p.inputs, axis=0) > [1.3, 13]) for p in made if not p.steady)
