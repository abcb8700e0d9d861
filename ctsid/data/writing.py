"""Tables of results as CSV."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ctsid.data.cells import is_number


def spreadsheet_text(text: str) -> str:
    """The text with the apostrophe that keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(columns: Mapping[str, np.ndarray]) -> str:
    """Columns of labels, or of numbers with every digit that is needed to read the same ones back."""
    import pyarrow
    import pyarrow.csv

    header, rows = io.StringIO(), io.BytesIO()
    csv.writer(header, lineterminator="\n").writerow(map(spreadsheet_text, columns))

    def array(column: np.ndarray) -> Any:
        if np.asarray(column).dtype == object:
            return pyarrow.array([text if is_number(text) else spreadsheet_text(text) for text in column])
        # `pyarrow.array` would import pandas, which takes longer than writing a million rows.
        values = np.ascontiguousarray(column, dtype=float)
        return pyarrow.Array.from_buffers(pyarrow.float64(), len(values), [None, pyarrow.py_buffer(values)])

    table = pyarrow.Table.from_arrays([*map(array, columns.values())], names=list(columns))
    pyarrow.csv.write_csv(table, rows, pyarrow.csv.WriteOptions(include_header=False))
    return header.getvalue() + rows.getvalue().decode()
