"""Whether a text file holds data that was read earlier.

A run keeps its data and not the data's path, and both may have moved since. So the values decide.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ctsid.data.cells import Cells, Column, is_number
from ctsid.data.channels import Wanted
from ctsid.data.files import tables_in_file
from ctsid.data.overlaps import phrases
from ctsid.data.reading import read_like
from ctsid.data.records import Dataset, Record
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
    # An unwrapped channel's values depend on the row at which the reading began.
    wrapping = () if data.preparation is UNSET else data.preparation.unwrap
    telling = [at for at, name in enumerate(names) if name not in wrapping] or range(len(names))
    return any(
        all(_holds(columns[at], own[at]) for at in telling)
        for columns in _readings(location, data)
        for own in map(_channels, data.records)
    )


def _readings(location: str, data: Dataset) -> Iterator[list[np.ndarray]]:
    """The channels as they stand in the file, and then as the data's options would prepare them."""
    names = (*data.input_names, *data.output_names)
    with suppress(InputError):
        for table in tables_in_file(location, Wanted(names, column_names=data.column_names)):
            yield [_numbers(table[name], name) for name in names]
    if data.preparation is not UNSET:
        with suppress(InputError):
            parts = map(_channels, read_like(location, data).records)
            yield [*map(np.concatenate, zip(*parts, strict=True))]


def _channels(record: Record) -> list[np.ndarray]:
    return [*record.inputs.T, *record.outputs.T]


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
