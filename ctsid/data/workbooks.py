"""Columns of the sheet of a workbook that has the wanted channels."""

import io
import re
import zipfile

from ctsid.data.channels import Wanted
from ctsid.data.layout import find_layout
from ctsid.data.rows import up_to_last_values
from ctsid.data.sheets import has_channels_in_rows, sheet_table, transposed_table
from ctsid.data.table import HEAD_ROWS, Table
from ctsid.errors import InputError, unknown_name

MAX_SPARSE_AREA = 3_000_000
"""In cells, of a sheet that is mostly empty. calamine holds the whole rectangle around the filled cells."""
_ROW_OVERHEAD = 3
"""A row takes as much memory as this many more cells."""

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)><(?!/)')


def read_workbook(content: bytes, part: str, wanted: Wanted) -> Table:
    from python_calamine import CalamineWorkbook

    _refuse_stray_cells(content)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if part and part not in book.sheet_names:
        raise unknown_name("sheet", part, book.sheet_names)
    tables = {}
    for name in [part] if part else book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = [[*map(_cell_text, row)] for row in sheet.to_python()]
        if head := up_to_last_values(rows[:HEAD_ROWS]):
            tables[name] = rows, (sheet.start or (0, 0))[0] + 1, find_layout(head, wanted)
    if not tables:
        raise InputError("The workbook holds no rows of numbers.")
    named = [name for name, (*_, layout) in tables.items() if wanted.named_in(layout.header or ())]
    turned = [
        name
        for name, (rows, _, layout) in tables.items()
        if not named and has_channels_in_rows(rows, layout, wanted)
    ]
    choices = named or turned or list(tables)
    if len(choices) > 1 and (named or turned or wanted.column_names):
        raise InputError(f"Several sheets fit ({', '.join(choices)}). Choose one as FILE::{choices[0]}.")
    rows, top, layout = tables[choices[0]]
    return transposed_table(rows, wanted) if turned else sheet_table(rows, top, layout, wanted, "sheet row")


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _refuse_stray_cells(content: bytes) -> None:
    """A sheet's stated dimension also covers cells that are only formatted, so its cells are looked at."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    for member in archive.namelist():
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            continue
        count, last_row, columns = 0, 0, set()
        for cell in _FILLED_CELL.finditer(archive.read(member)):
            columns.add(cell[1].decode())
            count, last_row = count + 1, int(cell[2])
        last_column = max(columns, key=_column_number, default="A")
        if last_row * (_column_number(last_column) + _ROW_OVERHEAD) > max(MAX_SPARSE_AREA, 20 * count):
            raise InputError(
                f"A sheet has {count:,} filled cells, but they reach to {last_column}{last_row}, which would "
                "take too much memory. Delete the stray cells far from the table, or save the table as CSV."
            )


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
