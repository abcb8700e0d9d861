"""The compiled recursion y[k] = Σ θ·term + e[k].

`signals` is (rows, channels): the outputs, the inputs, then one noise column per output. One step ahead
the outputs are measured and the recursion fills in the noise. In free run the noise is given, usually as
zero, and the recursion fills in the outputs. Rows that are not `active` only serve as history.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ctsid.discrete.program import execute
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Value

_LONGEST_BURST = 3
_WIDEST_GATE = 5.0


class Recursion(NamedTuple):
    """A model as the kernels take it. `registers`, `owners` and `coefficients` have one entry per term."""

    code: np.ndarray
    values: np.ndarray
    """The registers, which the kernels overwrite. Those of constants are filled in from the start."""
    registers: np.ndarray
    owners: np.ndarray
    """The output whose equation holds the term."""
    coefficients: np.ndarray
    outputs: int


def _predictions(loops: Loops, model: Any, signals: Table, row: Value) -> Iterator[tuple[Value, Value]]:
    """For `for`: each output's number, and its equation's right-hand side at this row."""
    execute(loops, model.code, signals, row, model.values)
    for output in loops.range(model.outputs):
        total = loops.scalar_cell(0.0)
        for term in loops.range(model.coefficients.length):
            with loops.when(model.owners[term].equals(output)):
                total.value += model.coefficients[term] * model.values[model.registers[term]]
        yield output, total.value


@traced
def advance(loops: Loops, model: Any, signals: Table, active: Table, free_run: Value) -> None:
    """Complete `signals` in place."""
    noise = signals.shape[1] - model.outputs
    for row in loops.range(active.length):
        with loops.when(active[row]):
            for output, predicted in _predictions(loops, model, signals, row):
                with loops.when(free_run):
                    signals[row, output] = predicted + signals[row, noise + output]
                with loops.when(~free_run):
                    signals[row, noise + output] = signals[row, output] - predicted


def look_ahead(
    model: Recursion, signals: np.ndarray, starts: np.ndarray, lag: int, horizon: int
) -> np.ndarray:
    """For each start, the outputs `horizon` − 1 rows later, in free run from the rows before the start."""
    window, ahead = np.empty((lag + horizon, signals.shape[1])), np.empty((len(starts), model.outputs))
    _look_ahead(model, signals, starts, lag, window, ahead)
    return ahead


@traced
def _look_ahead(
    loops: Loops, model: Any, signals: Table, starts: Table, lag: Value, window: Table, ahead: Table
) -> None:
    noise = signals.shape[1] - model.outputs
    for index in loops.range(starts.length):
        for row in loops.range(window.length):
            for column in loops.range(signals.shape[1]):
                unknown = (row >= lag) & (column >= noise)
                window[row, column] = loops.where(unknown, 0.0, signals[starts[index] - lag + row, column])
            with loops.when(row >= lag):
                for output, predicted in _predictions(loops, model, window, row):
                    window[row, output] = ahead[index, output] = predicted


@traced
def screen(
    loops: Loops, model: Any, measured: Table, active: Table, huge: Table, signals: Table, flagged: Table
) -> None:
    """Flag the rows whose one-step error passes `huge`, and put their predictions in `signals`, a copy.

    If the errors stay large for longer than a burst, the measurements were right, and are taken back.
    """
    noise = signals.shape[1] - model.outputs
    cursor, burst, trusted_until = (loops.count_cell(0) for _ in range(3))
    gate = loops.scalar_cell(1.0)
    with loops.repeat_while(lambda: cursor.value < active.length):
        row, size = cursor.value, loops.scalar_cell(0.0)
        with loops.when(active[row]):
            for output, predicted in _predictions(loops, model, signals, row):
                error = measured[row, output] - predicted
                signals[row, output], signals[row, noise + output] = measured[row, output], error
                size.value = loops.at_least(size.value, abs(error) / huge[output])
        flagged[row] = flag = (size.value > gate.value) & (row >= trusted_until.value)
        cursor.value, burst.value = row + 1, loops.where(flag, burst.value + 1, 0)
        with loops.when(burst.value > _LONGEST_BURST):
            cursor.value, burst.value, trusted_until.value = row - _LONGEST_BURST, 0, row + 1
        # A prediction from a replaced value is less sure, so the next rows need only come halfway back.
        wider = loops.at_least(gate.value, loops.at_most(size.value / 2, _WIDEST_GATE))
        gate.value = loops.where(burst.value > 0, wider, 1.0)
        for output in loops.range(loops.where(burst.value > 0, model.outputs, 0)):
            signals[row, output] -= signals[row, noise + output]
            signals[row, noise + output] = 0.0
