"""Each design's kernel, kept per process and on disk."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from ctsid.engine.kernel import KINDS, Design, kernel_source
from ctsid.tracing.machine import cache_path, loaded


@lru_cache(maxsize=512)
def compiled(design: Design) -> Callable[..., None]:
    """It takes `kernel.Arguments`, with arrays by address, and releases the GIL while it runs."""
    return loaded(kernel_path(design, ".o"), KINDS, partial(kernel_source, design), vectorise=False)


def kernel_path(design: Design, suffix: str) -> Path:
    return cache_path(design, Path(__file__), suffix)
