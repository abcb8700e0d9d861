"""Conditions, tables, implicit equations and events: as they are printed, and in every export."""

import json
import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.interpolate import RegularGridInterpolator
from scipy.signal import lfilter

import ctsid
from ctsid.errors import InputError
from ctsid.report.export import SUFFIXES
from tests.files.helpers import estimates, fit, positive
from tests.report.test_code import every_language
from tests.report.test_fmu import exported, simulated

TIME, INPUT = 0.25 * np.arange(60), np.repeat([2, -1, 0.5, 3, -2, 1.0], 10)
SURFACE = {"x": [[-1, 1], [0, 1, 2]], "y": [[0, 0.2, 0.1], [0.3, 0, 0.5]]}
MODEL = {
    "equations": ["2*x' + z' = drive - loss", "z' = x - z + leak(x, u)"],
    "parameters": positive(k=0.7),
    "inputs": {"u": {"hold": "zero"}},
    "tables": {
        "gain_1": {"x": [-1, 0, 2], "y": [-1, 0, 1], "fit": True},
        "leak": SURFACE,
        "kick": {"x": [3.01, 3.02, 3.03], "y": [0, 30, 0]},
    },
    "define": {
        "fast": "x > 0.2 and (u >= 0 or z < 0)",
        "loss": "where(fast, 2*k, k)*x",
        "drive": "gain_1(u) + kick(t) - 20*(7.1 < t < 7.11)",
    },
    "states": {"x": {"initial": "0"}, "z": {"initial": "0"}},
    "outputs": {"y": "x + 0.5*z"},
}
LEAK = RegularGridInterpolator(SURFACE["x"], SURFACE["y"])


def rates(now, state, u, k, *gains):
    x, z = state
    drive = np.interp(u, [-1, 0, 2], gains) + np.interp(now, [3.01, 3.02, 3.03], [0, 30, 0])
    loss = (1 + (x > 0.2 and (u >= 0 or z < 0))) * k * x + 20 * (7.1 < now < 7.11)
    second = x - z + LEAK(np.clip([x, u], [-1, 0], [1, 2]))[0]
    return (drive - loss - second) / 2, second


def response(*values):
    times, states = np.union1d(TIME, [3.01, 3.02, 3.03, 7.1, 7.11]), [np.zeros(2)]
    for span in pairwise(times):
        given = (INPUT[int(span[0] / 0.25)], *values)
        states.append(solve_ivp(rates, span, states[-1], args=given, rtol=1e-7, atol=1e-9).y[:, -1])
    return (np.array(states) @ [1, 0.5])[np.isin(times, TIME)]


@pytest.fixture(scope="module")
def result():
    y = response(0.5, -1.5, 0.1, 2) + 0.003 * np.random.default_rng(0).normal(size=60)
    return fit({"t": TIME, "u": INPUT, "y": y}, MODEL, input="u")


@pytest.fixture(scope="module")
def exact(result):
    return response(*estimates(result).values())


def test_the_fit_and_its_simulation_follow_the_equations(result, exact):
    assert list(estimates(result).values()) == pytest.approx([0.5, -1.5, 0.1, 2], abs=0.03)
    np.testing.assert_allclose(result.simulate(result.data, 0)[:, 0], exact, atol=1e-5)


@every_language
def test_the_code_follows_them(result, exact, language, tmp_path, program):
    np.testing.assert_allclose(
        language(result, {"t": TIME, "u": INPUT}, tmp_path, program).ravel(), exact, atol=3e-4
    )


def test_the_fmu_follows_them(result, exact, tmp_path, program, monkeypatch):
    monkeypatch.setenv("CC", program("gcc"))
    np.testing.assert_allclose(simulated(exported(result, tmp_path), result.data).ravel(), exact, atol=3e-4)


def test_casadi_and_sympy_have_the_same_rates(result, tmp_path):
    values, (t, x, z, u) = list(estimates(result).values()), sympy.symbols("t x z u")
    for to in ("casadi", "sympy"):
        result.export(to, tmp_path / f"in_{to}.py")
    casadi, symbolic = (runpy.run_path(str(tmp_path / f"in_{to}.py")) for to in ("casadi", "sympy"))
    plain = {sympy.Function(each.name)(t): each for each in (x, z, u)}
    sides = sympy.lambdify(
        (t, x, z, u), [each.rhs.xreplace(plain) for each in symbolic["equations"][:2]], "math"
    )
    points = np.random.default_rng(0).uniform(-2.5, 2.5, (30, 3))
    for now, (*state, level) in zip([1, 3.015, 7.105] * 10, points, strict=True):
        own = casadi["rates"](state, [level, now], list(casadi["parameters"].values())).full().ravel()
        np.testing.assert_allclose(
            [own, sides(now, *state, level)], [rates(now, state, level, *values)] * 2, atol=1e-9
        )


def test_the_model_is_printed_as_it_was_written(result, tmp_path):
    lines = [
        *MODEL["equations"],
        "y = x + 0.5*z",
        *(f"{name} = {text}" for name, text in MODEL["define"].items()),
    ]
    assert str(result).splitlines()[: len(lines)] == lines
    assert result.summary()["definitions"] == lines[2:]
    latex = result.export("latex")
    assert r"&= \text{drive} - \text{loss}" in latex and r"\operatorname{gain\_1}\left(u\right)" in latex
    assert r"x > 0.2 \land \left(u \ge 0 \lor z < 0\right)" in latex
    page = Path(result.report(tmp_path / "report.html")).read_text()
    top = page[page.index('<div class="equations">') : page.index('<p class="verdict')]
    assert top.count('<div class="equation">') == len(lines) and top.count("<mi>where</mi>") == 1
    assert "<mo>&lt;</mo>" in top and "<mi>table</mi>" not in top


def test_a_root_that_where_passes_by_is_not_called_cut_off():
    model = {
        "parameters": positive(k=1),
        "states": {"x": "u - k*x"},
        "outputs": {"y": "where(x > 0, sqrt(x), x)"},
    }
    x = lfilter([0, 1 - np.exp(-0.25)], [1, -np.exp(-0.25)], INPUT) + 0.1 * np.exp(-TIME)
    y = np.where(x > 0, np.sqrt(np.abs(x)), x) + 0.01 * np.random.default_rng(0).normal(size=60)
    result = fit({"t": TIME, "u": INPUT, "y": y}, model, input="u")
    [rows] = result.model.cut_offs(result.data, 0).values()
    assert x.min() < -1 and not rows.any()


def test_events_are_in_the_documents_and_refused_by_the_code(tmp_path):
    ctsid.demo("ball", workers=0, prefect=False, run=tmp_path / "run")
    ball = ctsid.load(tmp_path / "run")
    assert "when height < 0: speed becomes -restitution*speed" in str(ball)
    assert "when height &lt; 0" in Path(ball.report(tmp_path / "report.html")).read_text()
    assert r"\quad\text{when } \text{height} < 0" in ball.export("latex")
    named = json.loads(ball.export("json"))["model"]["named"]
    assert named["events"] == [{"when": "x1 < 0", "set": {"x2": "-restitution*x2"}}]
    assert ball.simulate({"t": np.arange(0, 30, 0.1)}, 0).min() > -1e-6
    for to in ("python", "casadi", "matlab", "c", "fmu", "sympy"):
        with pytest.raises(InputError, match=r"cannot hold the model's \[\[events\]\]"):
            ball.export(to, tmp_path / f"ball{SUFFIXES[to]}")
