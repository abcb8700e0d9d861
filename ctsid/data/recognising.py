"""Whether a text file holds data that was read earlier.

A run keeps its data and not the data's path, and both may have moved since. So the values decide.
"""

import numpy as np
from msgspec.structs import replace

from ctsid.data.cells import Cells, Column, is_number
from ctsid.data.channels import Wanted
from ctsid.data.delimited import read_text_table
from ctsid.data.locations import read_file
from ctsid.data.overlaps import phrases
from ctsid.data.records import Dataset
from ctsid.errors import InputError

_PHRASE = 8
"""Samples are matched this many in a row, since coarse values recur in any record of the same rig."""
_SHARE = 0.9
"""Less than all, so that a file in which a few cells were corrected is still known."""
_LOOSE_BITS = 12
"""Parsers differ in a number's last bits."""


def holds_a_record_of(location: str, data: Dataset) -> bool:
    """Whether one of the experiments is among the file's rows."""
    names = (*data.input_names, *data.output_names)
    try:
        found = read_text_table(read_file(location), Wanted(names, column_names=data.column_names))
        columns = [_numbers(found[name], name) for name in names]
    except InputError:
        return False
    return any(all(map(_holds, columns, (*record.inputs.T, *record.outputs.T))) for record in data.records)


def _numbers(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, Cells):
        return column.astype(float)
    try:
        return column.numbers(name)
    except InputError:
        # The rows that were not chosen may hold anything.
        return replace(column, texts=[text * is_number(text) for text in column.texts]).numbers(name)


def _holds(column: np.ndarray, channel: np.ndarray) -> bool:
    own, found = (values[~np.isnan(values)].view(np.uint64) >> _LOOSE_BITS for values in (channel, column))
    # This also drops the codes that stood for missing samples.
    found = found[np.isin(found, own)]
    length = min(_PHRASE, len(own))
    if not length or len(found) < length:
        return not length
    return bool(np.isin(phrases(own, length), phrases(found, length)).mean() >= _SHARE)
