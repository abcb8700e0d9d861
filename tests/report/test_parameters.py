"""Every format names its parameters, takes other values for them, and carries the posterior."""

import json
import runpy

import casadi
import numpy as np
import pytest
import sympy
from msgspec.structs import replace

import ctsid
from ctsid.expr.expressions import evaluate
from ctsid.expr.parsing import parse
from ctsid.expr.vocabulary import Vocabulary
from ctsid.report.export.parameters import identifiers
from tests.report.test_code import altered, listed, run, some_rows

CHANGES = {
    "tanks": {"k1": 0.35, "brim": 3.0, "initial(lower)": 1.0, "offset(level (cm))": 1.0},
    "servo": {"omega": 3.0, "delay(u)": 0.3},
    "narmax": {"u[k-1]": 0.01},
}

C_MAIN = """
#include <stdio.h>
#include "plant.c"
static const double t[] = {{{t}}}, u[] = {{{u}}};
int main(void) {{
    double p[PARAMETERS], y[{rows}];
    for (int i = 0; i < PARAMETERS; i++) p[i] = plant_parameters[i];
    {changes}
    if (plant_simulate_with(p, {rows}, {arguments}, y)) return 1;
    for (int i = 0; i < {rows}; i++) printf("%.17g\\n", y[i]);
    printf("%.17g", plant_draws[DRAWS - 1][1]);
}}
"""

pytestmark = pytest.mark.filterwarnings("ignore:The warm-up is shorter")


def changed(result, values):
    """The result as if the fit had found these values."""
    if not hasattr(result, "document"):
        terms = result.equations[0].terms
        coefficients = np.array([values.get(row.name, row.estimate) for row in terms])
        return replace(result, model=replace(result.model, coefficients=coefficients))
    rows = [replace(p, estimate=values.get(p.name, p.estimate)) for p in result.document.parameters]
    return replace(result, document=replace(result.document, parameters=tuple(rows)))


def module(result, to, folder, **options):
    result.export(to, folder / "plant.py", **options)
    return runpy.run_path(str(folder / "plant.py"))


def in_python(result, record, values, folder, program):
    plant = module(result, "python", folder)
    arguments = (record.time, record.inputs) if hasattr(result, "document") else (record.inputs,)
    return np.append(plant["simulate"](*arguments, p=values), list(plant["draws"][-1].values())[1])


def in_octave(result, record, values, folder, program):
    result.export("octave", folder / "plant.m")
    fields = ", ".join(f"'{word}', {v}" for word, v in zip(identifiers(values), values.values(), strict=True))
    time = f"[{listed(record.time)}], " * hasattr(result, "document")
    script = f"y = plant({time}[{listed(record.inputs)}], [], struct({fields})); model = plant();"
    (folder / "main.m").write_text(
        script + "last = struct2cell(model.draws(end)); fprintf('%.17g\\n', y, last{2})"
    )
    return run([program("octave"), "--no-gui", "--norc", "--no-history", "--quiet", "main.m"], folder)


def in_c(result, record, values, folder, program):
    result.export("c", folder / "plant.c")
    changes = "".join(
        f"p[P_{word}] = {v};" for word, v in zip(identifiers(values), values.values(), strict=True)
    )
    arguments = "t, u, NULL" if hasattr(result, "document") else "u, 0"
    signals = {"t": listed(record.time), "u": listed(record.inputs), "rows": len(record)}
    (folder / "main.c").write_text(C_MAIN.format(changes=changes, arguments=arguments, **signals))
    run([program("gcc"), "main.c", "-o", "main", "-lm"], folder)
    return run([folder / "main"], folder)


@pytest.mark.parametrize("language", [in_python, in_octave, in_c])
@pytest.mark.parametrize("name", CHANGES)
def test_code_takes_other_values_by_name(language, name, request, tmp_path, program):
    result = request.getfixturevalue(name)
    data = some_rows(result.data, slice(40))
    expected, usual = (each.simulate(data, 0)[:, 0] for each in (changed(result, CHANGES[name]), result))
    *outputs, drawn = language(result, data.records[0], CHANGES[name], tmp_path, program)
    assert np.abs(outputs - expected).max() < 0.005 * np.abs(usual - expected).max()
    assert drawn == list(json.loads(result.export("json"))["model"]["draws"].values())[1][-1]


def test_a_misspelt_parameter_is_refused(tanks, tmp_path):
    with pytest.raises(ValueError, match="k2"):
        module(tanks, "python", tmp_path)["rates"]([1, 1], [1], {"k2": 1})


@pytest.mark.parametrize("name", ["ode", "narmax", "awkward_narmax"])
def test_the_draws_have_the_printed_intervals(name, request, tmp_path):
    result = request.getfixturevalue(name)
    draws, several = module(result, "casadi", tmp_path, draws=1000)["draws"], len(result.equations) > 1
    for output, equation in zip(result.data.output_names, result.equations, strict=True):
        for row in equation.terms:
            ends = np.quantile([draw[f"{output}: " * several + row.name] for draw in draws], [0.05, 0.95])
            assert ends == pytest.approx([row.q05, row.q95], abs=0.15 * (row.q95 - row.q05))


