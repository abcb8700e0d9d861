"""Frequency responses, against harmonic probing of the simulator, python-control and SciPy."""

import math
from itertools import product

import control
import numpy as np
import pytest
from msgspec.structs import replace
from scipy import signal

import ctsid
from ctsid.analysis.dependence import by_level
from ctsid.analysis.spectra import sampled_response
from ctsid.data.records import Record


def probed(result, linear, tones, inputs, dt, size, period=1500, repeats=5):
    """Hₙ as `simulate` shows it at the sum of some cosines, which make whole cycles in a period.

    Summing over the cosines' signs keeps only what is odd in each. What is left beside Hₙ is of order size².
    """
    time, order, total = dt * np.arange(period * repeats + 20), len(tones), 0.0
    frequencies, last = 2 * np.pi * np.array(tones) / (period * dt), slice(-period - 20, -20)
    for signs in product((1, -1), repeat=order):
        driven, outputs = (
            np.tile(list(own.values()), (len(time), 1)) for own in (linear.inputs, linear.outputs)
        )
        for sign, frequency, channel in zip(signs, frequencies, inputs, strict=True):
            driven[:, channel] += sign * size * np.cos(frequency * time)
        data = replace(result.data, records=(Record(time, driven, outputs),), dt=dt)
        run = result.simulate(data, warmup=5, initial=linear.states or None)[last]
        total += np.prod(signs) * np.exp(-1j * frequencies.sum() * time[last]) @ run / period
    return frequencies, total / (size**order * math.factorial(order))


@pytest.fixture(scope="module")
def crossed():
    """Two inputs that multiply, with a dead time, an input's rate, and functions that are no polynomials."""
    time, rng = np.linspace(0, 8, 81), np.random.default_rng(0)
    states = {"x": "v", "v": "u + 0.2*u' - a*sin(x) - 1.5*v + x*delay(w, lag) + 0.3*u*w + tanh(v)*u"}
    model = {
        "states": states,
        "parameters": {"a": 2.0, "lag": {"fixed": 0.33}},
        "outputs": {"y": "exp(x)/(2 + v)"},
    }
    data = {"t": time, "u": np.sin(2 * time), "w": np.cos(time), "y": 0.5 + 0.1 * rng.standard_normal(81)}
    known = {"forbid": "offset(y), delay(u), delay(w)", "particles": 64, "generations": 3, "fix": {"a": 2.0}}
    return ctsid.identify(data, input=["u", "w"], output="y", time="t", model=model, workers=0, **known)


@pytest.mark.parametrize("tones", [(3, 7), (7, -3), (2, 5, 11), (11, 5, -2)])
@pytest.mark.parametrize("name", ["ode", "narmax"])
def test_higher_orders_match_harmonic_probing(name, tones, request):
    result = request.getfixturevalue(name)
    linear = result.linearise(0.03)
    frequencies, seen = probed(result, linear, tones, [0] * len(tones), 0.01, 3e-4)
    assert linear.higher_order(*frequencies) == pytest.approx(seen, rel=1e-3)
    assert result.linearise(-0.03).higher_order(*frequencies) != pytest.approx(seen, rel=1e-2)


@pytest.mark.parametrize(("tones", "inputs"), [((3, 7), (0, 1)), ((7, -3), (1, 1)), ((2, 5, 11), (1, 0, 0))])
def test_cross_responses_of_a_model_file_match_harmonic_probing(crossed, tones, inputs):
    linear = crossed.linearise([0.4, 0.2])
    linear_inputs = replace(linear, inputs={"u": 0.4, "w": 0.2})
    frequencies, seen = probed(crossed, linear_inputs, tones, inputs, 0.01, 3e-3)
    assert linear.higher_order(*frequencies, input=inputs) == pytest.approx(seen, rel=1e-3)


def test_the_second_order_has_its_closed_form_and_a_band(ode):
    c, linear = {term.name: term.estimate for term in ode.equations[0].terms}, ode.linearise(0.0)
    a, b = np.linspace(-3, 3, 7)[:, None], np.array([0.5, 2.0])

    def first(w):
        return c["u"] / (-(w**2) - 1j * w * c["y'"] - c["y"])

    forcing = c["y*u"] * (first(a) + first(b)) / 2 - c["y'^2"] * a * b * first(a) * first(b)
    assert linear.higher_order(a, b)[..., 0] == pytest.approx(forcing * first(a + b) / c["u"])
    assert linear.higher_order(b) == pytest.approx(linear.response(b)[:, :, 0])
    gain, low, high = linear.higher_order_gain(a, b)
    assert np.all((0.7 * gain < low) & (low < gain) & (gain < high) & (high < 1.3 * gain))


def test_bands_are_the_posteriors_quantiles(disturbed):
    linear, theta = disturbed.linearise(), disturbed.to_xarray()["theta"]
    a, b = (theta.sel(parameter=name).to_numpy() for name in ("y", "u"))
    bode, (times, step) = linear.bode([2.0]), linear.step(3.0)
    for interval, values in (
        (bode.gain, np.abs(b / (2j - a))),
        (bode.phase, np.angle(b / (2j - a), deg=True)),
        ([part[100] for part in step], b / a * np.expm1(a * times[100])),
        (linear.pole_bands().real, a),
        (disturbed.static_curve(values=[0.5]).outputs, -0.5 * b / a),
    ):
        ends = [part.item() for part in interval[1:]]
        assert ends == pytest.approx(np.quantile(values, [0.05, 0.95]), abs=0.5 * values.std())


