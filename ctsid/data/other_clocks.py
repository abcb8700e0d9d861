"""A model's sample time stands in for its time channel only where the data has no clock that disagrees."""

import re
from contextlib import suppress

import numpy as np

from ctsid.data.arrays import as_column
from ctsid.data.cells import Cells, Column
from ctsid.data.table import Table
from ctsid.data.timestamps import elapsed_seconds, holds_time_stamps, parse_stamps
from ctsid.errors import InputError
from ctsid.quoting import command_line

OF_TIME = re.compile(r"time|(?<![a-z])(t|m?s|sec\w*|min\w*|h|hours?|days?|years?)(?![a-z])", re.IGNORECASE)


def refuse_other_clock(table: Table, time: str, dt: float) -> None:
    """For a table that lacks the channel `time`."""
    clocks = {}
    for name, other in table.others.items():
        with suppress(ValueError):  # Columns that nobody asked for may hold anything.
            if (steps := _steps(name, as_column(name, other.first()))) is not None:
                clocks[name] = steps
    if clocks and not any(np.allclose(steps, dt, rtol=0.01, atol=0) for steps in clocks.values()):
        name = max(clocks, key=lambda name: bool(OF_TIME.search(name)))
        raise InputError(
            f"There is no time channel {time!r}, but {name!r} looks like one. Name it with "
            f"--time {command_line(name)}, or give the sample time with --dt (the model's data had {dt:g})."
        )


def _steps(name: str, column: Column) -> np.ndarray | None:
    """None unless the column holds stamps, or numbers that keep rising and do more than count the rows."""
    if holds_time_stamps(column):
        with suppress(InputError):
            return np.diff(elapsed_seconds(parse_stamps(column, name)))
        return np.array([np.nan])
    values = column.numbers(name) if isinstance(column, Cells) else column.astype(float)
    steps = np.diff(values[~np.isnan(values)])
    if not steps.any() or (steps < 0).any():
        return None
    return steps if OF_TIME.search(name) or (np.median(steps) > 0 and (steps != 1).any()) else None
