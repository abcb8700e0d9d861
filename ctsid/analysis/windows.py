"""Long runs come in windows of rows, so that memory does not grow with the record."""

from collections.abc import Iterable, Iterator

import numpy as np

_ROWS = 1024


def regrouped(windows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """In windows of one length, so that different models' runs can be set side by side."""
    held: list[np.ndarray] = []
    for window in windows:
        held.append(window)
        if sum(map(len, held)) >= _ROWS:
            rows = held[0] if len(held) == 1 else np.concatenate(held)
            *whole, rest = np.split(rows, range(_ROWS, len(rows) + 1, _ROWS))
            yield from whole
            held = [rest]
    if sum(map(len, held)):
        yield np.concatenate(held)
