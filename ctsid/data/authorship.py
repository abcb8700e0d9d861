"""Whether ctsid wrote a file, and nobody has changed it since.

A CSV table has no room for a mark, and a mark would outlast an edit. So the digest of each output is kept in
the user's state folder. It goes by content, so a file may move. Where the digests are lost, no file is.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from ctsid.data.locations import Location, file_exists, read_file
from ctsid.errors import InputError


def require_own(location: Location, new: bytes = b"") -> None:
    """Refuse a file that ctsid did not write, unless it is empty or holds the `new` content already."""
    try:
        old = read_file(location) if file_exists(location) else b""
    except InputError as error:
        raise InputError(
            f"Cannot tell whether {location} is a file of yours. {error} Add --force to write it anyway."
        ) from None
    if old not in (b"", new) and not _is_recorded(old):
        raise InputError(
            f"{location} exists, and ctsid has no record of writing it as it is now. "
            "Choose another file, or add --force to replace it."
        )


def record_output(content: bytes) -> None:
    with suppress(OSError):  # A home folder that cannot be written must not stop the output itself.
        entry = _entry(content)
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.touch()


def _is_recorded(content: bytes) -> bool:
    with suppress(OSError):
        return _entry(content).exists()
    return False


def _entry(content: bytes) -> Path:
    return user_state_path("ctsid") / "outputs" / hashlib.sha256(content).hexdigest()
