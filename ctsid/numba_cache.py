"""Keeps cached machine code from going stale after an update, be it numba's or that of `tracing`.

Numba checks a cached function against its own file only, though the code also holds the functions that it
calls and the constants that it reads. So a cache is named after every ctsid source that the file imports.
"""

import ast
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_ROOM = 8 << 20
"""In bytes: more than all of ctsid's functions in one folder take."""
_IMPORTS = re.compile(rb"^(?:from \S+ import \([^)]*\)|from \S+ import .+|import .+)", re.MULTILINE)
"""Those at a module's top level. Parsing whole files would be felt at every start."""


def cached(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """The decorator `jit(cache=True, **options)`. Where no cache can be kept, each process compiles."""

    def compiled(function: Callable[..., Any]) -> Any:
        # Numba names the cache after the function, so two installations can also share a folder.
        with suppress(OSError):  # A generated function may have no file, and then gets no cache.
            function.__qualname__ += f"_{source_digest(Path(function.__code__.co_filename))}"
        with suppress(RuntimeError, OSError):  # Numba found no folder that it can write.
            dispatcher = jit(cache=True, **options)(function)
            # Numba would meet a full disk only at the first call, and raise there. A simulator has no stats.
            if not hasattr(dispatcher, "stats") or _has_room(dispatcher.stats.cache_path):
                return dispatcher
        return jit(cache=False, **options)(function)

    return compiled


@cache
def _has_room(folder: str) -> bool:
    """Found by writing, since the disk's free space says nothing of a quota."""
    with suppress(OSError):
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_ROOM))
        return True
    return False


@cache
def source_digest(file: Path) -> str:
    """Of the file, and of those of ctsid that it imports, directly or not."""
    found, waiting = {file}, [file]
    while waiting:
        new = _scan(waiting.pop())[1] - found
        found |= new
        waiting += new
    return hashlib.sha256(b"".join(sorted(_scan(each)[0] for each in found))).hexdigest()[:16]


@cache
def _scan(file: Path) -> tuple[bytes, frozenset[Path]]:
    """A source's digest, and the package's files that it imports."""
    source = file.read_bytes()
    modules = [module for module in _imported(source, file) if module.is_relative_to(_ROOT / "ctsid")]
    files = [each for module in modules for each in (module.with_suffix(".py"), module / "__init__.py")]
    return hashlib.sha256(source).digest(), frozenset(filter(Path.is_file, files))


def _imported(source: bytes, file: Path) -> Iterator[Path]:
    """Each imported name as a path, which exists if the name is a module's."""
    for statement in _IMPORTS.findall(source):
        if b"ctsid" not in statement and not statement.startswith(b"from ."):
            continue
        node = ast.parse(statement).body[0]
        if isinstance(node, ast.Import):
            yield from (_ROOT.joinpath(*alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else _ROOT
            module = base.joinpath(*(node.module or "").split("."))
            yield module
            if module.is_dir():
                yield from (module / alias.name for alias in node.names)