@pytest.mark.parametrize("name", ["servo", "awkward_ode", "narmax", "awkward_narmax"])
def test_steps_and_zeros_agree_with_python_control(name, request):
    linear = request.getfixturevalue(name).linearise()
    system, (times, step) = replace(linear, delays=0 * linear.delays).to_control()[0, 0], linear.step()
    late = times >= linear.delays[0]
    if linear.discrete:
        expected = control.step_response(system, times).outputs
    else:
        expected = [
            control.step_response(system, [0, t + 1e-12]).outputs[1] for t in times[late] - linear.delays[0]
        ]
    assert step.estimate[late, 0, 0] == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert not step.estimate[~late].any()
    zeros, expected = (np.poly(roots[np.abs(roots) < 1e5]) for roots in (linear.zeros(), system.zeros()))
    assert zeros == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_a_channels_response_includes_its_delayed_path(crossed):
    linear = crossed.linearise([0.4, 0.2])
    bode = linear.bode(np.geomspace(0.1, 30, 200))
    drawn = bode.gain.estimate[:, 0, 1] * np.exp(1j * np.radians(bode.phase.estimate[:, 0, 1]))
    assert drawn == pytest.approx(linear.higher_order(bode.frequencies, input="w")[:, 0])


def test_the_static_curve_ends_at_a_limit(tanks):
    k1, alpha = (row.estimate for row in tanks.parameters[:2])
    pumps, levels, stable = tanks.static_curve("pump")
    expected = np.where((0.5 * pumps / k1) ** 2 < 4, 10 * (0.5 * pumps / alpha) ** 2 + 3, np.nan)
    np.testing.assert_allclose(levels.estimate[:, 0], expected)
    assert stable.tolist() == np.isfinite(expected).tolist() and not stable.all()


def test_spectra_are_welchs_and_the_sampled_model_follows_them(disturbed):
    rng = np.random.default_rng(0)
    u = rng.standard_normal(40_000)
    y = disturbed.simulate({"u": u}, warmup=0)[:, 0] + 0.03 * rng.standard_normal(len(u))
    seen, linear = disturbed.spectra({"u": u, "y": y}), disturbed.linearise()
    high = seen.frequencies > 3
    expected = sampled_response(linear, seen.frequencies, seen)
    assert seen.simulated[high] == pytest.approx(expected[high], rel=0.02)
    assert seen.measured[high] == pytest.approx(expected[high], rel=0.1)
    assert seen.simulated[high] != pytest.approx(linear.response(seen.frequencies)[high], rel=0.1)
    cycles, coherence = signal.coherence(u, y, 10, nperseg=256)
    expected = np.interp(seen.frequencies, 2 * np.pi * cycles, coherence)
    assert seen.coherence[high, 0] == pytest.approx(expected[high], abs=0.05)


def test_correlated_inputs_are_told_apart(awkward_narmax):
    linear, noise = awkward_narmax.linearise(), np.random.default_rng(0).standard_normal((20_000, 2))
    inputs = list(linear.inputs.values()) + 0.01 * noise @ [[1, 0.8], [0, 0.6]]
    record = Record(0.1 * np.arange(20_000), inputs, np.tile(list(linear.outputs.values()), (20_000, 1)))
    data = replace(awkward_narmax.data, records=(record,))
    seen = awkward_narmax.spectra(
        replace(data, records=(replace(record, outputs=awkward_narmax.simulate(data)),))
    )
    assert seen.measured == pytest.approx(linear.response(seen.frequencies), rel=0.05, abs=0.01)


def test_errors_are_grouped_by_level():
    levels = np.repeat([1.0, -1.0, np.nan], [380, 40, 10])
    centres, errors = by_level(levels, 3 * levels)
    assert (centres.tolist(), errors.estimate.tolist()) == ([-1, 1], [-3, 3])


@pytest.mark.parametrize(
    ("name", "call", "cause"),
    [
        ("ode", lambda r: r.linearise(state=[0.1, 0.1]).higher_order(1, 2), "around an equilibrium"),
        ("ode", lambda r: r.linearise().higher_order([1, 2], [1, 2, 3]), "broadcast"),
        ("ode", lambda r: r.linearise().higher_order(1, np.nan), "finite"),
        ("ode", lambda r: r.linearise().step(-1), "longer than 0"),
        ("servo", lambda r: r.linearise(0.0).higher_order(1, 2), "corner of"),
        ("growth", lambda r: r.spectra(), "needs an input"),
        ("ode", lambda r: r.spectra(r.data, rows=":100"), "too short"),
    ],
)
def test_refusals(name, call, cause, request):
    with pytest.raises(ctsid.InputError, match=cause):
        call(request.getfixturevalue(name))
