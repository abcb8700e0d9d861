"""The data options as a user gives them, checked before any file is opened."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from msgspec import Struct

from ctsid.data.channels import Wanted
from ctsid.data.missing import Codes
from ctsid.errors import InputError

Names = str | Sequence[str]
Rows = str | slice | range | tuple[int | None, int | None]


class Request(Struct, frozen=True, kw_only=True):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    time: str | None
    dt: float | None
    column_names: tuple[str, ...] | None
    rows: slice
    codes: Codes
    optional: tuple[str, ...] = ()
    """Channels that may be absent: such an output is all missing, and `dt` stands in for time."""
    dt_assumed: bool = False
    """Whether `dt` is an earlier run's, which the data may contradict."""
    renames: bool = True
    open_ended: bool = False
    """This and `renames` are passed on to `Wanted`."""

    def wanted(self) -> Wanted:
        channels = (*self.inputs, *self.outputs, *([self.time] if self.time else []))
        for name in channels:
            if channels.count(name) > 1:
                raise InputError(f"The channel {name!r} is named twice. Give each channel one role.")
        required = tuple(name for name in channels if name not in self.optional)
        return Wanted(
            required,
            self.optional,
            self.column_names,
            self.renames,
            self.open_ended,
            self.time,
            self.codes.words,
        )


def name_tuple(names: Names | None) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str | int) else () if names is None else names
    # A spreadsheet's heading may wrap, and a line break in a name would tear every printed equation.
    if not all(cleaned := tuple(" ".join(str(name).split()) for name in listed)):
        raise InputError("A channel's name cannot be empty.")
    return cleaned


def parse_request(
    output: Names,
    input: Names,
    time: str | None,
    dt: float | None,
    names: Names | None,
    rows: Rows | None,
    codes: Codes,
) -> Request:
    if time is not None and dt is not None:
        raise InputError("Give either a time channel (--time) or a sample time (--dt), not both.")
    if dt is not None and not (isinstance(dt, Real) and math.isfinite(dt) and dt > 0):
        raise InputError(f"The sample time must be a positive number, not {dt!r}.")
    return Request(
        inputs=name_tuple(input),
        outputs=name_tuple(output),
        time=None if time is None else name_tuple(time)[0],
        dt=None if dt is None else float(dt),
        column_names=name_tuple(names.split(",") if isinstance(names, str) else names) or None,
        rows=_row_range(rows),
        codes=codes,
    )


def _row_range(rows: Rows | None) -> slice:
    ends: Sequence[Any] = ()
    if rows is None:
        ends = (None, None)
    elif isinstance(rows, str) and (match := re.fullmatch(r"\s*(\d{0,18})\s*:\s*(\d{0,18})\s*", rows)):
        ends = [int(end) if end else None for end in match.groups()]
    elif isinstance(rows, slice | range) and rows.step in (None, 1):
        ends = (rows.start, rows.stop)
    elif isinstance(rows, tuple | list):
        ends = rows
    valid = all(end is None or (isinstance(end, int | np.integer) and end >= 0) for end in ends)
    if len(ends) != 2 or not valid:
        raise InputError(f"Rows are given as A:B, counted from 0 and without B itself, not as {rows!r}.")
    start, stop = ends[0] or 0, ends[1]
    if stop is not None and stop <= start:
        raise InputError(f"The row range {start}:{stop} is empty.")
    return slice(start, stop)
