"""Text tables: CSV in its dialects, and columns aligned with spaces."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

from bs4 import UnicodeDammit

from ctsid.data.bulk import regular_columns
from ctsid.data.cells import Column
from ctsid.data.channels import Wanted
from ctsid.data.dialect import SPACES, find_dialect, numbered_rows
from ctsid.data.layout import Layout, take_columns
from ctsid.data.rows import Row
from ctsid.data.sheets import has_channels_in_rows, transposed_table
from ctsid.data.table import Table
from ctsid.errors import InputError

LONG_CHARACTERS = 1_000_000
"""From this size on, a compiled parser repays its import."""


def read_text_table(content: bytes, wanted: Wanted) -> Table:
    text = decoded_text(content)
    separator, layout = find_dialect(text, wanted)
    if has_channels_in_rows((row for _, row in numbered_rows(text, separator)), layout, wanted):
        return transposed_table([row for _, row in numbered_rows(text, separator)], wanted)
    text = text if wanted.open_ended else _cut_footer(text, separator, layout)

    def take(indices: Sequence[int]) -> dict[int, Column]:
        long = len(text) >= LONG_CHARACTERS
        if long and (columns := regular_columns(text, separator, layout, wanted, indices)):
            return columns
        body = islice(numbered_rows(text, separator, strict_from=layout.start), layout.start, None)
        padded = separator != SPACES and layout.header is not None
        return take_columns(body, indices, layout=layout, wanted=wanted, unit="line", padded=padded)

    return layout.table(take, wanted)


def decoded_text(content: bytes) -> str:
    if not content or content.isspace():
        raise InputError("The file is empty.")
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if decoded.unicode_markup is None or decoded.contains_replacement_characters:
        raise InputError("The file is not text in UTF-8, UTF-16 or Windows-1252.")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(decoded.unicode_markup, final=True)


def _cut_footer(text: str, separator: str, layout: Layout) -> str:
    ends = [len(text)]

    def rows_upwards() -> Iterator[Row]:
        while end := ends[-1]:
            ends.append(text.rfind("\n", 0, end - 1) + 1)
            yield next(numbered_rows(text[ends[-1] : end], separator))[1]

    return text[: ends[layout.pattern.footer_length(rows_upwards())]]
