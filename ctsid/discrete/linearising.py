"""The regression of a trial's errors on the derivatives of its predictions by some terms' coefficients.

The terms need not be in the model: then the derivative is taken at a coefficient of zero.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctsid.discrete.factoring import Factored, side_by_side, triangle
from ctsid.discrete.model import Term, is_noise
from ctsid.discrete.program import ADD, CONSTANT, LOAD, MULTIPLY, execute, function_and_slopes
from ctsid.discrete.recursion import Recursion
from ctsid.discrete.trial import Trial
from ctsid.expr.expressions import Role, variables
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Value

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
    arrays = map(np.ascontiguousarray, (trial.signals, trial.residuals, table.active, table.scored))
    cursor = np.zeros(2, dtype=np.int64)
    differentiate = _differentiate.bound(recursion, feedback, columns, *arrays, cursor)
    for left in range(table.rows, 0, -length):
        differentiate(chunk[:left])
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


@traced
def _differentiate(
    loops: Loops,
    model: Any,
    feedback: Any,
    columns: Any,
    signals: Table,
    residuals: Table,
    active: Table,
    scored: Table,
    cursor: Table,
    out: Table,
) -> None:
    """Go on until `out` is full of scored rows. `cursor` holds the next row, and its place in the ring."""
    history, count, filled = columns.history, columns.registers.length, loops.count_cell(0)
    with loops.repeat_while(lambda: filled.value < out.length):
        row, now = cursor[0], cursor[1]
        predicted = active[row]
        with loops.when(predicted):
            execute(loops, model.code, signals, row, model.values)
        for output in loops.range(model.outputs):
            for term in loops.range(count):
                own = predicted & columns.owners[term].equals(output)
                history[now, output, term] = loops.where(own, model.values[columns.registers[term]], 0.0)
            with loops.when(predicted & (feedback.loads.length > 0)):
                _feed_back(loops, model, feedback, history, now, output)
        with loops.when(scored[row]):
            for place in loops.range(columns.outputs.length):
                output = columns.outputs[place]
                source, target, weight = (
                    history[now, output],
                    out[filled.value, place],
                    columns.weights[output],
                )
                for term in loops.range(count):
                    target[term] = _tamed(loops, source[term] * weight)
                target[count] = _tamed(loops, residuals[row, output] * weight)
            filled.value += 1
        cursor[0], cursor[1] = row + 1, loops.where(now + 1 < history.length, now + 1, 0)


def _feed_back(loops: Loops, model: Any, feedback: Any, history: Table, now: Value, output: Value) -> None:
    """Add to the output's derivatives what reaches them through earlier rows."""
    code, slopes = model.code, feedback.slopes
    for index in loops.range(slopes.length):
        slopes[index] = 0.0
    for term in loops.range(model.coefficients.length):
        with loops.when(model.owners[term].equals(output)):
            slopes[model.registers[term]] += model.coefficients[term]
    _back_propagate(loops, code, model.values, slopes)
    for place in loops.range(feedback.loads.length):
        load = feedback.loads[place]
        gain, then = feedback.sign * slopes[load], now - code[load, 2]
        with loops.when(~gain.equals(0)):
            then = loops.where(then < 0, then + history.length, then)
            target, earlier = history[now, output], history[then, code[load, 1] - feedback.first_channel]
            for term in loops.range(target.length):
                target[term] += gain * earlier[term]


def _tamed(loops: Loops, value: Value) -> Value:
    return loops.where(abs(value) < _LARGEST_VALUE, value, 0.0)


def _back_propagate(loops: Loops, code: Table, values: Table, slopes: Table) -> None:
    for index in loops.backwards(slopes.length):
        operation, first, second, slope = code[index, 0], code[index, 1], code[index, 2], slopes[index]
        for case in loops.cases(operation, MULTIPLY, LOAD, ADD, CONSTANT):
            if case == MULTIPLY:
                slopes[first] += slope * values[second]
                slopes[second] += slope * values[first]
            elif case == ADD:
                slopes[first] += slope
                slopes[second] += slope
            elif case is None:
                for _, by_first, by_second in function_and_slopes(
                    loops, operation, values[first], values[second]
                ):
                    slopes[first] += slope * by_first
                    slopes[second] += slope * by_second
