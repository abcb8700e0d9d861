"""One commit's arrays as the files of a Zarr group.

Zarr works on a store in memory here. That way every file is checksummed on its way out and verified on
its way in, whereas Zarr alone would read a missing chunk as zeros.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from ctsid.runtime.faults import Damaged

PACKED = "small-arrays"
_OWN_BYTES = 2048
_OWN_ARRAYS = 6
"""A commit's cost is its number of files, so all but its few largest arrays share one Zarr array."""


class Placement(Struct, frozen=True, omit_defaults=True):
    dtype: str
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"
    """Kept because BLAS rounds differently on the other layout."""
    offset: int | None = None
    """Where its bytes start in `PACKED`, unless it is a Zarr array of its own."""


class Index(Struct, frozen=True):
    arrays: dict[str, Placement] = {}
    checksums: dict[str, str] = {}
    """The SHA-256 of each file."""


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def as_stored(array: np.ndarray) -> np.ndarray:
    """A copy just like the one that `from_files` will return: contiguous, native and writable."""
    return array.astype(array.dtype.name, order=_order(array))


def to_files(arrays: Mapping[str, np.ndarray]) -> tuple[Index, dict[str, memoryview]]:
    """The index that `from_files` needs, and the files of a group that holds `as_stored` arrays."""
    largest = sorted(arrays, key=lambda name: -arrays[name].nbytes)[:_OWN_ARRAYS]
    members = {name: arrays[name] for name in largest if arrays[name].nbytes >= _OWN_BYTES}
    places, packed = {}, bytearray()
    for name, array in arrays.items():
        offset = None if name in members else len(packed)
        places[name] = Placement(array.dtype.name, array.shape, _order(array), offset)
        if offset is not None:
            packed += array.astype(array.dtype.newbyteorder("<")).tobytes()
    if packed:
        members[PACKED] = np.frombuffer(packed, np.uint8)
    files = group_files(members) if members else {}
    return Index(places, {key: checksum(content) for key, content in files.items()}), files


def group_files(members: Mapping[str, np.ndarray]) -> dict[str, memoryview]:
    """Each array is one uncompressed chunk: it is always read whole, and noise does not compress."""
    import zarr  # A job without a store does not wait for it to load.

    store: dict[str, Any] = {}
    group = zarr.create_group(store, zarr_format=3)
    for name, array in members.items():
        group.create_array(
            name,
            data=array,
            chunks=array.shape,
            compressors=None,
            fill_value=np.nan if array.dtype.kind == "f" else 0,
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=[f"{name}_{axis}" for axis in range(array.ndim)],
            config={"write_empty_chunks": True},
        )
    return {key: buffer.as_numpy_array().data for key, buffer in store.items()}


def verified(index: Index, files: Mapping[str, bytes | None]) -> dict[str, bytes]:
    """The files that the index lists. Raises `Damaged` if one is missing or altered."""
    return {key: _verified(key, files[key], digest) for key, digest in index.checksums.items()}


def from_files(index: Index, files: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    """The arrays in `verified` files."""
    members = _members(files)
    arrays = {}
    for name, place in index.arrays.items():
        if place.offset is None:
            array = members[name]
        else:
            little_endian = np.dtype(place.dtype).newbyteorder("<")
            array = np.ndarray(place.shape, little_endian, members.get(PACKED, b""), place.offset)
        arrays[name] = array.astype(place.dtype, order=place.order)
    return arrays


def _members(files: Mapping[str, bytes]) -> dict[str, Any]:
    if not files:
        return {}
    import zarr
    from zarr.buffer.cpu import Buffer

    store = {key: Buffer.from_bytes(content) for key, content in files.items()}
    return {name: array[...] for name, array in zarr.open_group(store, mode="r", zarr_format=3).arrays()}


def _verified(key: str, content: bytes | None, expected: str) -> bytes:
    if content is None or checksum(content) != expected:
        raise Damaged(f"{key} " + ("is missing" if content is None else "fails its checksum"))
    return content


def _order(array: np.ndarray) -> Literal["C", "F"]:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
