"""Keeps numba from running stale machine code after an update.

Numba checks a cached function against its own file only, though the code also holds the functions that it
calls and the constants that it reads. Here the cache's file name gets a digest of every ctsid source that the
function's file imports, directly or not. `import ctsid` arranges that, so a kernel needs only `cache=True`.
"""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_CACHING = "numba.core.caching"
_ROOT = Path(__file__).parents[1]


def install() -> None:
    """Takes effect when numba is loaded, and does not load it."""
    if _CACHING in sys.modules:
        _extend(sys.modules[_CACHING])
    else:
        sys.meta_path.insert(0, _WhenLoaded())


class _WhenLoaded:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _CACHING else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                execute(module)
                _extend(module)

            spec.loader.exec_module = execute_and_extend
        return spec


def _extend(caching: Any) -> None:
    # Numba's setting for locators is an environment variable, which would reach other programs too.
    initialise = caching.CacheImpl.__init__

    def initialise_with_sources(self: Any, function: Callable[..., Any]) -> None:
        initialise(self, function)
        # Generated modules lie outside the package, under names such as ctsid_kernel_….
        if str(function.__module__).startswith(("ctsid.", "ctsid_")):
            # In the name rather than the freshness stamp, so that two installations can share a folder.
            self._filename_base += f".{_digest(Path(function.__code__.co_filename))}"

    caching.CacheImpl.__init__ = initialise_with_sources


@cache
def _digest(file: Path) -> str:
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
    modules = [
        module for module in _imported(ast.parse(source), file) if module.is_relative_to(_ROOT / "ctsid")
    ]
    files = [each for module in modules for each in (module.with_suffix(".py"), module / "__init__.py")]
    return hashlib.sha256(source).digest(), frozenset(filter(Path.is_file, files))


def _imported(node: ast.AST, file: Path) -> Iterator[Path]:
    """Each imported name as a path, which exists if the name is a module's."""
    if isinstance(node, ast.Import):
        yield from (_ROOT.joinpath(*alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = file.parents[node.level - 1] if node.level else _ROOT
        module = base.joinpath(*(node.module or "").split("."))
        yield from (module, *(module / alias.name for alias in node.names))
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse:
        return
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imported(child, file)
