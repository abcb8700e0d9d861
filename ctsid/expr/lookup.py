"""The function `table(x, x1, ..., xn, y1, ..., yn)`: straight between its points, and level beyond them.

The points' places are rising numbers, and their values are any expressions. So a table of two arguments is a
table of tables.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

TABLES = ("table", "table_slope")
Part = TypeVar("Part")


def places_and_values(points: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
    """From the arguments after the first."""
    return points[: len(points) // 2], points[len(points) // 2 :]


def pieces(points: Sequence[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Each straight piece's two ends, its first value and its slope."""
    for (left, first), (right, last) in pairwise(zip(*places_and_values(points), strict=True)):
        yield left, right, first, (last - first) / (right - left)


def table(x: Any, *points: Any) -> Any:
    rises = (slope * (np.clip(x, left, right) - left) for left, right, _, slope in pieces(points))
    return sum(rises, places_and_values(points)[1][0])


def table_slope(x: Any, *points: Any) -> Any:
    """At a point, that of the piece which follows; at the last, that of the last piece."""
    own: Any = 0.0
    for left, _, _, slope in pieces(points):
        own = np.where(x >= left, slope, own)
    return np.where(x > places_and_values(points)[0][-1], 0.0, own)
