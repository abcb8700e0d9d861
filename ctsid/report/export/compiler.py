"""C source to an FMU's binary, by the compiler on this machine."""

import logging
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from sys import maxsize, platform

from ctsid.errors import CtsidError, InputError

log = logging.getLogger("ctsid")

_COMPILERS = ("cc", "gcc", "clang")
# Windows has neither of the last two options, and Clang refuses them there.
_PLATFORMS = {
    "linux": ("linux", ".so", ("-fPIC", "-lm")),
    "darwin": ("darwin", ".dylib", ("-fPIC", "-lm")),
    "win32": ("win", ".dll", ()),
}


def binaries(name: str, source: str) -> dict[str, bytes]:
    """This platform's library by its place in the archive. With no compiler, there is none."""
    if platform not in _PLATFORMS or (command := _compiler()) is None:
        log.warning(
            "The FMU holds its source but no binary, which takes Linux, macOS or Windows with GCC, Clang or "
            "a compiler named in CC. Export it again there, or build it with `fmpy compile`."
        )
        return {}
    system, suffix, options = _PLATFORMS[platform]
    library = _shared_library(command, options, source, suffix)
    return {f"binaries/{system}{64 if maxsize > 2**32 else 32}/{name}{suffix}": library}


def _compiler() -> list[str] | None:
    """The command that CC names, or else the first of the usual ones."""
    if named := os.environ.get("CC", "").strip():
        try:
            command = [named] if shutil.which(named) else shlex.split(named, posix=platform != "win32")
        except ValueError:
            command = [named]
        if not shutil.which(command[0]):
            raise InputError(f"CC names {named!r} as the FMU's compiler, which was not found.")
        return command
    return next(([found] for found in map(shutil.which, _COMPILERS) if found), None)


def _shared_library(command: list[str], options: tuple[str, ...], source: str, suffix: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(source, encoding="utf-8")
        library = Path(folder, f"model{suffix}")
        # The compiler runs in the folder, so that the library holds no trace of where it was built.
        program = Path(shutil.which(command[0]) or command[0]).absolute()
        arguments = [str(program), *command[1:], "-std=c99", "-O2", "-shared", "model.c", "-o", library.name]
        try:
            done = subprocess.run(
                [*arguments, *options], cwd=folder, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise CtsidError(f"The C compiler {command[0]} could not be run: {error.strerror}.") from None
        if done.returncode or not library.exists():
            raise CtsidError(f"The C compiler {command[0]} could not build the FMU.\n{done.stderr[-2000:]}")
        return library.read_bytes()
