"""A model as LaTeX and as JSON."""

from typing import Any

import msgspec

from ctsid.expr.equations import Estimate
from ctsid.expr.expressions import Expr, Number, Role, Variable
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.report.formulas import data_of, formulas, limits, vocabulary_of
from ctsid.report.typesetting import latex, right_side, rounded
from ctsid.results.base import ModelResult, Result
from ctsid.results.ode import OdeResult

_LINE_WIDTH = 75
"""Characters of LaTeX source that about fill a printed line."""


def latex_text(result: ModelResult) -> str:
    """An `align*` block, for amsmath. It lists the parameters, offsets and dead times too."""
    vocabulary = vocabulary_of(result)
    notation = latex(vocabulary)
    lines = [f"{notation.text(f.lhs)} &= {_broken(right_side(f, notation))}" for f in formulas(result)]
    lines += [r" &\le ".join(map(notation.text, pair)) for pair in limits(result)]
    if isinstance(result, OdeResult):
        channels = Vocabulary(outputs=vocabulary.outputs, inputs=vocabulary.inputs)

        def pair(row: Estimate, among: Vocabulary) -> tuple[str, str]:
            return notation.text(among.by_name()[row.name]), notation.text(Number(rounded(row, row.estimate)))

        lines += ["{} &= {}".format(*pair(row, vocabulary)) for row in result.parameters]
        for pattern, rows in (
            (r"\text{{offset of }}", result.offsets),
            (r"\text{{dead time of }}", result.delays),
        ):
            lines += [(pattern + "{} &= {}").format(*pair(row, channels)) for row in rows]
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"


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
        content["model"] = channels | (_ode(result) if isinstance(result, OdeResult) else _narmax(result))
    encoded = msgspec.json.encode(content, enc_hook=lambda array: array.tolist())
    return msgspec.json.format(encoded).decode() + "\n"


def _ode(result: OdeResult) -> dict[str, Any]:
    model = result.model
    system, first = model.state_space, model.template.first_initial
    # A black box's states are named y and y', which would read as a channel and its derivative.
    states = tuple(f"x{index + 1}" for index in range(len(system.rates)))
    inputs = tuple(f"u{index + 1}" for index in range(len(model.delays)))

    def text(expr: Expr | None) -> str | None:
        return None if expr is None else to_text(expr, Vocabulary(inputs=inputs, states=states))

    return {
        "states": model.template.state_names,
        "rates": list(map(text, system.rates)),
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
        "initial_state": model.theta[first : first + len(states)],
    }


def _narmax(result: ModelResult) -> dict[str, Any]:
    model = result.model
    sides = [to_text(formula.rhs(), model.vocabulary) for formula in formulas(result)]
    return {"predictions": sides, "lag": model.lag, "covariance": model.covariance}
