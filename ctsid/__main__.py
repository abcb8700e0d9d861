"""The `ctsid` command as a process of its own, also started by `python -m ctsid`."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from ctsid import cli

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Sequence[str] | None = None) -> None:
    # Numba, Dask, Prefect and matplotlib leave half a million lasting objects. By default the garbage
    # collector would search them again and again while they load, and several times more at the exit.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        cli.main(arguments, prog_name="ctsid")
    except OSError as error:
        # What the system refused where no command expects it, as when `--help` goes to a full disk.
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try it again at the exit, complain a second time, and change the exit status."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()
