"""A model as LaTeX and as JSON."""

from functools import singledispatch
from typing import Any

import msgspec

from ctsid.analysis.narmax_model import FittedNarmax
from ctsid.analysis.ode_model import OdeModel
from ctsid.expr.equations import Estimate
from ctsid.expr.expressions import Expr, Number, Role, Variable
from ctsid.expr.notation import Notation
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.report.formulas import data_of, formulas
from ctsid.report.typesetting import latex, right_side, rounded
from ctsid.results.base import ModelResult, Result
from ctsid.results.ode import OdeResult

_LINE_WIDTH = 75
"""Characters of LaTeX source that about fill a printed line."""


def latex_text(result: ModelResult) -> str:
    """An `align*` block, for amsmath. It lists the parameters, offsets and dead times too."""
    vocabulary = result.model.vocabulary
    notation = latex(vocabulary)
    lines = [f"{notation.text(f.lhs)} &= {_broken(right_side(f, notation))}" for f in formulas(result)]
    lines += [r" &\le ".join(map(notation.text, pair)) for pair in result.model.inequalities]
    lines += _quantities(result, notation)
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"


@singledispatch
def _quantities(result: ModelResult, notation: Notation) -> list[str]:
    """Lines for what was fitted besides the terms' coefficients."""
    return []


@_quantities.register
def _ode_quantities(result: OdeResult, notation: Notation) -> list[str]:
    vocabulary = result.model.vocabulary
    channels = Vocabulary(outputs=vocabulary.outputs, inputs=vocabulary.inputs)

    def line(row: Estimate, among: Vocabulary) -> str:
        value = Number(rounded(row, row.estimate))
        # Each experiment's own value, such as V(2), is in no equation.
        own = among if row.name in among.by_name() else Vocabulary(parameters=(row.name,))
        return f"{latex(own).text(own.by_name()[row.name])} &= {notation.text(value)}"

    return [
        label + line(row, among)
        for label, rows, among in (
            ("", result.parameters, vocabulary),
            (r"\text{offset of }", result.offsets, channels),
            (r"\text{dead time of }", result.delays, channels),
        )
        for row in rows
    ]


def _broken(terms: list[str]) -> str:
    lines = [terms[0]]
    for term in terms[1:]:
        if len(lines[-1] + term) > _LINE_WIDTH:
            lines.append("")
        lines[-1] += term
    return " \\\\\n  &\\quad".join(lines)


def json_text(result: Result) -> str:
    """What `--json` prints and, for a model, all that it takes to simulate it, with every digit."""
    content = result.summary()
    if isinstance(result, ModelResult):
        data = data_of(result)
        channels = {"inputs": data.input_names, "outputs": data.output_names, "dt": data.dt}
        content["model"] = channels | _description(result.model)
    encoded = msgspec.json.encode(content, enc_hook=lambda array: array.tolist())
    return msgspec.json.format(encoded).decode() + "\n"


@singledispatch
def _description(model: object) -> dict[str, Any]:
    return {}


@_description.register
def _ode(model: OdeModel) -> dict[str, Any]:
    system = model.state_space
    # A black box's states are named y and y', which would read as a channel and its derivative.
    states = tuple(f"x{index + 1}" for index in range(len(system.drift)))
    inputs = tuple(f"u{index + 1}" for index in range(len(model.delays)))

    def text(expr: Expr | None) -> str | None:
        return None if expr is None else to_text(expr, Vocabulary(inputs=inputs, states=states))

    wiring = model.family.wiring
    derived = ["t" if source is None else inputs[source] for source in wiring.derived]
    return {
        **({"derived_inputs": derived} if derived else {}),
        **({} if wiring.start is None else {"start": wiring.start}),
        "states": model.family.state_names,
        "rates": list(map(text, system.drift)),
        "measurements": list(map(text, system.outputs)),
        "limits": [
            {
                "state": text(Variable(Role.STATE, limit.state)),
                "low": text(limit.low),
                "high": text(limit.high),
            }
            for limit in system.limits
        ],
        "delays": model.delays,
        "hold": model.hold,
        "initial_state": model.initial_state,
    }


@_description.register
def _narmax(model: FittedNarmax) -> dict[str, Any]:
    sides = [to_text(side, model.vocabulary) for side in model.predictions]
    return {"predictions": sides, "lag": model.lag, "covariance": model.covariance}
