"""One model with all that a file can state, in every export, against its closed form."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

from ctsid.errors import InputError
from tests.files.helpers import estimates, fit, positive
from tests.report.test_code import every_language
from tests.report.test_estimator import estimated
from tests.report.test_fmu import exported, simulated

DOSE = "dose */ \\"
"""It would end a comment, or continue one."""
TIME = 2 + 0.25 * np.arange(60)
INPUTS = np.column_stack([np.repeat([1, -1, 0.5, 2, 0, 1.0], 10), np.isin(np.arange(60), [0, 17, 40]) * 2.0])
MODEL = {
    "start": 1,
    "parameters": positive(a=0.7, lag=0.5, x0=2) | {"bias": 0.2},
    "inputs": {"u": {"hold": "zero", "bias": "bias", "noise": 0.001}, DOSE: {"hold": "impulse"}},
    "define": {"drive": "delay(u, lag) + sin(t)"},
    "states": {"x": {"rate": f"drive - a*x + `{DOSE}` - 0.5*delay(`{DOSE}`, 0.6)", "initial": "2*x0"}},
    "outputs": {"y": {"value": "x + 0.1*t", "noise": "bars"}},
}


def response(a, lag, x0, bias):
    def rate(now, x):
        return INPUTS[max(np.searchsorted(TIME, now - lag, "right") - 1, 0), 0] - bias + np.sin(now) - a * x

    smooth = solve_ivp(rate, (1, TIME[-1]), [2 * x0], t_eval=TIME, rtol=1e-10, atol=1e-10).y[0]
    since = TIME[:, None] - TIME
    pulses = (since >= 0) * np.exp(-a * since) - 0.5 * (since >= 0.6) * np.exp(-a * (since - 0.6))
    return smooth + pulses @ INPUTS[:, 1] + 0.1 * TIME


@pytest.fixture(scope="module")
def result():
    y = response(0.5, 0.8, 1.5, 0.1) + 0.01 * np.random.default_rng(0).normal(size=60)
    data = {"t": TIME, "u": INPUTS[:, 0], DOSE: INPUTS[:, 1], "y": y, "bars": np.full(60, 0.01)}
    return fit(data, MODEL, input=["u", DOSE])


def test_simulate_follows_the_equation(result):
    assert estimates(result) == pytest.approx({"a": 0.5, "lag": 0.8, "x0": 1.5, "bias": 0.1}, abs=0.02)
    np.testing.assert_allclose(
        result.simulate(result.data, 0)[:, 0], response(**estimates(result)), atol=1e-3
    )


@every_language
def test_the_code_follows_it_from_the_start_and_from_the_first_row(result, language, tmp_path, program):
    arguments, exact = {"t": TIME, "u": INPUTS}, response(**estimates(result))
    for given in (arguments, arguments | {"x0": result.model.initial_states(result.data, 0)[0]}):
        np.testing.assert_allclose(language(result, given, tmp_path, program).ravel(), exact, atol=1e-4)


def test_the_fmu_follows_it(result, tmp_path, program, monkeypatch):
    monkeypatch.setenv("CC", program("gcc"))
    path, values = exported(result, tmp_path), {"a": 0.3, "lag": 1.1, "x0": 1.0, "bias": 0.0}
    for interval in (0.25, 0.05):
        outputs = simulated(path, result.data, start_values=values, output_interval=interval)
        np.testing.assert_allclose(outputs.ravel(), response(**values), atol=1e-5)


def test_the_estimator_has_the_innovations_of_the_fit(result, tmp_path, program):
    """The fit knows the initial state, so the estimator is told it too."""
    [record], start = result.data.records, result.model.initial_states(result.data, 0)[0, 0]
    setting = f"e.x[0] = {start}, e.covariance[0][0] = 0;"
    innovations = estimated(result, record, tmp_path, program, setting=setting)[1:, -2]
    np.testing.assert_allclose(innovations, result.model.residuals(result.data)[0][:, 0], atol=1e-3)


def test_the_documents_hold_the_paths_the_time_and_the_start(result, tmp_path):
    result.export("sympy", tmp_path / "model.py")
    rate, t = runpy.run_path(str(tmp_path / "model.py"))["equations"][0].rhs, sympy.Symbol("t")
    assert rate.has(sympy.sin(t)) and rate.has(sympy.Function("u")(t - estimates(result)["lag"]))
    described = json.loads(result.export("json"))["model"]
    assert (described["start"], described["derived_inputs"]) == (1, ["u1", "t", "u2"])
    assert described["delays"] == [0, 0, estimates(result)["lag"], 0, 0.6]
    assert r"\text{delay(u, lag)}" in result.export("latex")
    assert "apply at the time 1" in Path(result.report(tmp_path / "report.html")).read_text()
    with pytest.raises(InputError, match="changes with time"):
        result.linearise()
