"""Columns of a file, whose extension gives its format. Each reader imports its own library."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from ctsid.data.arrays import arrow_columns, mapping_columns, matrix_columns
from ctsid.data.channels import Wanted
from ctsid.data.delimited import read_text_table
from ctsid.data.locations import MAX_FILE_BYTES, Location, read_file
from ctsid.data.table import Table
from ctsid.data.workbooks import read_workbook
from ctsid.errors import InputError, unknown_name


def table_in_file(location: Location, wanted: Wanted) -> Table:
    """`FILE::PART` chooses a workbook's sheet, or a matrix or struct among a file's variables."""
    path, _, part = os.fspath(location).partition("::")
    suffix = PurePath(path).suffix.lower()
    if suffix not in _READERS_OF_PARTS:
        path, suffix = os.fspath(location), PurePath(location).suffix.lower()
    content = read_file(path)
    if is_text_table(path):
        return read_text_table(content, wanted)
    try:
        _refuse_huge_archive(content)
        if suffix in _READERS:
            return _READERS[suffix](content, wanted)
        return _READERS_OF_PARTS[suffix](content, part, wanted)
    except (InputError, ImportError):
        raise
    except Exception as error:
        # The formats' libraries share no exception type for a damaged file.
        raise InputError(f"The file is damaged or is not a {suffix} file ({error}).") from error


def is_text_table(location: Location) -> bool:
    return PurePath(location).suffix.lower() not in {*_READERS, *_READERS_OF_PARTS}


def _refuse_huge_archive(content: bytes) -> None:
    if content.startswith(b"PK\x03\x04"):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        _refuse_huge("The file", sum(member.file_size for member in members))


def _refuse_huge(what: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{what} unpacks to {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.")


def _npy(content: bytes, wanted: Wanted) -> Table:
    return matrix_columns(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False), wanted)


def _npz(content: bytes, part: str, wanted: Wanted) -> Table:
    return _variables(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False), part, wanted)


def _parquet(content: bytes, wanted: Wanted) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
    _refuse_huge("Each column", 8 * file.metadata.num_rows)
    return arrow_columns(file.schema_arrow, lambda name: file.read([name])[0], file.metadata.num_rows, wanted)


def _mat(content: bytes, part: str, wanted: Wanted) -> Table:
    if content.startswith(b"MATLAB 7.3"):
        import h5py

        with h5py.File(io.BytesIO(content)) as file:
            return _variables(dict(_hdf5_variables(file)), part, wanted)
    import scipy.io

    variables = scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)
    return _variables({name: value for name, value in variables.items() if name[0] != "_"}, part, wanted)


def _hdf5_variables(group: Any) -> Iterator[tuple[str, Any]]:
    for name, item in group.items():
        if name.startswith("#"):
            continue
        if isinstance(item, Mapping):
            yield name, dict(_hdf5_variables(item))
        elif item.dtype.kind in "biuf" and _is_matlab_number(item.attrs):
            _refuse_huge(f"The variable {name}", item.nbytes)
            yield name, item[()].T  # MATLAB stores arrays by column.


def _is_matlab_number(attributes: Mapping[str, Any]) -> bool:
    """Text, objects and empty arrays are stored as integers too."""
    special = "MATLAB_empty" in attributes or "MATLAB_object_decode" in attributes
    return not special and attributes.get("MATLAB_class") != b"char"


def _variables(variables: Mapping[str, Any], part: str, wanted: Wanted) -> Table:
    if part:
        if part not in variables:
            raise unknown_name("variable", part, variables)
        chosen = variables[part]
        variables = chosen if isinstance(chosen, dict) else {part: chosen}
    if not isinstance(variables, dict) or wanted.named_in(list(variables)):
        return mapping_columns(variables, wanted)
    structs = [
        name for name, value in variables.items() if isinstance(value, dict) and wanted.named_in(list(value))
    ]
    if len(structs) > 1:
        raise InputError(
            f"Several structs have these channels ({', '.join(structs)}). Choose one as FILE::{structs[0]}."
        )
    return mapping_columns(variables[structs[0]] if structs else dict(_dotted(variables)), wanted)


def _dotted(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


_READERS: dict[str, Callable[[bytes, Wanted], Table]] = {
    ".npy": _npy,
    ".parquet": _parquet,
    ".pq": _parquet,
}
_READERS_OF_PARTS: dict[str, Callable[[bytes, str, Wanted], Table]] = {
    ".mat": _mat,
    ".npz": _npz,
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
}
