"""Where the header and the samples lie in rows of text, from a text file or a spreadsheet."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from msgspec import Struct
from msgspec.structs import replace

from ctsid.data.cells import Cells, Column, is_value, plain, proven_mark
from ctsid.data.channels import Wanted, matching_columns
from ctsid.data.increments import stated_increment, with_increment
from ctsid.data.rows import COMMENT, SAMPLE_ROWS, Pattern, Row, filled_width, has_letters, is_comment
from ctsid.data.table import Table, Take
from ctsid.data.units import stated_unit
from ctsid.errors import InputError


class Layout(Struct, frozen=True):
    header: Row | None
    """The table's own names, if it has any."""
    units: Row
    """The row of units below them, which may be empty."""
    start: int
    """The index of the first row of samples."""
    samples: Sequence[Row]
    """The first ones."""
    width: int
    """The number of columns that the samples fill."""
    mark: str | None
    """The decimal mark, where the first samples show one."""
    pattern: Pattern

    def table(self, take: Take, wanted: Wanted) -> Table:
        """The columns that are taken from these rows, with what the top of the table says about them."""

        def first_cells(index: int) -> list[str]:
            return [row[index] for row in self.samples if index < len(row)]

        header = wanted.header_for(self.header, self.width)
        cells = zip_longest(header, self.header or (), self.units, fillvalue="")
        units = [stated_unit(name) or stated_unit(own, below) for name, own, below in cells]
        rows = [self.units, *self.samples]
        increment = stated_increment(header, rows, self.mark, wanted)
        table = Table.of(header, wanted, take, first_cells, units)
        return with_increment(table, increment, header, rows, wanted) if increment else table


def find_layout(head: Sequence[Row], wanted: Wanted) -> Layout:
    """The header is the row that names the wanted channels, or else the fullest above the samples."""
    pattern = Pattern.of(head, wanted.codes)
    first = next((index for index, row in enumerate(head) if pattern.value_lead(row) > 0), len(head))
    first -= pattern.spoilt_rows_above(head, first)
    titles = [_without_comment_sign(row, wanted) for row in head]
    at = _header_index(titles, first, pattern, wanted)
    names: Row = wanted.column_names or ()
    if at is not None and wanted.named_in(titles[at]):
        first, names = at + 1, titles[at]
    if pattern.clock is not None and wanted.is_signal(pattern.clock, names):
        pattern = replace(pattern, clock=None)
    pattern = replace(pattern, labels=wanted.label_columns(names))
    start = first + pattern.preamble_length(head[first:])
    body = head[start : len(head) - pattern.footer_length(reversed(head[start:]))]
    samples = [row for row in body if any(map(is_value, row)) and not pattern.is_aside(row)]
    header, units = (None, ()) if at is None else (titles[at], _units(head[at + 1 : start], titles[at]))
    return Layout(header, units, start, samples, _width(samples, wanted), proven_mark(chain(*body)), pattern)


def _width(samples: Sequence[Row], wanted: Wanted) -> int:
    """Only the user's names can tell an empty last column from a trailing separator."""
    filled = max(map(filled_width, samples), default=0)
    named = len(wanted.column_names or ())
    return named if filled < named <= max(map(len, samples), default=0) else filled


def _without_comment_sign(row: Row, wanted: Wanted) -> Row:
    if not is_comment(row) or any(matching_columns(name, row[:1]) for name in wanted.required):
        return row
    return [COMMENT.sub("", row[0], count=1), *row[1:]]


def _header_index(titles: Sequence[Row], first: int, pattern: Pattern, wanted: Wanted) -> int | None:
    def fullness(index: int) -> int:
        return sum(bool(cell.strip()) for cell in titles[index])

    def is_header(index: int) -> bool:
        row = titles[index]
        if not wanted.named_in(row):
            return False
        # A sample may hold a channel's name too, as its tag or in the settings beside it.
        places = [at for name in wanted.signals for at in matching_columns(name, row)]
        return not (places and pattern.is_full(row) and pattern.numeric.isdisjoint(places))

    # Export details that look like samples may stand above the header, so look below them too.
    below = range(first, len(titles))
    # With names of the user's own, such as 1 and 2, a row that holds only values is a sample.
    near = [at for at in below[:SAMPLE_ROWS] if not (wanted.column_names and all(map(is_value, titles[at])))]
    far = (index for index in below[SAMPLE_ROWS:] if has_letters(titles[index]))
    for rows in ([*reversed(range(first)), *near], far):
        if named := [index for index in rows if is_header(index)]:
            return max(named, key=fullness)
    worded = [index for index in range(first) if fullness(index) and not any(map(is_value, titles[index]))]
    return max(worded, key=fullness, default=None)


def _units(preamble: Sequence[Row], header: Row) -> Row:
    """The row below the header that says it holds units, or else the first that is more than a remark."""
    rows = [row for row in preamble if filled_width(row) and not is_comment(row)]
    for row in rows:
        if plain(row[0]).rstrip(":") in ("unit", "units"):
            return ["", *row[1:]]
    return next((row for row in rows if min(2, len(header)) <= filled_width(row) <= len(header)), ())


def take_columns(
    rows: Iterable[tuple[int, Row]],
    indices: Sequence[int],
    *,
    layout: Layout,
    wanted: Wanted,
    unit: str,
    padded: bool,
) -> dict[int, Column]:
    """These columns of the numbered rows. With `padded`, a short row ends in empty cells."""
    header = wanted.header_for(layout.header, layout.width)
    width = len(header)
    texts: dict[int, list[str]] = {index: [] for index in indices}
    lines = []
    for line, row in rows:
        if not row or not row[0].lstrip("+-")[:1].isdigit():
            # In a table of one column, a blank line is how an empty cell is saved.
            blank = len(row) <= 1 and not filled_width(row)
            if (blank and width > 1) or layout.pattern.is_aside(row):
                continue
        if len(row) != width:
            if filled_width(row) > width or (row and len(row) < width and not padded):
                raise InputError(
                    f"The table has {width} column(s), but {unit} {line} has {filled_width(row)}: "
                    f"{' | '.join(row)[:80]!r}. Look for a stray separator, and write a missing value as NaN."
                )
            row = [*row, *[""] * width]
        lines.append(line)
        for index, column in texts.items():
            column.append(row[index])
    return {index: Cells(column, lines, unit, layout.mark) for index, column in texts.items()}
