"""Standalone Python, MATLAB and C. A table spells the expressions, and a template holds the rest.

Users' names appear in comments only.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from ctsid.errors import InputError
from ctsid.expr.expressions import Role, Variable, evaluate
from ctsid.expr.notation import Notation
from ctsid.ode.steps import with_accurate_steps
from ctsid.report.formulas import data_of, formulas, switches
from ctsid.report.responses import problem_on
from ctsid.report.text import templates
from ctsid.results.base import ModelResult
from ctsid.results.ode import OdeResult

DEFAULT_NAME = "ctsid_model"
_TOLERANCE = 1e-6
"""The RK4 error allowed on the training inputs, as a share of each output's deviation."""
_ROWS_TO_CHOOSE_STEP = 20_000
_LETTERS = {Role.STATE: "x", Role.OUTPUT: "y", Role.INPUT: "u", Role.NOISE: "e"}
_MATLAB_WORDS = (
    "arguments break case catch classdef continue do else elseif end end_try_catch end_unwind_protect "
    "endarguments endclassdef endenumeration endevents endfor endfunction endif endmethods endparfor "
    "endproperties endspmd endswitch endwhile for function global if otherwise parfor persistent return "
    "spmd switch try until unwind_protect unwind_protect_cleanup while Inf NaN nargin"
)
"""The keywords of MATLAB and Octave, and the functions that the templates call without brackets."""


class _Language(NamedTuple):
    suffix: str
    first_index: int
    element: str
    lagged: str
    infinity: str
    spelling: dict[str, Any]
    """What differs from `Notation`'s defaults."""


_LANGUAGES = {
    "python": _Language(
        "py",
        0,
        "{letter}[{index}]",
        "{letter}[{row}, {index}]",
        "np.inf",
        {
            "power": "{}**{}",
            "call": "np.{}({})",
            "special_calls": {"min": "np.minimum({})", "max": "np.maximum({})"},
        },
    ),
    "matlab": _Language("m", 1, "{letter}({index})", "{letter}({row}, {index})", "Inf", {}),
    "c": _Language(
        "c",
        0,
        "{letter}[{index}]",
        "{letter}[({row}) * {width} + {index}]",
        "INFINITY",
        {"power": "pow({}, {})", "special_calls": {"abs": "fabs({})", "min": "fmin({})", "max": "fmax({})"}},
    ),
}


def source(result: ModelResult, to: str, name: str | None) -> str:
    name = DEFAULT_NAME if name is None else name
    if not is_identifier(name):
        raise InputError(f"{name!r} cannot name a function: use a letter, then letters, digits or _.")
    language, data = _LANGUAGES[to], data_of(result)
    notation = Notation(variable=lambda v: _variable_text(v, result, language), **language.spelling)

    def numbers(values: Any) -> str:
        return ", ".join(repr(float(value)).replace("inf", language.infinity) for value in values)

    if isinstance(result, OdeResult):
        kind, parts, sides = "ode", _ode_parts(result), result.model.state_space.expressions
    else:
        kind, parts, sides = "narmax", {}, tuple(formula.rhs() for formula in formulas(result))
    text = (
        templates()
        .get_template(f"{kind}.{language.suffix}.jinja")
        .render(
            name=name,
            model=result.model,
            header=_header(result),
            inputs=len(data.input_names),
            outputs=len(data.output_names),
            sides=sides,
            switches=switches(sides),
            terms=notation.signed_terms,
            numbers=numbers,
            **parts,
        )
    )
    if to == "matlab" and _taken_in_matlab(name, text):
        raise InputError(f"{name!r} cannot name a MATLAB function: the language or the file itself uses it.")
    return text


def _taken_in_matlab(name: str, text: str) -> bool:
    """Whether it is a keyword, or a function that the code defines or calls. A variable does no harm."""
    body = re.sub("%.*", "", text.partition("\n")[2])
    called = re.search(rf"\b{name}\(", body) and not re.search(rf"\b{name} = ", body)
    return bool(called) or name in _MATLAB_WORDS.split()


def is_identifier(name: str) -> bool:
    """In both C and MATLAB."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name))


def _variable_text(variable: Variable, result: ModelResult, language: _Language) -> str:
    data, letter, index = data_of(result), _LETTERS[variable.role], variable.index + language.first_index
    if isinstance(result, OdeResult):
        return language.element.format(letter=letter, index=index + variable.shift * len(data.input_names))
    row = f"k - {variable.shift}" if variable.shift else "k"
    width = "INPUTS" if variable.role is Role.INPUT else "OUTPUTS"
    return language.lagged.format(letter=letter, row=row, index=index, width=width)


def _header(result: ModelResult) -> list[str]:
    """No line ends in a name, so none can end in the backslash that would continue a C comment."""
    data = data_of(result)
    lines = [f"{equation};" for equation in result.equations]
    groups = {"Inputs u": data.input_names, "Outputs y": data.output_names}
    if isinstance(result, OdeResult):
        lines += [f"{line};" for line in result.conventions()]
        groups["States x"] = result.model.template.state_names
    lines += ["", *(f"{title}: {', '.join(map(repr, names)) or 'none'}." for title, names in groups.items())]
    return lines + [f"Sample time in training: {data.dt!r}."] * bool(data.dt)


def _ode_parts(result: OdeResult) -> dict[str, Any]:
    model = result.model
    system, first = model.state_space, model.template.first_initial
    low, high = np.full(len(system.rates), -np.inf), np.full(len(system.rates), np.inf)
    for limit in system.limits:
        for ends, end in ((low, limit.low), (high, limit.high)):
            if end is not None:
                ends[limit.state] = evaluate(end, lambda _: np.nan)
    return {
        "system": system,
        "start": model.theta[first : first + len(system.rates)],
        "scales": [float(f"{p.prior.unit:.2g}") for p in model.template.parameters[first : first + len(low)]],
        "limits": (low, high) if system.limits else None,
        "derivatives": max((variable.shift for variable in system.used(Role.INPUT)), default=0),
        "step": _accurate_step(result),
    }


def _accurate_step(result: OdeResult) -> float:
    model = result.model
    problem = problem_on(model, (data_of(result).records[0].rows(0, _ROWS_TO_CHOOSE_STEP),))
    # Across a switch, the error falls only in proportion to the step, and not at every halving.
    patience = {"least_gain": 0.5} if switches(model.state_space.expressions) else {}
    accurate = with_accurate_steps(problem, model.theta, _TOLERANCE * model.spreads, **patience)
    return float(f"{accurate.longest_step:.10g}")
