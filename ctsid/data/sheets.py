"""Tables whose rows of text are all at hand: a workbook's sheet, or a file whose channels are its rows."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, zip_longest

from ctsid.data.cells import is_value
from ctsid.data.channels import Wanted, matching_columns
from ctsid.data.layout import Layout, find_layout, take_columns
from ctsid.data.rows import SAMPLE_ROWS, Row, filled_width, up_to_last_values
from ctsid.data.table import HEAD_ROWS, Table

_LABELS = 3
"""A row's name is among this many first cells."""
_LEAST_SAMPLES = 4
_MOST_CHANNELS = 2000
"""A plate has up to 1,536 wells."""


def sheet_table(rows: Sequence[Row], top: int, layout: Layout, wanted: Wanted, unit: str) -> Table:
    """`top` is the number of the first row, and `unit` what messages call one."""
    body = rows[layout.start :]
    body = body[: len(body) - layout.pattern.footer_length(reversed(body))]
    take = partial(take_columns, layout=layout, wanted=wanted, unit=unit, padded=True)
    return layout.table(lambda indices: take(enumerate(body, top + layout.start), indices), wanted)


def has_channels_in_rows(rows: Iterable[Row], layout: Layout, wanted: Wanted) -> bool:
    """Whether no header has the channels, but each opens a single row of samples, as a plate reader's do."""
    signals = [name for name in wanted.signals if name in wanted.required] or wanted.signals
    if not signals or wanted.column_names or layout.width <= _LEAST_SAMPLES:
        return False
    if all(matching_columns(name, layout.header or ()) for name in signals):
        return False
    sampled = [
        row for row in islice(rows, _MOST_CHANNELS) if sum(map(is_value, row[:SAMPLE_ROWS])) >= _LEAST_SAMPLES
    ]
    for at in range(_LABELS):
        labels = ["" if is_value(row[at]) else row[at] for row in sampled]
        if all(len(matching_columns(name, labels)) == 1 for name in signals):
            return True
    return False


def transposed_table(rows: Sequence[Row], wanted: Wanted) -> Table:
    """Titles and remarks are short, and do not become columns."""
    longest = max(map(filled_width, rows))
    kept = [
        row
        for row in rows
        if 2 * filled_width(row) > longest
        or (
            filled_width(row) > _LEAST_SAMPLES
            and any(matching_columns(n, row[:_LABELS]) for n in wanted.signals)
        )
    ]
    turned = list(zip_longest(*kept, fillvalue=""))
    return sheet_table(
        turned, 1, find_layout(up_to_last_values(turned[:HEAD_ROWS]), wanted), wanted, "column"
    )
