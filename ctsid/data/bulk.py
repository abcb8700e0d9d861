"""Long text tables through compiled parsers, which give up at the first irregular row or cell."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from ctsid.data.arrays import from_arrow
from ctsid.data.cells import MISSING, Cells, Column, is_time_stamp
from ctsid.data.channels import Wanted
from ctsid.data.dialect import SPACES, numbered_rows
from ctsid.data.layout import Layout
from ctsid.data.rows import Pattern


def regular_columns(
    text: str, separator: str, layout: Layout, wanted: Wanted, indices: Sequence[int]
) -> dict[int, Column] | None:
    """What `take_columns` would give, or None if only it can make sense of the table, or name the fault."""
    header = wanted.header_for(layout.header, layout.width)
    rows = numbered_rows(text, separator)
    lines_above = max((line for line, _ in islice(rows, layout.start)), default=0)
    _, first = next(rows, (0, ()))
    if len(first) != len(header) or not indices:
        return None
    body = _without_asides(text.split("\n", lines_above)[-1], separator, layout.pattern)
    labels = wanted.label_columns(header)  # As text, since the subject 007 is not the subject 7.
    if separator == SPACES:
        columns = _parse_aligned(body, len(header)) if layout.mark != "," and not labels else None
    else:
        is_text = {at: is_time_stamp(first[at]) or at in layout.pattern.worded | labels for at in indices}
        columns = _parse_separated(body, len(header), is_text, separator, layout.mark or ".")
    return {index: columns[index] for index in indices} if columns else None


def _without_asides(text: str, separator: str, pattern: Pattern) -> str:
    def unless_aside(line: re.Match[str]) -> str:
        return (
            "" if any(pattern.is_aside(row) for _, row in numbered_rows(line[0][1:], separator)) else line[0]
        )

    opening = r'"?[#%/A-Za-z]' if pattern.clock == 0 else "[#%/]"
    return re.sub(rf"\n[ \t]*{opening}.*", unless_aside, text)


def _parse_aligned(text: str, width: int) -> dict[int, Column] | None:
    """All the columns of a table of numbers between spaces."""
    lines = text.removesuffix("\n").split("\n")
    try:
        table = np.loadtxt(lines, ndmin=2, comments=None)
    except ValueError:
        return None
    lost_empty_cells = width == 1 and len(table) < len(lines)
    return None if lost_empty_cells else dict(enumerate(table.T))


def _parse_separated(
    text: str, width: int, is_text: Mapping[int, bool], separator: str, mark: str
) -> dict[int, Column] | None:
    """The columns whose indices are the keys of `is_text`."""
    import pyarrow
    import pyarrow.csv

    quotes = text.count('"') if '"' in text else 0  # Finding is many times faster than counting.
    if quotes % 2:
        return None
    types = {str(index): "string" if is_text[index] else "float64" for index in is_text}
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=[str(index) for index in range(width)]),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=quotes > 0, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                decimal_point=mark,
                null_values=[*MISSING, *map(str.upper, MISSING)],
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    return {
        index: Cells(column.to_pylist(), range(len(column)), "row") if is_text[index] else from_arrow(column)
        for index, column in zip(is_text, table.columns, strict=True)
    }
