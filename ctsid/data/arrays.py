"""Columns of data that is already in memory: frames, mappings of arrays and matrices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ctsid.data.cells import Cells, Column
from ctsid.data.channels import Wanted
from ctsid.data.table import HEAD_ROWS, Table
from ctsid.errors import InputError


def columns_in_memory(data: Any, wanted: Wanted) -> Table:
    if isinstance(data, Mapping):
        return mapping_columns(data, wanted)
    if isinstance(data, np.ndarray):
        return matrix_columns(data, wanted)
    if hasattr(data, "columns"):
        return _frame_columns(data, wanted)
    if hasattr(data, "to_frame"):
        return _frame_columns(data.to_frame(), wanted)
    raise InputError(
        f"Cannot read data of type {type(data).__name__}. Give a path, a frame, a mapping of arrays, "
        "a NumPy array, or a list of those for separate experiments."
    )


def mapping_columns(variables: Mapping[Any, Any], wanted: Wanted) -> Table:
    """Variables that are vectors are channels. With names for its columns, a lone matrix is a table."""
    keys = list(variables)
    header = [str(key) for key in keys]
    if not wanted.named_in(header):
        matrices = [key for key in keys if _is_matrix(variables[key])]
        if len(matrices) == 1 and (wanted.column_names or len(keys) == 1):
            return matrix_columns(np.asarray(variables[matrices[0]]), wanted)
        if matrices and wanted.column_names:
            listed = ", ".join(map(str, matrices))
            raise InputError(f"There are several matrices ({listed}). Choose one as FILE::{matrices[0]}.")
    return select_columns(header, lambda index: variables[keys[index]], wanted)


def matrix_columns(matrix: np.ndarray, wanted: Wanted) -> Table:
    if fields := matrix.dtype.names:
        return select_columns(fields, lambda index: matrix[fields[index]], wanted)
    table = oriented(matrix, wanted)
    return select_columns(wanted.names_for(table.shape[1]), lambda index: table[:, index], wanted)


def oriented(matrix: np.ndarray, wanted: Wanted) -> np.ndarray:
    """As (rows, columns). Samples run along the longer axis, unless the number of names says otherwise."""
    if matrix.ndim not in (1, 2):
        raise InputError(f"The array has {matrix.ndim} dimensions; a table has rows and columns.")
    table = matrix[:, None] if matrix.ndim == 1 else matrix
    wide = table.shape[1] > len(table) and table.shape[1] != len(wanted.column_names or ())
    return table.T if wide else table


def select_columns(header: Sequence[str], values: Callable[[int], Any], wanted: Wanted) -> Table:
    """The wanted channels, where `values(index)` gives a column. Others are touched only on suspicion."""

    def take(indices: Sequence[int]) -> dict[int, Column]:
        return {index: as_column(header[index], values(index)) for index in indices}

    def first(index: int) -> np.ndarray:
        return np.atleast_1d(np.squeeze(np.asarray(values(index))))[:HEAD_ROWS]

    return Table.of(header, wanted, take, first)


def arrow_columns(schema: Any, column: Callable[[str], Any], rows: int, wanted: Wanted) -> Table:
    """pandas saves an index of even steps as three numbers in the schema, rather than as a column."""
    indices = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges = {
        str(index["name"] or "index"): range(index["start"], index["stop"], index["step"])
        for index in indices
        if isinstance(index, dict)
    }
    stored = schema.names
    header = [*stored, *(name for name in ranges if name not in stored and len(ranges[name]) == rows)]
    return select_columns(
        header, lambda at: from_arrow(column(header[at])) if at < len(stored) else ranges[header[at]], wanted
    )


def from_arrow(column: Any) -> np.ndarray:
    """A column of an Arrow table. Arrow's own conversion imports pandas, which plain numbers can spare."""
    import pyarrow

    plain = pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)
    if plain and len(column) and not column.null_count:
        return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])
    values = np.asarray(column.to_numpy())
    # Stamps with a zone come out in UTC, and must not pass for the readings of a local clock.
    return values - np.datetime64(0, "s") if getattr(column.type, "tz", None) else values


def _frame_columns(frame: Any, wanted: Wanted) -> Table:
    labels = list(getattr(frame, "column_names", frame.columns))
    header = [str(label) for label in labels]
    # A pandas index is one more column, often the time.
    index = [str(frame.index.name or "index")] if hasattr(frame, "iloc") else []
    if not wanted.named_in(header + index):
        header = list(wanted.header_for(header, len(labels)))
    header += [name for name in index if name not in header]
    return select_columns(header, lambda at: frame[labels[at]] if at < len(labels) else frame.index, wanted)


def _is_matrix(values: Any) -> bool:
    shape = getattr(values, "shape", ())
    return len(shape) == 2 and min(shape) > 1


def as_column(name: str, values: Any) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The channel {name!r} is not a vector of numbers.") from error
    if array.ndim == 0 or sum(length > 1 for length in array.shape) > 1:
        raise InputError(
            f"The channel {name!r} has the shape {array.shape}, not that of a vector. "
            "The columns of a matrix are named with --names."
        )
    if array.dtype.kind == "c":
        raise InputError(f"The channel {name!r} holds complex numbers.")
    vector = array.ravel()
    if vector.dtype.kind in "biufmM":
        return vector
    return Cells([str(value) for value in vector], range(len(vector)), "row")
