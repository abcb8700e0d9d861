"""The regression of a trial's errors on the derivatives of its predictions by some terms' coefficients.

The terms need not be in the model: then the derivative is taken at a coefficient of zero.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ctsid.discrete.compiled import bare_kernel, inlined
from ctsid.discrete.factoring import Factored, side_by_side, triangle
from ctsid.discrete.model import Term, is_noise
from ctsid.discrete.program import ADD, CONSTANT, LOAD, MULTIPLY, execute, function_and_slopes
from ctsid.discrete.recursion import Recursion
from ctsid.discrete.trial import Trial
from ctsid.expr.expressions import Role, variables

_CHUNK_VALUES = 1 << 18
_LEAST_CHUNK_ROWS = 2048
_LARGEST_VALUE = 1e140
"""Squares of anything smaller add up without overflow. More means chaos, or a term outside its domain."""


def linearise(
    trial: Trial,
    terms: Sequence[Term],
    *,
    filtered: bool = True,
    precise: bool = False,
    total: bool = False,
    output: int | None = None,
) -> Factored:
    """With `total`, the regression is for the coefficients themselves rather than for their change, so that
    a term can be dropped from it."""
    if output is None and trial.model.outputs > 1 and _uncoupled(trial):
        places = [np.flatnonzero([t.output == own for t in terms]) for own in range(trial.model.outputs)]
        blocks = [
            linearise(
                trial,
                [t for t in terms if t.output == n],
                filtered=filtered,
                precise=precise,
                total=total,
                output=n,
            )
            for n in range(len(places))
        ]
        return side_by_side(blocks, places)
    present = trial.model.with_terms(terms).coefficients * total
    held = np.flatnonzero(present)

    def chunks() -> Iterator[np.ndarray]:
        for chunk in regressors(trial, terms, filtered=filtered, output=output):
            flat = chunk.reshape(-1, len(terms) + 1)
            if total:
                flat[:, -1] += flat[:, held] @ present[held]
            yield flat

    return triangle(chunks, len(terms) + 1, precise=precise)


def _uncoupled(trial: Trial) -> bool:
    """Whether each equation's errors depend on its own coefficients alone, which saves most of the work."""
    return not trial.table.free_run and all(
        variable.role is not Role.NOISE or variable.index == term.output
        for term in filter(is_noise, trial.model.terms)
        for variable in variables(term.expr)
    )


