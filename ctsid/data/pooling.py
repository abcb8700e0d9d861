"""Refusal of a table whose rows belong to different channels or experiments, and would be mixed."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from ctsid.data.cells import Cells
from ctsid.data.request import Request
from ctsid.data.table import Table
from ctsid.data.tags import PIVOT, heads_tags, listed, long_form
from ctsid.errors import InputError

_APART = 4
"""Repeated measurements differ no more than successive ones. This ratio of mean squares is beyond chance."""


def refuse_long_form(table: Table, request: Request) -> None:
    """Judged by the headings, so that it needs no time. Long form has a single column of values."""
    if len(signals := [name for name in table.columns if name != request.time]) != 1:
        return
    # Asking for the first values costs, so a heading is tried without them first.
    headings = [heading for heading in table.others if heads_tags(heading, (), signals[0])]
    for heading, tags in _tags(table, request, headings, lambda h, first: heads_tags(h, first, signals[0])):
        if 1 < len(np.unique(tags)) <= len(tags) / 2:
            raise long_form(heading, tags)


def refuse_pooling(
    table: Table, request: Request, kept: np.ndarray, time: np.ndarray, outputs: np.ndarray
) -> None:
    """Judged by the time, which starts again or stands still where a tag changes. It has the rows `kept`."""
    steps = np.diff(time)
    restarts = bool((steps < 0).any())
    if not restarts and np.count_nonzero(steps == 0) < 3:
        return

    def repeats(heading: str, first: list[str]) -> bool:
        return all(first) and (1 if restarts else 2) <= len(set(first)) <= len(first) / 2

    for heading, column in _tags(table, request, list(table.others), repeats):
        tags = column[kept]
        groups = np.unique(tags, return_inverse=True)[1]
        if _in_blocks(groups, steps) if restarts else _interleaved(groups, time, outputs):
            fault = "starts again for each value" if restarts else "repeats for each value"
            raise InputError(
                f"The time channel {request.time!r} {fault} of {heading!r} ({listed(tags)}), so the rows are "
                "not one record. If those are experiments, save each as a file of its own. If they are "
                f"channels in long form, {PIVOT}. If they are repeated measurements of one signal, sort the "
                "rows by time and delete that column."
            )


def _tags(
    table: Table, request: Request, headings: list[str], suits: Callable[[str, list[str]], bool]
) -> Iterator[tuple[str, np.ndarray]]:
    """The chosen rows of those columns whose first values suit."""
    chosen = {}
    for heading in headings:
        with suppress(ValueError, TypeError):
            if suits(heading, [str(cell).strip() for cell in table.others[heading].first()]):
                chosen[table.others[heading].index] = heading
    columns = {}
    with suppress(ValueError):
        columns = table.take(list(chosen)) if chosen else {}
    rows = len(next(iter(table.columns.values())))
    for index, column in columns.items():
        if len(column) == rows:
            part = column[request.rows]
            yield chosen[index], np.char.strip(np.array(part.texts, str)) if isinstance(part, Cells) else part


def _in_blocks(groups: np.ndarray, steps: np.ndarray) -> bool:
    """Whether each group's rows stand together and in order, and most groups start the time again."""
    changes, back = np.diff(groups) != 0, steps < 0
    return bool(changes.sum() == groups.max() < 2 * back.sum() + 1 and changes[back].all())


def _interleaved(groups: np.ndarray, time: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether the groups share their times, but differ more than measurements of one signal would."""
    order = np.argsort(groups, kind="stable")
    within, together = np.diff(groups[order]) == 0, np.diff(time) == 0
    if (np.diff(time[order])[within] == 0).any():
        return False
    # A step that is logged twice shares its time too, but that is a small part of any group.
    shares = np.bincount(groups, np.r_[together, False] | np.r_[False, together]) / np.bincount(groups)
    if shares[np.bincount(groups) >= 3].max(initial=0) < 0.75:
        return False
    for values in outputs.T:
        jumps, moves = np.diff(values)[together] ** 2, np.diff(values[order]) ** 2
        known = within & ~np.isnan(moves)
        counts, sums = (np.bincount(groups[order][1:][known], each) for each in (None, moves[known]))
        if (counts > 1).any() and not np.isnan(jumps).all():
            smoothest = (sums[counts > 1] / counts[counts > 1]).min()
            if np.nanmean(jumps) > min(_APART * smoothest, np.nanvar(values)):
                return True
    return False
