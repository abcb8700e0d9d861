"""LaTeX, SymPy and JSON say what the model says."""

import json
import runpy

import numpy as np
import pytest
import sympy

import ctsid
from ctsid.expr.expressions import evaluate
from ctsid.expr.notation import Notation
from ctsid.expr.parsing import parse
from ctsid.expr.vocabulary import Vocabulary

t, k = sympy.symbols("t k")
MODELS = ["ode", "tanks", "servo", "growth", "awkward_ode", "narmax", "awkward_narmax"]


@pytest.mark.parametrize(
    "text",
    [
        "-a^2",
        "(-a)^3 - (b - a)",
        "a/(b*a^2 + 1)",
        "2/a/b",
        "a^-0.5",
        "a^(b/2)",
        "(a*b)^0.5",
        "(a^b)^1.5",
        "-(a + b)",
        "a^-b",
    ],
)
def test_a_notation_keeps_the_order_of_operations(text):
    expr, values = parse(text, Vocabulary(parameters=("a", "b"))), (1.7, 0.4)
    written = Notation(variable=lambda v: f"{values[v.index]}", power="{}**{}").text(expr)
    assert float(sympy.sympify(written)) == pytest.approx(evaluate(expr, lambda v: values[v.index]))


def test_latex_of_a_grey_box(tanks):
    text = tanks.export("latex")
    assert r"{\text{upper}'} &= 0.5\,\text{pump} - k_{1}\,\sqrt{\text{upper}}" in text
    assert r"\text{level (cm)} &= 10\,\text{lower}" in text
    assert r"\text{upper} &\le \text{brim}" in text
    assert r"\text{offset of }\text{level (cm)} &= 3" in text
    assert r"\alpha &= 0.19" in text or r"\alpha &= 0.2" in text


def test_latex_keeps_a_small_coefficient(narmax):
    assert r"\times 10^{-4}\,u[k-1]" in narmax.export("latex")


def test_latex_escapes_names(awkward_ode):
    text = awkward_ode.export("latex")
    assert r"\text{\$a\$ */ a\_b\%}" in text
    assert r"\text{\textless{}b\textgreater{}x\textless{}/b\textgreater{}}" in text
    assert "\\text{line\\textbackslash{}nbreak \"'\\textbackslash{}}" in text


def test_sympy_equations_are_in_the_measured_signals(awkward_ode):
    """At any instant they give the slopes of the state space, whose states are measured less offsets."""
    model, data = awkward_ode.model, awkward_ode.data
    outputs, inputs = np.array([20.3, -0.2]), np.array([5.5, 0.7])
    states = outputs - model.offsets
    values = {sympy.Function(name)(t): value for name, value in zip(data.output_names, outputs, strict=True)}
    for name, delay, value in zip(data.input_names, model.delays, inputs, strict=True):
        values[sympy.Function(name)(t - delay)] = value
    expected = [
        evaluate(rate, lambda v: (states if v.role.name == "STATE" else inputs)[v.index])
        for rate in model.state_space.drift
    ]
    assert [float(equation.rhs.subs(values)) for equation in awkward_ode.to_sympy()] == pytest.approx(
        expected
    )


def test_sympy_of_a_grey_box_and_of_narmax(tanks, narmax):
    upper, lower, level = (sympy.Function(name)(t) for name in ("upper", "lower", "level (cm)"))
    filling, _, sensor, empty, full = tanks.to_sympy()
    assert filling.lhs == upper.diff(t)
    assert sympy.solve(sensor, level)[0].subs(lower, 2) == pytest.approx(23)
    assert (empty.lts, empty.gts, full.lts, float(full.gts)) == (0, upper, upper, 4)
    [equation], y = narmax.to_sympy(), sympy.Function("y")
    assert equation.lhs == y(k)
    assert equation.rhs.coeff(y(k - 2)) == narmax.equations[0].terms[1].estimate


@pytest.mark.parametrize("name", MODELS)
def test_the_sympy_module_builds_the_same_equations(name, request, tmp_path):
    result = request.getfixturevalue(name)
    result.export("sympy", tmp_path / "plant.py")
    built = runpy.run_path(str(tmp_path / "plant.py"))["equations"]
    for own, original in zip(built, result.to_sympy(), strict=True):
        signals = original.atoms(sympy.Derivative, sympy.core.function.AppliedUndef)
        by_text = {str(signal): 0.3 + 0.1 * place for place, signal in enumerate(sorted(signals, key=str))}
        values = [
            float(
                gap.xreplace(
                    {
                        s: by_text[str(s)]
                        for s in gap.atoms(sympy.Derivative, sympy.core.function.AppliedUndef)
                    }
                )
            )
            for gap in (own.lhs - own.rhs, original.lhs - original.rhs)
        ]
        assert (type(own), values[0]) == (type(original), pytest.approx(values[1], rel=1e-12))


@pytest.mark.parametrize("name", ["tanks", "servo", "awkward_ode"])
def test_json_holds_the_state_space_with_every_digit(name, request):
    result = request.getfixturevalue(name)
    exported = json.loads(result.export("json"))
    model, system = exported["model"], result.model.state_space
    names = Vocabulary(inputs=("u1", "u2"), states=("x1", "x2"))

    def value(expr):
        return evaluate(expr, lambda v: 0.3 + v.index + 0.1 * v.shift + 0.01 * v.role)

    read = [value(parse(text, names)) for text in model["rates"] + model["measurements"]]
    assert read == pytest.approx([value(expr) for expr in system.drift + system.outputs], rel=1e-13)
    assert (model["outputs"], model["delays"]) == (
        list(result.data.output_names),
        result.model.delays.tolist(),
    )
    assert exported["equations"] == result.summary()["equations"]


def test_json_of_narmax_and_of_a_sweep(narmax, sweep):
    model = json.loads(narmax.export("json"))["model"]
    assert repr(narmax.equations[0].terms[0].estimate) in model["predictions"][0]
    assert np.array_equal(model["covariance"], narmax.model.covariance)
    assert len(json.loads(sweep.export("json"))["runs"]) == sweep.fitness.size
    with pytest.raises(ctsid.InputError, match="no single model"):
        sweep.export("c")
