"""C source to a shared library, by the compiler on this machine."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from ctsid.errors import CtsidError, InputError

_COMPILERS = ("cc", "gcc", "clang")
_OPTIONS = ("-std=c99", "-O2", "-shared", "-fPIC", "-fvisibility=hidden")
"""With its symbols hidden, one library cannot take the place of another's functions in the same program."""


def compiler() -> list[str]:
    """The command that CC names, or else the first of the usual ones."""
    if named := os.environ.get("CC", "").strip():
        try:
            command = [named] if shutil.which(named) else shlex.split(named)
        except ValueError:
            command = [named]
        if not shutil.which(command[0]):
            raise InputError(f"An FMU needs a C compiler, and CC names {named!r}, which was not found.")
        return command
    for found in filter(None, map(shutil.which, _COMPILERS)):
        return [found]
    raise InputError(
        f"An FMU needs a C compiler, and none of {', '.join(_COMPILERS)} is on the PATH. "
        "Install GCC or Clang, or name one in the environment variable CC."
    )


def shared_library(command: list[str], source: str, suffix: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(source, encoding="utf-8")
        library = Path(folder, f"model{suffix}")
        # The compiler runs in the folder, so that the library holds no trace of where it was built.
        program = Path(shutil.which(command[0]) or command[0]).absolute()
        arguments = [str(program), *command[1:], *_OPTIONS, "model.c", "-o", library.name, "-lm"]
        try:
            done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise CtsidError(f"The C compiler {command[0]} could not be run: {error.strerror}.") from None
        if done.returncode or not library.exists():
            raise CtsidError(f"The C compiler {command[0]} could not build the FMU.\n{done.stderr[-2000:]}")
        return library.read_bytes()
