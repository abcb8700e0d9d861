"""Long searches in short slices, because Python cannot act on Ctrl-C while a kernel runs."""

import threading
import time
from collections.abc import Iterator

_SECONDS = 0.1
_MOST_GROWTH = 16


def slices(total: int, first: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover `total` steps. The first has `first`; later ones follow the clock.

    A kernel keeps all of its state between slices, so where they end changes no result.
    """
    start, size = 0, max(first, 1)
    while start < total:
        # Ctrl-C reaches only the main thread, whose exit would wait for a search on a worker thread.
        if not any(thread.is_alive() and not thread.daemon for thread in threading.enumerate()):
            raise RuntimeError("The search was given up, because the program is ending.")
        stop, began = min(start + size, total), time.perf_counter()
        yield start, stop
        seconds = max(time.perf_counter() - began, _SECONDS / _MOST_GROWTH)
        start, size = stop, max(int(size * _SECONDS / seconds), 1)
