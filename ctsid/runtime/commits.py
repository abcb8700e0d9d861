"""Atomic, checksummed commits.

A value's arrays go to a Zarr group under a name that no other attempt uses. A marker, created only if
none exists, then holds the rest of the value and the group's checksums. Readers follow markers alone, so
a writer that dies or loses a race leaves nothing that is ever read.
"""

import logging
import re
import secrets
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ctsid.errors import InputError
from ctsid.runtime import codec, groups
from ctsid.runtime.faults import Damaged
from ctsid.runtime.files import Files

Value = TypeVar("Value")
Name = tuple[str, ...]

ARRAYS = "arrays.zarr"
log = logging.getLogger("ctsid")


class _Commit(Struct, frozen=True):
    group: str
    index: groups.Index
    value: Any


class _Marker(Struct, frozen=True):
    sha256: str
    commit: msgspec.Raw


class Commits:
    """Values by name. A `prefix` keeps them apart from others of the same names."""

    def __init__(self, files: Files, prefix: Name = ()) -> None:
        self.files, self._prefix = files, prefix

    def load(self, name: Name, kind: type[Value]) -> Value | None:
        """The committed value. None if there is none, or if it is damaged and must be redone."""
        try:
            return self._read(name, kind)
        except Damaged as damage:
            log.warning(
                "The checkpoint %r of %s is damaged: %s.", "/".join(name), self.files.location, damage
            )
            return None

    def holds(self, name: Name) -> bool:
        """Whether something was committed under `name`. No array is read or checked."""
        return self.files.read(self._marker_key(name)) is not None

    def is_whole(self, name: Name) -> bool:
        """Whether something was committed under `name`, and passes its checksums."""
        try:
            return self._verified(name) is not None
        except Damaged:
            return False

    def slugs_under(self, name: Name) -> set[str]:
        """The `slug` of each last part that has been committed below `name`."""
        folder = self._marker_key(name).removesuffix(".json")
        return {key.rpartition("/")[2].removesuffix(".json") for key in self.files.keys(folder)}

    def commit(self, name: Name, kind: type[Value], value: Value) -> Value:
        """Store `value`, unless another writer was first. Returns what a later `load` will return."""
        stored, marker, keys = self._attempt(name, kind, value)
        if self.files.create(self._marker_key(name), marker):
            return stored
        try:
            winner = self._read(name, kind)
        except Damaged:
            winner = None
        if winner is None:
            # Two writers may both repair it. Either marker names a whole group, so either may stay.
            self.files.write({self._marker_key(name): marker})
            return stored
        # A retried request can lose to its own first try, and then the marker names this very group.
        if self.files.read(self._marker_key(name)) != marker:
            self.files.discard(keys)
        return winner

    def replace(self, name: Name, kind: type[Value], value: Value) -> None:
        """Store `value` in one step, in the place of any earlier one. For values that are meant to change."""
        _, marker, _ = self._attempt(name, kind, value)
        self.files.write({self._marker_key(name): marker})

    def forget(self, name: Name) -> None:
        self.files.discard([self._marker_key(name)])

    def _marker_key(self, name: Name) -> str:
        return f"commits/{'/'.join(map(slug, (*self._prefix, *name)))}.json"

    def _attempt(self, name: Name, kind: type[Value], value: Value) -> tuple[Value, bytes, list[str]]:
        """Write the arrays. Returns the value as it will be read, its marker, and the files written."""
        tree, arrays = codec.encode(value)
        arrays = {field: groups.as_stored(array) for field, array in arrays.items()}
        # Going on from the decoded copy makes a resumed run see exactly what an undisturbed one saw.
        stored = codec.decode(tree, arrays, kind)
        index, contents = groups.to_files(arrays)
        group = f"{ARRAYS}/{'.'.join(map(slug, name))}.{secrets.token_hex(6)}"
        contents = {f"{group}/{key}": content for key, content in contents.items()}
        commit = msgspec.json.encode(_Commit(group, index, tree))
        marker = msgspec.json.encode(_Marker(groups.checksum(commit), msgspec.Raw(commit)))
        self.files.write(contents)
        return stored, marker, list(contents)

    def _verified(self, name: Name) -> tuple[_Commit, dict[str, bytes]] | None:
        """The commit and the files of its group."""
        content = self.files.read(self._marker_key(name))
        if content is None:
            return None
        try:
            marker = msgspec.json.decode(content, type=_Marker)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Damaged("its marker is not valid JSON") from None
        if groups.checksum(bytes(marker.commit)) != marker.sha256:
            raise Damaged("its marker fails its checksum")
        commit = msgspec.json.decode(marker.commit, type=_Commit)
        keys = list(commit.index.checksums)
        contents = self.files.each(self.files.read, [f"{commit.group}/{key}" for key in keys])
        return commit, groups.verified(commit.index, dict(zip(keys, contents, strict=True)))

    def _read(self, name: Name, kind: type[Value]) -> Value | None:
        found = self._verified(name)
        if found is None:
            return None
        commit, contents = found
        arrays = groups.from_files(commit.index, contents)
        try:
            return codec.decode(commit.value, arrays, kind)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{self.files.location} was written by another version of ctsid "
                f"({'/'.join(name)}: {error}). Use that version, or start a new run."
            ) from None


def slug(text: str) -> str:
    """A file name that is safe everywhere, and differs whenever the text does."""
    plain = re.sub("[^a-z0-9-]+", "_", text.lower()).strip("_")[:60]
    if plain and plain.replace("_", " ") == text:
        return plain
    return f"{plain}__{groups.checksum(text.encode(errors='backslashreplace'))[:10]}"
