"""Linear models are set against closed forms, and against the nonlinear model's own small response."""

import control
import numpy as np
import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import ctsid
from ctsid.data.records import Record
from ctsid.report import plots


def small_response(result, linear, input, frequency, dt, rows):
    """The complex gains that `simulate` shows once a small sine on one input has settled."""
    time, size = dt * np.arange(rows), 1e-4
    inputs = np.tile(list(linear.inputs.values()), (rows, 1))
    inputs[:, input] += size * np.sin(frequency * time)
    outputs = np.tile(list(linear.outputs.values()), (rows, 1))
    data = replace(result.data, records=(Record(time, inputs, outputs),), dt=dt)
    late = slice(rows * 3 // 4, None)
    basis = np.column_stack([np.sin(frequency * time), np.cos(frequency * time), np.ones(rows)])
    sine, cosine, level = np.linalg.lstsq(basis[late], result.simulate(data, warmup=5)[late])[0]
    assert level == pytest.approx(outputs[0], abs=1e-5)
    return (sine + 1j * cosine) / size


@pytest.mark.parametrize(
    ("name", "inputs", "input", "dt", "rows"),
    [
        ("ode", 0.05, 0, 0.01, 6000),
        ("awkward_ode", {"=1+1": 5.2}, 0, 0.01, 4000),
        ("awkward_ode", None, 1, 0.01, 4000),
        ("narmax", 0.05, 0, 0.01, 8000),
        ("awkward_narmax", [5.3, 0.1], 0, 0.1, 1000),
    ],
)
def test_the_response_is_that_of_a_small_sine(name, inputs, input, dt, rows, request):
    result = request.getfixturevalue(name)
    linear = result.linearise(inputs)
    measured = small_response(result, linear, input, 1.3, dt, rows)
    assert linear.stable
    assert linear.response(1.3)[0, :, input] == pytest.approx(measured, rel=2e-3, abs=1e-5)
    in_control = linear.to_control().frequency_response([1.3], squeeze=False).complex[:, input, 0]
    assert in_control == pytest.approx(measured, rel=2e-3, abs=1e-5)


def test_tanks_have_their_closed_form(tanks):
    k1, alpha = (row.estimate for row in tanks.parameters[:2])
    upper, lower = (0.4 / k1) ** 2, (0.4 / alpha) ** 2
    linear = tanks.linearise({"pump": 0.8})
    assert linear.states == pytest.approx({"upper": upper, "lower": lower})
    assert linear.outputs == pytest.approx({"level (cm)": 10 * lower + 3})
    assert linear.poles == pytest.approx([-k1 / (2 * upper**0.5), -alpha / (2 * lower**0.5)])
    with pytest.raises(ctsid.InputError, match="upper against its limit"):
        tanks.linearise(1.5)


def test_input_derivatives_and_feedthrough_enter_the_state_space(servo):
    linear, s = servo.linearise(0.0, near={"x": 0.0}), 2j
    x, omega = linear.states["x"], servo.parameters[0].estimate
    stiffness = omega * np.cos(x) + 0.04 * x / (1 + x**2) - 0.015 * np.sin(x) * (2 + np.cos(x)) ** 0.5
    plant = (1.1 + 0.2 * s + 0.01 * s**2) / (s**2 + (0.8 - 0.1 * np.cos(x)) * s + stiffness)
    assert linear.response(2.0).item() == pytest.approx((plant + 0.1) * np.exp(-0.125 * s), rel=1e-6)
    assert "sign function" in repr(linear)


@pytest.fixture(scope="module")
def pipes():
    """`a` is 2(1 + s/4)/(1 + s)(1 + s/2) after 0.5. `b` takes u both at once and after 0.5."""
    time, rng = np.linspace(0, 8, 81), np.random.default_rng(0)
    states = {"x": "k*delay(u, lag) - x", "z": "2*(x - z)", "v": "u + 3*delay(u, lag) + w - v"}
    model = {
        "states": states,
        "parameters": {"k": 2.0, "lag": {"fixed": 0.5}},
        "outputs": {"a": "(x + z)/2", "b": "v"},
    }
    signals = {name: rng.standard_normal(81) for name in "uwab"}
    known = {"forbid": "offset(a), offset(b), delay(u), delay(w)", "fix": {"k": 2.0}, "particles": 64}
    channels = {"input": ["u", "w"], "output": ["a", "b"], "time": "t"}
    return ctsid.identify({"t": time} | signals, model=model, generations=3, workers=0, **channels, **known)


def piped(frequencies):
    s = 1j * np.asarray(frequencies)
    late = np.exp(-0.5 * s)
    gains = [[2 * (1 + s / 4) / (1 + s / 2) * late, 0 * s], [1 + 3 * late, 1 + 0 * s]] / (1 + s)
    return np.moveaxis(gains, (0, 1), (-2, -1))


def test_a_channel_includes_its_delayed_paths(pipes):
    linear, frequencies = pipes.linearise([0, 0]), np.array([0.1, 1.0, 4.0])
    assert linear.response(frequencies)[..., :2] == pytest.approx(piped(frequencies))
    system = linear.to_control()
    assert system.input_labels == ["u", "w"]
    assert np.moveaxis(system(1j * frequencies), -1, 0) == pytest.approx(piped(frequencies), abs=1e-4)
    assert linear.bode(frequencies).gain.estimate[..., :2] == pytest.approx(abs(piped(frequencies)))
    assert linear.step(40).response.estimate[-1, :, :2] == pytest.approx(piped(0).real)


def test_a_delayed_path_has_its_margins_and_its_zeros(pipes):
    linear = pipes.linearise([0, 0])
    turned = brentq(lambda w: piped(w)[0, 0].imag, 2, 4)
    crossed = brentq(lambda w: abs(piped(w)[0, 0]) - 1, 0.5, 3)
    margins = 1 / abs(piped(turned)[0, 0]), 180 + np.angle(piped(crossed)[0, 0], deg=True)
    assert control.margin(linear.to_control()["a", "u"])[:2] == pytest.approx(margins, rel=1e-4)
    # -1 is the pole of `v`, which `a` cannot see.
    assert linear.zeros("a", "u") == pytest.approx([-4, -1])
    assert linear.zero_bands("a", "u").values == pytest.approx([-4, -1])
    with pytest.raises(ctsid.InputError, match="infinitely many zeros"):
        linear.zeros("b", "u")
    plots.poles(ax := Figure().subplots(), linear, output="b")
    assert "zeros" not in [line.get_label() for line in ax.lines]


def test_a_guess_chooses_the_equilibrium(growth):
    rate, crowding = (term.estimate for term in growth.equations[0].terms)
    full, empty = growth.linearise(), growth.linearise(near=1.0)
    assert (full.outputs["N"], empty.outputs["N"]) == pytest.approx((-rate / crowding, 0), abs=1e-9)
    assert (full.poles[0], empty.poles[0]) == pytest.approx((-rate, rate))
    assert full.stable and not empty.stable


def test_a_discharging_battery_is_linearised_where_it_is(cell):
    p, s = {row.name: row.estimate for row in cell.parameters}, 0.02j
    linear = cell.linearise({"current": 2.0})
    assert linear.rates == pytest.approx({"charge": (p["bias"] - 2) / 3600, "polarisation": 0})
    assert linear.states["polarisation"] == pytest.approx(p["R1"] * (2 - p["bias"]))
    impedance = p["slope"] / (3600 * s) + p["R1"] / (1 + p["tau"] * s) + p["R0"]
    assert linear.response(s.imag).item() == pytest.approx(-impedance)
    assert not (linear.at_rest or linear.warnings) and "no equilibrium" in repr(linear)
    assert "charge = 0.1, against 0.5" in cell.linearise(state={"charge": 0.1}).warnings[0]


def stage(stiffness):
    """x'' = u - x' - 0.5 x'|x'| - stiffness x, moving one way throughout."""
    time = np.linspace(0, 20, 201)
    u = 1.5 + np.sin(time)

    def rates(t, x):
        return x[1], 1.5 + np.sin(t) - x[1] - 0.5 * x[1] * abs(x[1]) - stiffness * x[0]

    x = solve_ivp(rates, (0, 20), [0, 1], t_eval=time, rtol=1e-8).y[0]
    states = {"x": "v", "v": f"u - v - drag*v*abs(v) - {stiffness}*x"}
    data = {"t": time, "u": u, "x": x + 0.002 * np.random.default_rng(0).standard_normal(201)}
    model = {"states": states, "parameters": {"drag": 0.4}}
    return ctsid.identify(data, input="u", output="x", time="t", model=model, process_noise=False, workers=0)


def test_a_stage_is_linearised_at_constant_speed():
    result = stage(0)
    drag = result.parameters[0].estimate
    for linear in (result.linearise(2 + 4 * drag), result.linearise(state={"v": 2.0})):
        assert linear.rates["x"] == pytest.approx(2)
        assert linear.poles == pytest.approx([-1 - 4 * drag, 0])


def test_the_default_point_stays_inside_the_data():
    result = stage(0.004)
    positions, far = result.data.records[0].outputs, result.linearise(1.5)
    assert far.outputs["x"] > 15 * positions.max() and "outside the training data" in far.warnings[0]
    usual = result.linearise()
    assert positions.min() < usual.outputs["x"] < positions.max() and not usual.warnings
    assert "It is stable" not in repr(usual)


def test_a_narmax_model_is_linearised_at_given_outputs(narmax):
    c = {term.name: term.estimate for term in narmax.equations[0].terms}
    linear, z = narmax.linearise(0.1, state=0.05), np.exp(0.02j)
    top = (c["u[k-1]"] + 0.05 * c["y[k-1]*u[k-1]"]) * z + c["u[k-2]"]
    bottom = z**2 - (c["y[k-1]"] + 0.1 * c["y[k-1]*u[k-1]"]) * z - c["y[k-2]"]
    assert linear.response(2.0).item() == pytest.approx(top / bottom) and not linear.at_rest


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"pomp": 1.0}, "Did you mean 'pump'"),
        ([1.0, 2.0], "one value for each input"),
        (np.nan, "finite number"),
        ("high", "finite number"),
        (-1.0, "No equilibrium"),
    ],
)
def test_refusals(tanks, inputs, cause):
    with pytest.raises(ctsid.InputError, match=cause):
        tanks.linearise(inputs)
