"""Writing a user's file in one step, while keeping what writing into it would keep."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ctsid.data.authorship import record_output, require_own
from ctsid.data.locations import Location, is_remote, write_file
from ctsid.errors import InputError

_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def real_path(location: Location) -> Path:
    """The local file that a path stands for, at the end of any symbolic links."""
    return Path(os.path.realpath(Path(location).expanduser()))


def require_replaceable(location: Location) -> None:
    """Refuse a local path that is impossible, or that names anything but a writable file."""
    if is_remote(location):
        return
    with _explained(location), suppress(FileNotFoundError):
        mode = Path(location).expanduser().stat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"{location} is {'a folder, ' * stat.S_ISDIR(mode)}not a regular file.")
        # A rename asks nobody's leave, and `access` alone lets root write anything.
        if not mode & _ANY_WRITER or not os.access(real_path(location), os.W_OK):
            raise InputError(f"{location} is read-only. Choose another file, or make it writable.")


def replace_file(location: Location, content: bytes, *, force: bool) -> None:
    """Only `force` replaces a file that ctsid did not write. A failure leaves the old file whole."""
    require_replaceable(location)
    if not force:
        require_own(location, content)
    (write_file if is_remote(location) else _write_locally)(location, content)
    record_output(content)


def _write_locally(location: Location, content: bytes) -> None:
    """A link is followed, and the file keeps its mode and owner."""
    with _explained(location):
        target = real_path(location)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".ctsid-{secrets.token_hex(6)}")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    _inherit(draft, target)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _inherit(draft: Path, target: Path) -> None:
    status = target.stat()
    if hasattr(os, "chown"):
        # Apart, because a member of the group may set that, but only root may give a file away.
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, *owner)
    shutil.copystat(target, draft)


@contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {location}: {error.strerror}.") from None
