"""Exported code follows what a model states in the time, against integrals in closed form."""

import json
import runpy

import numpy as np
import pytest
import sympy
from scipy.special import erf, gamma

from ctsid.engine.simulator import Solver
from ctsid.expr.expressions import Call, Number, Role, Variable, multiply
from tests.files.helpers import fit
from tests.report.test_code import altered, every_language, in_c
from tests.report.test_estimator import estimated
from tests.report.test_fmu import exported, simulated

TIME = 0.25 * np.arange(8)
INPUTS = np.sin(np.arange(8.0))[:, None]
PULSES = {
    "50*(sign(t - a) - sign(t - a - 0.02))": lambda t, a: 100 * np.clip(t - a, 0, 0.02),
    "50*(1 - sign((t - a)*(t - a - 0.02)))": lambda t, a: 100 * np.clip(t - a, 0, 0.02),
    "sign(t) + sign(t - 1)": lambda t, a: t + np.abs(t - 1) - 1,
    "1e3*max(0, 1 - abs(t - a)/1e-3)": lambda t, a: 1.0 * (t > a),
    "1e4*exp(-((t - a)/1e-4)^2)": lambda t, a: np.sqrt(np.pi) / 2 * (1 + erf((t - a) / 1e-4)),
    "1e3*2^(-((t - a)/1e-3)^4)": lambda t, a: 2 * gamma(1.25) / np.log(2) ** 0.25 * (t > a),
    "1e3/(1 + ((t - a)/1e-3)^2)": lambda t, a: np.arctan((t - a) / 1e-3) + np.arctan(a / 1e-3),
    "10 + 10*sign(cos(8*pi*t + 1) - 0.999)": lambda t, a: 20 * np.arccos(0.999) / np.pi * t,
}
SMOOTH = {
    "50*cos(16*pi*t + a)": lambda t, a: 50 * (np.sin(16 * np.pi * t + a) - np.sin(a)) / (16 * np.pi),
    "t*exp(-t/a)": lambda t, a: a * a - a * (t + a) * np.exp(-t / a),
}
SHAPES = PULSES | SMOOTH


def integrals(shapes, a):
    driven = np.append(0, np.cumsum(INPUTS[:-1, 0]) * 0.25)
    return np.column_stack([driven, *(shape(TIME, a) for shape in shapes.values())])


def integrators(shapes):
    """A state for the input, whose gain is all that is fitted, and one for each shape."""
    names = [f"y{place}" for place in range(len(shapes) + 1)]
    measured = integrals(shapes, 1.03) + 0.01 * np.random.default_rng(0).normal(size=(len(TIME), len(names)))
    rates = (rate.replace("pi", repr(np.pi)) for rate in ("k*u", *shapes))
    model = {
        "parameters": {"k": 0.7, "a": {"fixed": 1.03}},
        "states": {
            name: {"rate": rate, "initial": {"fixed": 0}} for name, rate in zip(names, rates, strict=True)
        },
    }
    data = {"t": TIME, "u": INPUTS[:, 0]} | dict(zip(names, measured.T, strict=True))
    plain = {"hold": "zero", "white": True, "process_noise": False, "noise": "gaussian", "particles": 64}
    return fit(data, model, input="u", output=names, **plain)


@pytest.fixture(scope="module")
def pulsed():
    return integrators(SHAPES)


@pytest.fixture(scope="module")
def smooth():
    return integrators(SMOOTH)


def assert_follows(outputs, shapes, a=1.03):
    found = np.reshape(outputs, (len(TIME), -1))[:, 1:]
    np.testing.assert_allclose(found, integrals(shapes, a)[:, 1:], atol=1e-4)


def test_simulate_follows_them(pulsed):
    assert_follows(pulsed.simulate(pulsed.data, 0), SHAPES)


@every_language
@pytest.mark.parametrize("method", ["explicit", "stiff"])
def test_so_does_the_code(pulsed, language, method, tmp_path, program):
    result = altered(pulsed, solver=Solver(methods=(method,)))
    assert_follows(language(result, {"t": TIME, "u": INPUTS}, tmp_path, program), SHAPES)


@pytest.mark.parametrize("a", [1.03, 1.611])
@pytest.mark.parametrize("kind", ["model-exchange", "co-simulation"])
def test_so_does_the_fmu_wherever_the_pulses_are_put(pulsed, kind, a, tmp_path, program, monkeypatch):
    monkeypatch.setenv("CC", program("gcc"))
    assert_follows(simulated(exported(pulsed, tmp_path, fmi_type=kind), pulsed.data, {"a": a}), SHAPES, a)


def test_so_does_the_estimator(pulsed, tmp_path, program):
    blind = "plant_estimate(&e, t[k], u + k * CHANNELS, NULL)"
    assert_follows(estimated(pulsed, pulsed.data.records[0], tmp_path, program, blind)[1:, :-2:2], SHAPES)


def module(result, to, folder):
    result.export(to, folder / "plant.py")
    return runpy.run_path(str(folder / "plant.py"))


def test_what_changes_too_fast_to_follow_gives_nan(smooth, tmp_path, program):
    hurried = Call("cos", (multiply(Number(1e7), Variable(Role.INPUT, 1)),))
    result = altered(
        smooth, {"drift": (*smooth.model.family.space.drift[:2], hurried)}, Solver(methods=("stiff",))
    )
    assert np.isnan(in_c(result, {"t": TIME, "u": INPUTS}, tmp_path, program)[3:]).all()


@pytest.mark.parametrize("method", ["explicit", "stiff"])
def test_the_time_runs_on_within_a_casadi_step(smooth, method, tmp_path):
    pytest.importorskip("casadi")
    code = module(altered(smooth, solver=Solver(methods=(method,))), "casadi", tmp_path)
    step, values, states = code["discretised"](0.25), list(code["parameters"].values()), [np.zeros(3)]
    for now, [u] in zip(TIME[:-1], INPUTS, strict=False):
        states.append(np.ravel(step(states[-1], [u, now], values).full()))
    assert_follows(states, SMOOTH)


def test_casadi_names_what_even_steps_cannot_follow(pulsed, tmp_path):
    pytest.importorskip("casadi")
    discretised = module(pulsed, "casadi", tmp_path)["discretised"]
    with pytest.raises(ValueError, match=r"sign\(t - a\)"):
        discretised(0.25)
    assert discretised(0.25, steps=2).name() == "step"


def test_an_exponent_that_was_multiplied_out_is_no_parameter(tmp_path):
    model = {"parameters": {"k": 0.7, "p": {"fixed": 3}, "g": {"fixed": 2}}, "states": {"y": "g*u - k*y^p/p"}}
    data = {"t": TIME, "u": INPUTS[:, 0], "y": 2 * integrals({}, 0)[:, 0] + 0.01 * np.cos(9 * TIME)}
    result = fit(data, model, input="u", particles=64)
    code = module(result, "python", tmp_path)
    for listed in (code["parameters"], json.loads(result.export("json"))["model"]["parameters"]):
        assert {"k", "g", "p"} & set(listed) == {"k", "g"}
    assert code["rates"]([-2.0], [0.0], {"k": 3}) == pytest.approx([8])
    assert sympy.Symbol("p") not in result.to_sympy(named=True)[0].free_symbols
