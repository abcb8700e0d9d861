"""Columns whose cells name a row's experiment or channel, rather than measure anything."""

import unicodedata

import numpy as np

from ctsid.data.cells import Cells, Column

_BLANK = {"nan", "None", "<NA>", "NaT"}
"""As frames and JSON spell an empty cell."""


def numbered_labels(column: Column) -> tuple[list[str], np.ndarray]:
    """The distinct labels in the order of their first rows, and each row's place among them."""
    cells = column.texts if isinstance(column, Cells) else column.tolist()
    spelt = {cell: _spelt(cell) for cell in dict.fromkeys(cells)}
    places = {label: place for place, label in enumerate(dict.fromkeys(spelt.values()))}
    numbers = {cell: places[label] for cell, label in spelt.items()}
    return list(places), np.fromiter(map(numbers.__getitem__, cells), int, len(cells))


def rows_by_label(column: Column) -> dict[str, np.ndarray]:
    """Rows with an empty cell have the empty label."""
    labels, numbers = numbered_labels(column)
    rows = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return dict(zip(labels, rows, strict=False))


def _spelt(cell: object) -> str:
    """A whole number is the same label whether or not its column was stored as floats."""
    text = unicodedata.normalize("NFKC", str(cell)).rstrip("\0").strip()
    return "" if text in _BLANK else text.removesuffix(".0") if text[:-2].lstrip("-").isdecimal() else text