def test_a_point_estimate_has_no_draws(tanks, tmp_path):
    single = replace(tanks, document=replace(tanks.document, draws=tanks.document.draws[:1]))
    assert module(single, "python", tmp_path)["draws"] == []
    assert "DRAWS" not in tanks.export("c", draws=0)


@pytest.mark.parametrize(
    ("to", "options", "cause"),
    [
        ("c", {"draws": -1}, "whole number"),
        ("c", {"draws": 2.5}, "whole number"),
        ("latex", {"draws": 5}, "no draws"),
        ("c", {"fmi_type": "co-simulation"}, "Only an FMU"),
    ],
)
def test_options_that_do_not_apply_are_refused(tanks, to, options, cause):
    with pytest.raises(ctsid.InputError, match=cause):
        tanks.export(to, **options)


def test_identifiers_are_plain_and_distinct():
    names = ["y'^2*u", "τ", "Ω_é", "1", "2*x", "a b", "a*b", "end", "温度"]
    expected = ["dy_2_u", "tau", "Omega_e", "constant", "p2_x", "a_b", "a_b_2", "end_2", "p"]
    assert identifiers(names, ["end"]) == expected


def test_sympy_keeps_symbols(tanks, servo, tmp_path):
    k1, brim, offset = (sympy.Symbol(name) for name in ("k1", "brim", "offset(level (cm))"))
    filling, _, sensor, _, full = tanks.to_sympy(named=True)
    assert filling.rhs.has(k1) and sensor.lhs.has(offset) and full.gts == brim
    plant = module(servo, "sympy", tmp_path)
    assert plant["named_equations"][1].has(sympy.Function("u")(sympy.Symbol("t") - sympy.Symbol("delay(u)")))
    assert plant["parameters"][sympy.Symbol("omega")] == servo.parameters[0].estimate


@pytest.mark.parametrize("name", ["tanks", "ode", "awkward_ode"])
def test_json_names_give_the_same_equations(name, request):
    model = json.loads(request.getfixturevalue(name).export("json"))["model"]
    values = list(model["parameters"].values())
    names = Vocabulary(inputs=("u1", "u2"), states=("x1", "x2"), parameters=tuple(model["parameters"]))

    def value(text):
        return evaluate(parse(text, names), lambda v: 0.3 + v.index + v.role if v.role else values[v.index])

    for key in ("rates", "measurements"):
        assert list(map(value, model["named"][key])) == pytest.approx(list(map(value, model[key])), rel=1e-12)
    assert list(map(value, model["named"]["initial_state"])) == model["initial_state"]


@pytest.mark.parametrize("method", ["explicit", "stiff"])
def test_casadi_steps_stop_at_a_limit(tanks, method, tmp_path):
    result = altered(tanks, solver=replace(tanks.model.fit.solver, methods=(method,)))
    plant, data = module(result, "casadi", tmp_path), some_rows(tanks.data)
    p, u = list((plant["parameters"] | CHANGES["tanks"]).values()), data.records[0].inputs.T
    states = plant["discretised"](1.0).mapaccum(u.size)(plant["initial_state"](p), u, p)
    expected = changed(tanks, CHANGES["tanks"]).simulate(data, 0)[1:, 0]
    assert states.full()[0].max() == 3.0
    assert plant["outputs"](states, u, p).full()[0, :-1] == pytest.approx(
        expected, abs=0.002 * expected.std()
    )


def test_casadi_has_every_function_the_derivatives_and_a_smooth_sign(servo, tmp_path):
    plant, x, u = module(servo, "casadi", tmp_path), [0.3, -0.01], [0.5, -0.7, 0.2]
    p, space = list(plant["parameters"].values()), servo.model.state_space
    assert plant["input_names"] == ["u", "u'", "u''"] and plant["delays"](p) == 0.125
    for function, sides in (("rates", space.drift), ("outputs", space.outputs)):
        expected = [
            evaluate(e, lambda v: x[v.index] if v.role.name == "STATE" else u[v.shift]) for e in sides
        ]
        assert plant[function](x, u, p).elements() == pytest.approx(expected, rel=1e-12)
    softened = plant["rates_with"](lambda v: casadi.tanh(v / 0.01))(x, u, p) - plant["rates"](x, u, p)
    assert softened.elements() == pytest.approx([0, -0.05 * (1 - np.tanh(1))])


@pytest.mark.parametrize("name", ["narmax", "awkward_narmax"])
def test_casadi_steps_a_narmax_model(name, request, tmp_path):
    result = request.getfixturevalue(name)
    plant, data = module(result, "casadi", tmp_path), some_rows(result.data)
    p, u = list(plant["parameters"].values()), data.records[0].inputs.T
    first = plant["at_rest"](plant["levels"], u[:, 0])
    states = casadi.horzcat(first, plant["step"].mapaccum(u.shape[1])(first, u, p)[:, :-1])
    assert pytest.approx(result.simulate(data, 0), rel=1e-9) == plant["outputs"](states, u, p).full().T