def regressors(
    trial: Trial, terms: Sequence[Term], *, filtered: bool = True, output: int | None = None
) -> Iterator[np.ndarray]:
    """The scored rows in chunks of (rows, outputs, terms + 1): the derivatives, then the error, over RMSE.

    Unless `filtered`, what feeds back through the model is ignored, which leaves the bare terms. If all the
    terms are in the equation of `output`, naming it saves the other outputs' rows, which one step ahead they
    do not affect. Each chunk is overwritten by the next.
    """
    model, table, own = trial.model, trial.table, len(trial.model.terms)
    whole = model.recursion(terms)
    recursion = whole._replace(registers=whole.registers[:own], owners=whole.owners[:own])
    outputs = np.arange(model.outputs) if output is None or table.free_run else np.array([output])
    weights, history = trial.mse**-0.5, np.zeros((table.lag + 1, model.outputs, len(terms)))
    columns = _Columns(whole.registers[own:], whole.owners[own:], outputs, weights, history)
    feedback = _Feedback.of(recursion, trial, filtered)
    length = max(_CHUNK_VALUES // (len(outputs) * (len(terms) + 1)), _LEAST_CHUNK_ROWS)
    chunk = np.empty((min(length, table.rows), len(outputs), len(terms) + 1))
    # Arrays that came from another process are read-only, and those would need a kernel of their own.
    arrays = [
        np.require(a, requirements=["C", "W"])
        for a in (trial.signals, trial.residuals, table.active, table.scored)
    ]
    row = 0
    for left in range(table.rows, 0, -length):
        row = _differentiate(recursion, feedback, columns, *arrays, row, chunk[:left])
        yield chunk[:left]


class _Columns(NamedTuple):
    registers: np.ndarray
    owners: np.ndarray
    outputs: np.ndarray
    """Those whose rows are wanted."""
    weights: np.ndarray
    history: np.ndarray
    """A ring of the latest rows' derivatives, (lag + 1, outputs, terms)."""


class _Feedback(NamedTuple):
    """How a change in one prediction reaches later ones: by the outputs in free run, else by the noise."""

    loads: np.ndarray
    """The instructions that read such a signal."""
    first_channel: int
    sign: float
    slopes: np.ndarray
    """Scratch, with a place for each of the model's own instructions."""

    @classmethod
    def of(cls, model: Recursion, trial: Trial, filtered: bool) -> "_Feedback":
        own = model.code[: model.registers.max() + 1 if filtered and len(model.registers) else 0]
        first = 0 if trial.table.free_run else trial.signals.shape[1] - model.outputs
        loads = np.flatnonzero(
            (own[:, 0] == LOAD) & (first <= own[:, 1]) & (own[:, 1] < first + model.outputs)
        )
        # A larger prediction leaves a smaller residual.
        return cls(loads, first, 1.0 if trial.table.free_run else -1.0, np.empty(len(own)))


@bare_kernel
def _differentiate(
    model: Recursion,
    feedback: _Feedback,
    columns: _Columns,
    signals: np.ndarray,
    residuals: np.ndarray,
    active: np.ndarray,
    scored: np.ndarray,
    row: int,
    out: np.ndarray,
) -> int:
    """Go on from `row` until `out` is full of scored rows, and return the row to go on from."""
    code, values, own_registers, own_owners, coefficients, outputs = model
    loads, first_channel, sign, slopes = feedback
    registers, owners, wanted, weights, history = columns
    count = len(registers)
    filled, now = 0, row % len(history)
    while filled < len(out):
        predicted = active[row]
        if predicted:
            execute(code, signals, row, values)
        for output in range(outputs):
            for term in range(count):
                direct = values[registers[term]]
                history[now, output, term] = direct if predicted & (owners[term] == output) else 0.0
            if not (predicted and len(loads)):
                continue
            for index in range(len(slopes)):
                slopes[index] = 0.0
            for term in range(len(coefficients)):
                if own_owners[term] == output:
                    slopes[own_registers[term]] += coefficients[term]
            _back_propagate(code, values, slopes)
            for load in loads:
                gain = sign * slopes[load]
                if gain != 0:  # a negative index goes round the ring
                    target, earlier = (
                        history[now, output],
                        history[now - code[load, 2], code[load, 1] - first_channel],
                    )
                    for term in range(count):
                        target[term] += gain * earlier[term]
        if scored[row]:
            for place in range(len(wanted)):
                output, weight = wanted[place], weights[wanted[place]]
                source, target = history[now, output], out[filled, place]
                for term in range(count):
                    target[term] = _tamed(source[term] * weight)
                target[count] = _tamed(residuals[row, output] * weight)
            filled += 1
        row, now = row + 1, now + 1 if now + 1 < len(history) else 0
    return row


@inlined
def _tamed(value: float) -> float:
    return value if abs(value) < _LARGEST_VALUE else 0.0


@inlined
def _back_propagate(code: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for index in range(len(slopes) - 1, -1, -1):
        operation, first, second, slope = code[index, 0], code[index, 1], code[index, 2], slopes[index]
        if operation == MULTIPLY:
            slopes[first] += slope * values[second]
            slopes[second] += slope * values[first]
        elif operation == ADD:
            slopes[first] += slope
            slopes[second] += slope
        elif operation != LOAD and operation != CONSTANT:
            _, by_first, by_second = function_and_slopes(operation, values[first], values[second])
            slopes[first] += slope * by_first
            slopes[second] += slope * by_second
