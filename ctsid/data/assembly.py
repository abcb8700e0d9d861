"""One experiment's columns, from whatever source, as a checked `Record`."""

from collections.abc import Sequence

import numpy as np

from ctsid.data.cells import Cells, Column
from ctsid.data.missing import Codes
from ctsid.data.records import Record
from ctsid.data.request import Request
from ctsid.data.timestamps import elapsed_seconds, holds_time_stamps, refuse_serial_dates
from ctsid.errors import InputError

_REMEDIES = {
    "repeats": "If the stamps are rounded too coarsely, give the sample time with --dt.",
    "runs backwards": "Sort the rows, or give separate experiments as separate files.",
}


def build_record(columns: dict[str, Column], request: Request) -> Record:
    numbers = _row_numbers(columns, request.rows)
    chosen = {name: column[request.rows] for name, column in columns.items()}
    inputs, outputs = (
        _matrix(chosen, names, numbers, request.codes) for names in (request.inputs, request.outputs)
    )
    if request.time not in chosen:
        return Record(np.arange(len(numbers)) * (request.dt or 1.0), inputs, outputs)
    name, column = request.time, chosen[request.time]
    time = elapsed_seconds(column, name) if holds_time_stamps(column) else _values(name, column, numbers)
    # A row with neither a time nor a value is a gap in the table, not a sample.
    kept = ~np.isnan(time) | ~np.isnan(inputs).all(axis=1) | ~np.isnan(outputs).all(axis=1)
    _require_increasing(name, time[kept], np.flatnonzero(kept) + numbers.start, columns[name])
    refuse_serial_dates(time[kept], name)
    return Record(time, inputs, outputs) if kept.all() else Record(time[kept], inputs[kept], outputs[kept])


def _row_numbers(columns: dict[str, Column], rows: slice) -> range:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The channels differ in length: {listed}.")
    if not (count := max(lengths.values(), default=0)):
        raise InputError("There are no rows of data in these channels.")
    if rows.start >= count or (rows.stop or 0) > count:
        raise InputError(
            f"The row range {rows.start}:{rows.stop or ''} reaches past the {count} rows of data."
        )
    return range(count)[rows]


def _matrix(columns: dict[str, Column], names: Sequence[str], numbers: range, codes: Codes) -> np.ndarray:
    matrix = np.empty((len(numbers), len(names)))
    for index, name in enumerate(names):
        matrix[:, index] = codes.blanked(_values(name, columns[name], numbers)) if name in columns else np.nan
    return matrix


def _values(name: str, column: Column, numbers: range) -> np.ndarray:
    if isinstance(column, np.ndarray) and holds_time_stamps(column):
        raise InputError(f"The channel {name!r} holds time stamps. Name it with --time.")
    values = column.numbers(name) if isinstance(column, Cells) else column.astype(float)
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        where = column.describe(row) if isinstance(column, Cells) else f"row {numbers[row]}"
        raise InputError(f"The channel {name!r} is infinite: {where}. Write NaN if the value is missing.")
    return values


def _require_increasing(name: str, time: np.ndarray, rows: np.ndarray, column: Column) -> None:
    def where(index: int) -> str:
        row = int(rows[index])
        return column.describe(row) if isinstance(column, Cells) else f"{column[row]} in row {row}"

    if not len(time):
        raise InputError("There are no rows of data in these channels.")
    if (missing := np.isnan(time)).any():
        raise InputError(f"The time channel {name!r} is missing a value: {where(int(missing.argmax()))}.")
    if (faults := np.flatnonzero(np.diff(time) <= 0)).size:
        at = int(faults[0])
        fault = "repeats" if time[at] == time[at + 1] else "runs backwards"
        raise InputError(
            f"The time channel {name!r} {fault}: {where(at + 1)} follows {where(at)}. {_REMEDIES[fault]}"
        )
