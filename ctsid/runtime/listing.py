"""What is in a folder or under an S3 prefix."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ctsid.data.locations import Store

_BEING_WRITTEN = re.compile(r".*#[0-9]+")
"""obstore's name for a local file until it is whole."""


class FolderListing:
    """obstore would fail a whole listing over one name with a control character, or in another encoding."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files_below(self, key: str) -> Iterator[str]:
        try:
            entries = self._entries(key)
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            child = f"{key}/{entry.name}" if key else entry.name
            yield from self.files_below(child) if entry.is_dir(follow_symlinks=False) else [child]

    def folders(self) -> list[str]:
        return [entry.name for entry in self._entries() if entry.is_dir()]

    def tags(self) -> dict[str, str]:
        """For each file directly inside, a text that rewriting it changes."""
        tags = {}
        for entry in self._entries():
            try:
                status = entry.stat()
            except FileNotFoundError:  # A broken link, or a file that has just been renamed.
                continue
            if entry.is_file():
                # As obstore words it, since refits have stored such tags.
                e_tag = f"{status.st_ino:x}-{status.st_mtime_ns // 1000:x}-{status.st_size:x}"
                tags[entry.name] = f'"{e_tag}" {status.st_size}'
        return tags

    def _entries(self, key: str = "") -> list[os.DirEntry[str]]:
        with os.scandir(self._folder / key) as entries:
            return [entry for entry in entries if entry.is_dir() or not _BEING_WRITTEN.fullmatch(entry.name)]


class BucketListing:
    """S3 has no folders. Consoles and other tools make one as an empty object, whose key ends in a slash."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def files_below(self, key: str) -> Iterator[str]:
        # obstore drops the slash, so only its size tells such an object from a file.
        pages = self._store.list(key, chunk_size=1000)
        return (entry["path"] for page in pages for entry in page if entry["size"])

    def folders(self) -> list[str]:
        return list(self._store.list_with_delimiter()["common_prefixes"])

    def tags(self) -> dict[str, str]:
        objects = self._store.list_with_delimiter()["objects"]
        return {entry["path"]: f"{entry['e_tag']} {entry['size']}" for entry in objects if entry["path"]}
