"""Oscilloscopes' exports that state a start and an increment once, in place of a column of times."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ctsid.data.cells import Cells, is_number, plain
from ctsid.data.channels import Wanted
from ctsid.data.other_clocks import OF_TIME
from ctsid.data.request import Request
from ctsid.data.rows import Row
from ctsid.data.table import Table
from ctsid.data.units import UNIT_SUFFIX
from ctsid.errors import InputError

_INCREMENT = r"(x|time)?[ _]?increment|sampl(e|ing)[ _](interval|period)|delta[ _]?[xt]|dt"
_START = r"start|x[ _]?(start|origin)|t0|x0"


class Increment(NamedTuple):
    column: int
    name: str
    step: float
    start: float


def stated_increment(header: Row, rows: Sequence[Row], mark: str | None, wanted: Wanted) -> Increment | None:
    """`rows` are the first below the header."""

    def stated(pattern: str) -> tuple[int, float]:
        """The column with such a heading and a single number, and that number. Zeros if there is none."""
        for index, heading in enumerate(header):
            if re.fullmatch(pattern, UNIT_SUFFIX.sub("", plain(heading))):
                cells = _numbers(rows, index)
                if len(cells) == 1 < len(rows) - 1:
                    return index, float(Cells(cells, [1], "value", mark).numbers(heading)[0])
        return 0, 0.0

    index, step = stated(_INCREMENT)
    if not 0 < step < np.inf:
        return None
    name = header[index].strip()
    if wanted.time in wanted.required and not wanted.columns_of(wanted.time, header):
        raise InputError(
            f"There is no time channel {wanted.time!r}. Leave out --time, since the file states its sample "
            f"time: its {name} is {step:g}."
        )
    return Increment(index, name, step, stated(_START)[1])


def with_increment(
    table: Table, increment: Increment, header: Row, rows: Sequence[Row], wanted: Wanted
) -> Table:
    """A time channel that counts the samples, or is the increment itself, becomes the samples' time."""
    table, time = replace(table, increment=(increment.name, increment.step)), wanted.time
    if time is None or time not in table.columns:
        return table
    column, at = table[time], wanted.columns_of(time, header)[0]
    if at == increment.column:
        counts = np.arange(len(column), dtype=float)
    elif _counts(_numbers(rows, at)) and not (
        OF_TIME.search(time) or OF_TIME.fullmatch(table.units.get(time, ""))
    ):
        counts = column.numbers(time) if isinstance(column, Cells) else column
    else:
        return table
    units = {name: unit for name, unit in table.units.items() if name != time}
    return replace(
        table, columns=table.columns | {time: increment.start + increment.step * counts}, units=units
    )


def _numbers(rows: Sequence[Row], index: int) -> list[str]:
    return [row[index].strip() for row in rows if index < len(row) and is_number(row[index])]


def _counts(cells: list[str]) -> bool:
    whole = len(cells) > 1 and all(re.fullmatch(r"-?\d{1,15}", cell) for cell in cells)
    return whole and bool(np.median(np.diff([*map(int, cells)])) == 1)


def with_time_settled(
    table: Table, request: Request, earlier: Sequence[float | None]
) -> tuple[Table, Request]:
    """The request names the table's time channel or, if it has none, gives its sample time.

    `earlier` are the sample times of the experiments before it.
    """
    if table.time_base and request.time is None:
        if request.dt is None or (table.clocks and request.dt_assumed):
            return table, replace(request, time=table.time_base)
        if table.clocks:
            raise InputError(
                "The channels have clocks of their own, so --dt cannot be the sample time of all. "
                "Leave it out, or give --resample to put them on one grid."
            )
        columns = dict(table.columns)
        steps = np.diff(np.asarray(columns.pop(table.time_base), float))
        increment = ("sample time", float(np.median(steps))) if len(steps) else None
        units = {name: unit for name, unit in table.units.items() if name in columns}
        table = replace(table, columns=columns, units=units, increment=increment)
    if table.clocks or request.time in table.columns:
        return table, request
    return table, replace(request, dt=_sample_time(table, request, earlier))


def _sample_time(table: Table, request: Request, earlier: Sequence[float | None]) -> float | None:
    if request.dt and not request.dt_assumed:
        return request.dt
    name, step = table.increment or ("", request.dt)
    if request.dt and step and not np.isclose(step, request.dt, rtol=0.01, atol=0):
        raise InputError(
            f"The file's {name} is {step:g}, but the model's data had the sample time {request.dt:g}. "
            "Give this file's with --dt, in the model's unit of time."
        )
    if not request.dt and earlier and step != earlier[0]:
        found, before = (f"{each:g}" if each else "none" for each in (step, earlier[0]))
        raise InputError(
            f"The files state different sample times: {found} here, and {before} before. "
            f"Give one for all with --dt, or let each keep its own with --time {name or 'Increment'}."
        )
    return request.dt or step
