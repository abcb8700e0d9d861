"""The versions that decide a result's bits."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata

LIBRARIES = ("numpy", "scipy", "numba", "llvmlite")


@cache
def installed() -> dict[str, str]:
    found = {}
    for name in ("ctsid", *LIBRARIES):
        with suppress(metadata.PackageNotFoundError):  # A checkout may run without being installed.
            found[name] = metadata.version(name)
    return found | {"python": platform.python_version()}


def differing(theirs: Mapping[str, str | None], own: Mapping[str, str | None]) -> str:
    """In words, those of `theirs` that are not the same in `own`. Empty if there is none."""
    return ", ".join(
        f"{name} {version} (here {own.get(name)})"
        for name, version in theirs.items()
        if version != own.get(name)
    )
