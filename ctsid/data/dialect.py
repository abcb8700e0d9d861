"""The separator of a text table, and its rows of cells.

The separator is the one under which the user's channels appear. General sniffers, such as the standard
library's and CleverCSV, don't know the channels. They take the decimal comma of a lone column, or of aligned
ones, for a separator.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import replace

from ctsid.data.cells import is_value
from ctsid.data.channels import Wanted
from ctsid.data.layout import HEAD_ROWS, Layout, find_layout
from ctsid.data.rows import SAMPLE_ROWS, Row, filled_width, up_to_last_values
from ctsid.errors import InputError

SPACES = " "
_SEPARATORS = (",", ";", "\t", "|", SPACES)
# In aligned columns, quotes hold a name together and a unit in brackets belongs to the name before it.
_ALIGNED_CELL = re.compile(r'"([^"]*)"|((?:^[#%] +)?\S+(?: [(\[][^\s)\]]+[)\]])?)')


class _Misfit(NamedTuple):
    """How badly a separator suits the top of a file, the gravest fault first."""

    lacks_channels: bool
    digits_outside_values: int
    names_differ_in_number: bool


def find_dialect(text: str, wanted: Wanted) -> tuple[str, Layout]:
    """The separator that suits the text best, and the layout that it gives."""
    layouts, misfits = {}, {}
    for separator in _SEPARATORS:
        top = [row for _, row in islice(numbered_rows(text, separator), HEAD_ROWS)]
        if head := up_to_last_values(top):
            layouts[separator] = _layout(head, separator, wanted)
            misfits[separator] = _misfit(top[max(0, len(head) - SAMPLE_ROWS) :], layouts[separator], wanted)
    if not misfits:
        raise InputError("The file holds no rows of numbers.")
    separator = min(misfits, key=misfits.__getitem__)
    return separator, layouts[separator]


def numbered_rows(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Each row with the number of its last line. `strict` refuses a quote that is left open."""
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    if separator == SPACES:
        return enumerate(map(_aligned_cells, lines), start=1)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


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


def _misfit(samples: Sequence[Row], layout: Layout, wanted: Wanted) -> _Misfit:
    named = wanted.named_in(layout.header or ())
    words = "".join(cell for row in samples for cell in row if not is_value(cell))
    names = wanted.column_names if wanted.column_names and not named else layout.header
    return _Misfit(not named, sum(map(str.isdigit, words)), filled_width(names or ()) != layout.width)
