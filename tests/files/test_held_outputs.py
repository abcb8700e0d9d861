"""Outputs of a plant that sticks, or slides along a threshold, against closed forms."""

import runpy

import numpy as np
import pytest

from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from tests.files.helpers import estimates, fit, positive
from tests.files.test_kernels import methods, stated
from tests.report.test_code import every_language

TIME, PUSH = 0.1 * np.arange(60), np.repeat([0.6, -0.9, 2, 0.4, 0.4, -3], 10)
HELD = {"complete": True, "inputs": {"u": {"hold": "zero"}}}
FRICTION = HELD | {
    "parameters": positive(gain=1, coulomb=1),
    "define": {"force": "gain*u - 2*v - coulomb*sign(v)"},
    "states": {"v": {"rate": "force", "initial": {"fixed": 0}}},
    "outputs": {"y": "force"},
}
THERMOSTAT = HELD | {
    "parameters": positive(power=3),
    "define": {"heat": "where(x < 1, power, 0)"},
    "states": {"x": {"rate": "heat - x - 0.2*u - 0.8", "initial": {"fixed": 0}}},
    "outputs": {"y": "heat"},
}
# The heater is on until x reaches 1, at the time log(2.08/1.08), and from then on makes up for the losses.
HEAT = np.where(np.log(2.08 / 1.08) > TIME, 3, 1.8 + 0.2 * PUSH)


def acceleration():
    """The body breaks away at the time 2, coasts from 3 until it sticks again, and breaks away at 5."""
    coasting = 1.6 - np.exp(-2)
    stages = 2, 3, 3 + np.log(coasting / 0.6) / 2, 5, np.inf
    own = 0, np.exp(4 - 2 * TIME), -coasting * np.exp(6 - 2 * TIME), 0, -2 * np.exp(10 - 2 * TIME)
    return np.select([end > TIME for end in stages], own)


PLANTS = {"friction": (FRICTION, acceleration()), "thermostat": (THERMOSTAT, HEAT)}


def noisy(exact):
    return {"t": TIME, "u": PUSH, "y": exact + 1e-4 * np.random.default_rng(0).normal(size=len(TIME))}


@methods
@pytest.mark.parametrize("plant", PLANTS)
def test_an_output_reads_the_force_that_holds_the_plant(plant, method):
    model, exact = PLANTS[plant]
    objective, guess = stated(noisy(exact), model, Solver(1e-7, 1, (method,)))
    np.testing.assert_allclose(objective.free_run(guess)[:, 0], exact, atol=1e-3)


def test_it_does_so_on_a_curved_threshold_that_moves():
    model = {
        "define": {"heat": "where(x^2 < 1 + t, 3, 0)"},
        "states": {"x": {"rate": "heat - x", "initial": {"fixed": 1}}},
        "outputs": {"y": "heat"},
    }
    objective, guess = stated({"t": TIME, "y": TIME}, model, Solver(1e-6), ())
    level = np.sqrt(1 + TIME)
    np.testing.assert_allclose(objective.free_run(guess)[:, 0], level + 0.5 / level, atol=1e-3)


@pytest.fixture(scope="module", params=PLANTS)
def fitted(request):
    model, exact = PLANTS[request.param]
    return fit(noisy(exact), model, input="u", particles=50), model, exact


def test_a_fit_finds_the_parameters_and_predicts_the_output(fitted):
    result, model, exact = fitted
    truth = {name: each["guess"] for name, each in model["parameters"].items()}
    assert estimates(result) == pytest.approx(truth, rel=2e-3)
    np.testing.assert_allclose(result.predict(result.data, horizon=2, warmup=0)[5:, 0], exact[5:], atol=2e-3)


@every_language
def test_exported_code_reads_the_same(fitted, language, tmp_path, program):
    found = language(fitted[0], {"t": TIME, "u": PUSH}, tmp_path, program)
    np.testing.assert_allclose(found.ravel(), fitted[2], atol=0.01)


def test_so_does_casadi(fitted, tmp_path):
    result, model, exact = fitted
    result.export("casadi", tmp_path / "plant.py")
    plant = runpy.run_path(str(tmp_path / "plant.py"))
    found = plant["outputs"](float(model is THERMOSTAT), PUSH[15], list(plant["parameters"].values()))
    assert float(found) == pytest.approx(exact[15], abs=1e-3)


def test_code_refuses_an_output_of_frictions_that_act_on_each_other():
    at_rest = {"initial": {"fixed": 0}}
    states = {
        "v": {"rate": "gain*u - 2*sign(v) - sign(w)"} | at_rest,
        "w": {"rate": "-sign(v) - 2*sign(w)"} | at_rest,
    }
    model = HELD | {"parameters": positive(gain=1), "states": states, "outputs": {"y": "sign(v)"}}
    data = noisy(PUSH / 3) | {"u": PUSH / 2}
    result = fit({name: column[:50] for name, column in data.items()}, model, input="u", particles=50)
    assert estimates(result)["gain"] == pytest.approx(1, rel=1e-3)
    with pytest.raises(InputError, match=r"sign\(v\).*another switch"):
        result.export("c")
