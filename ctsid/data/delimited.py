"""Text tables: CSV in its dialects, and columns aligned with spaces."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from bs4 import UnicodeDammit

from ctsid.data.bulk import regular_columns
from ctsid.data.channels import Wanted
from ctsid.data.dialect import SPACES, find_dialect, numbered_rows
from ctsid.data.layout import Layout, take_columns
from ctsid.data.rows import Row
from ctsid.data.table import Table
from ctsid.errors import InputError

LONG_CHARACTERS = 1_000_000
"""From this size on, a compiled parser repays its import."""


def read_text_table(content: bytes, wanted: Wanted) -> Table:
    text = _decoded(content)
    try:
        separator, layout = find_dialect(text, wanted)
        text = text if wanted.open_ended else _cut_footer(text, separator, layout)
        if len(text) >= LONG_CHARACTERS and (columns := regular_columns(text, separator, layout, wanted)):
            return layout.table(columns, wanted)
        body = islice(numbered_rows(text, separator, strict=True), layout.start, None)
        padded = separator != SPACES and layout.header is not None
        return layout.table(take_columns(body, layout, wanted, unit="line", padded=padded), wanted)
    except csv.Error as error:
        raise InputError(f"The file is not a text table, or a quote is never closed ({error}).") from error


def _decoded(content: bytes) -> str:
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
