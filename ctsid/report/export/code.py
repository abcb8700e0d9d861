"""Standalone Python, MATLAB and C. A table spells the expressions, and a template holds the rest.

Users' names appear in comments only.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Solver
from ctsid.engine.solvers import GAMMA, RODAS
from ctsid.engine.stepping import SHORTEST_STEP
from ctsid.errors import InputError
from ctsid.expr.expressions import Role, Variable, evaluate
from ctsid.expr.notation import Notation
from ctsid.report.formulas import data_of, formulas, switches
from ctsid.report.text import templates
from ctsid.results.base import ModelResult
from ctsid.results.ode import OdeResult

DEFAULT_NAME = "ctsid_model"
_TOLERANCE = 1e-6
"""The RK4 error allowed on the training inputs, as a share of each output's deviation."""
_STIFF_TOLERANCE = 1e-7
_MOST_STEPS = 64
"""For each sample, where a switch keeps the error from falling fast."""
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
        space = result.model.state_space
        kind, parts, sides = "ode", _ode_parts(result), (*space.drift, *space.outputs)
    else:
        kind, parts, sides = "narmax", {}, tuple(formula.rhs() for formula in formulas(result))
    text = (
        templates()
        .get_template(f"{kind}.{language.suffix}.jinja")
        .render(
            name=name,
            model=result.model,
            header=_header(result),
            inputs=_signals(result),
            channels=len(data.input_names),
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


def _signals(result: ModelResult) -> int:
    """The channels, and the inputs that a model file derives from them."""
    return len(result.model.vocabulary.names(Role.INPUT))


def _variable_text(variable: Variable, result: ModelResult, language: _Language) -> str:
    letter, index = _LETTERS[variable.role], variable.index + language.first_index
    if isinstance(result, OdeResult):
        return language.element.format(letter=letter, index=index + variable.shift * _signals(result))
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
        if derived := result.model.vocabulary.derived:
            groups["After those, the rates and outputs find in u"] = derived
        groups["States x"] = result.model.family.state_names
    lines += ["", *(f"{title}: {', '.join(map(repr, names)) or 'none'}." for title, names in groups.items())]
    return lines + [f"Sample time in training: {data.dt!r}."] * bool(data.dt)


def _ode_parts(result: OdeResult) -> dict[str, Any]:
    model = result.model
    space = model.state_space
    low, high = np.full(len(space.drift), -np.inf), np.full(len(space.drift), np.inf)
    for limit in space.limits:
        for ends, end in ((low, limit.low), (high, limit.high)):
            if end is not None:
                ends[limit.state] = evaluate(end, lambda _: np.nan)
    step, wiring, channels = _explicit_step(result), model.family.wiring, len(model.family.holds)
    holds, sources = wiring.holds(model.family.holds), wiring.sources(channels)
    shortest = 1 / _MOST_STEPS if space.switches else SHORTEST_STEP
    rosenbrock = {"stages": RODAS, "gamma": GAMMA, "tolerance": _STIFF_TOLERANCE, "shortest": shortest}
    return {
        "space": space,
        "start": model.initial_state,
        "holds": list(holds),
        "channel_holds": model.family.holds,
        # The time is the column after the channels.
        "sources": [channels if each is None else each for each in sources] if wiring.derived else None,
        "clock": sources.index(None) if None in sources else None,
        "origin": wiring.start,
        "scales": [float(f"{scale:.2g}") for scale in model.family.state_scales],
        "limits": (low, high) if space.limits else None,
        "derivatives": max((variable.shift for variable in space.used(Role.INPUT)), default=0),
        "step": step,
        "stiff": None if step else rosenbrock,
    }


def _explicit_step(result: OdeResult) -> float | None:
    """A Runge-Kutta step that halving no longer improves on the training inputs. None for a stiff model."""
    model = result.model
    if "explicit" not in model.fit.solver.methods:
        return None
    head = data_of(result).records[0].rows(0, _ROWS_TO_CHOOSE_STEP)
    samples = Samples.of([head], model.family.holds, model.family.wiring)
    # The exported code steps onto each delayed sample, so a dead time adds no error to it.
    space, spreads = structs.replace(model.state_space, delays=()), np.array(model.family.spreads)

    def outputs(steps: int) -> np.ndarray:
        unjudged, solver = np.full(len(space.drift), np.inf), Solver(least_steps=steps, methods=("explicit",))
        values = Simulator(space, samples, spreads, unjudged, solver).along(model.fit.theta, Keep.OUTPUTS)
        return (np.log(values) if model.family.space.logarithmic else values) / spreads

    with np.errstate(all="ignore"):
        # The kernel finds where a state sticks. The exported code chatters there instead.
        steps = _MOST_STEPS if space.sticking else 1
        coarse = outputs(steps)
        while steps < _MOST_STEPS and not np.abs((fine := outputs(2 * steps)) - coarse).max() < _TOLERANCE:
            steps, coarse = 2 * steps, fine
    if not np.isfinite(coarse).all():
        return None
    # Where time is uneven, the short intervals are those in which the most happens.
    intervals = samples.intervals[samples.intervals > 0]
    return float(f"{(np.quantile(intervals, 0.25) if len(intervals) else samples.interval) / steps:.10g}")
