"""The separator of a text table, and its rows of cells.

The separator is the one under which the user's channels appear. General sniffers, such as the standard
library's and CleverCSV, don't know the channels. They take the decimal comma of a lone column, or of aligned
ones, for a separator.
"""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from ctsid.data.cells import is_value
from ctsid.data.channels import Wanted
from ctsid.data.layout import Layout, find_layout
from ctsid.data.rows import SAMPLE_ROWS, Row, filled_width, is_comment, up_to_last_values
from ctsid.data.table import HEAD_ROWS
from ctsid.errors import InputError

SPACES = " "
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_LINE = re.compile(r".*\n|.+")
# In aligned columns, quotes hold a name together and a unit in brackets belongs to the name before it.
_ALIGNED_CELL = re.compile(r'"([^"]*)"|((?:^[#%] +)?\S+(?: [(\[][^\s)\]]+[)\]])?)')


class _Misfit(NamedTuple):
    """How badly a separator suits the top of a file, the gravest fault first."""

    lacks_channels: bool
    unproven: bool
    """A character that parts the header and the samples alike is the separator. Spaces may by chance."""
    digits_outside_values: int
    names_differ_in_number: bool


def find_dialect(text: str, wanted: Wanted) -> tuple[str, Layout]:
    """The separator that suits the text best, and the layout that it gives."""
    layouts, misfits = {}, {}
    for separator in _SEPARATORS:
        top = [row for _, row in islice(numbered_rows(text, separator), HEAD_ROWS)]
        if head := up_to_last_values(top):
            layouts[separator] = _layout(head, separator, wanted)
            misfits[separator] = _misfit(top, len(head), separator, layouts[separator], wanted)
    if not misfits:
        raise InputError("The file holds no rows of numbers.")
    separator = min(misfits, key=misfits.__getitem__)
    return separator, layouts[separator]


def numbered_rows(text: str, separator: str, *, strict_from: float = math.inf) -> Iterator[tuple[int, Row]]:
    """Each row with the number of its last line.

    Titles and comments need not be CSV. Stray quotes are refused only in the rows from `strict_from` on.
    """
    if separator == SPACES:
        yield from enumerate((_aligned_cells(line[0]) for line in _LINE.finditer(text)), start=1)
        return
    rows = lines = position = 0
    while True:
        reader = _reader((line[0] for line in _LINE.finditer(text, position)), separator, strict=True)
        done = 0
        try:
            for row in reader:
                done, rows = reader.line_num, rows + 1
                yield lines + done, row
            return
        except csv.Error as error:
            stray = next(islice(_LINE.finditer(text, position), done, None))
            lines, position = lines + done + 1, stray.end()
            row = next(_reader([stray[0][: csv.field_size_limit()].rstrip("\n")], separator, strict=False))
            if rows >= strict_from and not is_comment(row):
                raise InputError(
                    f"The file is not a text table, or a quote is never closed: line {lines} has "
                    f"{stray[0].strip()[:80]!r} ({error})."
                ) from error
        rows += 1
        yield lines, row


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _aligned_cells(line: str) -> Row:
    if re.search(r'["#%(\[]', line):
        return [quoted or bare for quoted, bare in _ALIGNED_CELL.findall(line)]
    return line.split()


def _layout(head: Sequence[Row], separator: str, wanted: Wanted) -> Layout:
    layout = find_layout(head, wanted)
    if separator == ";" and not layout.mark and "," in "".join(chain(*head[layout.start :])):
        # Those who separate with semicolons do so because their comma is the decimal mark.
        return replace(layout, mark=",")
    return layout


def _misfit(top: Sequence[Row], end: int, separator: str, layout: Layout, wanted: Wanted) -> _Misfit:
    """The samples among the `top` rows reach to `end`."""
    named = wanted.named_in(layout.header or ())
    # In a short file the last rows include titles, and one without the separator says nothing against it.
    rows = (
        row
        for index, row in enumerate(top)
        if index >= end - SAMPLE_ROWS and (index >= layout.start or len(row) > 1 or layout.width < 2)
    )
    words = "".join(cell for row in rows for cell in row if not is_value(cell))
    names = wanted.column_names if wanted.column_names and not named else layout.header
    agree = filled_width(names or ()) == layout.width
    proven = named and agree and separator != SPACES and layout.width > 1
    return _Misfit(not named, not proven, sum(map(str.isdigit, words)), not agree)
