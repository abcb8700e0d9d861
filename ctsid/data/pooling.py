"""Refusal of a table whose rows belong to different channels or experiments, and would be mixed."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from ctsid.data.cells import Cells, plain
from ctsid.data.labels import numbered_labels
from ctsid.data.preparation import ONE_EXPERIMENT
from ctsid.data.request import Request
from ctsid.data.table import Table
from ctsid.data.tags import heads_tags, listed, long_form, tags_advice
from ctsid.data.units import UNIT_SUFFIX
from ctsid.errors import InputError
from ctsid.quoting import command_line

_APART = 4
"""Repeated measurements differ no more than successive ones. This ratio of mean squares is beyond chance."""
_INDIVIDUALS = (
    "subject|subj|patient|participant|animal|specimen|unit|device|cell|battery(?=.)|machine|serial|id"
)
_RUNS = "experiment|exp|run|trial|test|batch"
_TIME = "t|time"


def refuse_long_form(table: Table, request: Request) -> None:
    """Judged by the headings, so that it needs no time. Long form has a single column of values."""
    if len(signals := [name for name in table.columns if name != request.time]) != 1 or _vouched(request):
        return
    # Asking for the first values costs, so a heading is tried without them first.
    headings = [heading for heading in table.others if heads_tags(heading, (), signals[0])]
    for heading, tags in _tags(table, request, headings, lambda h, first: heads_tags(h, first, signals[0])):
        if 1 < len(np.unique(tags)) <= len(tags) / 2:
            raise long_form(heading, tags, signals[0])


def refuse_pooling(
    table: Table, request: Request, kept: np.ndarray, time: np.ndarray, outputs: np.ndarray
) -> None:
    """Judged by the time, which starts again or stands still where a tag changes. It has the rows `kept`."""
    steps = np.diff(time)
    restarts = bool((steps < 0).any())
    if _vouched(request) or (not restarts and np.count_nonzero(steps == 0) < 3):
        return

    def repeats(heading: str, first: list[str]) -> bool:
        return all(first) and (1 if restarts else 2) <= len(set(first)) <= len(first) / 2

    for heading, column in _tags(table, request, list(table.others), repeats):
        tags = column[kept]
        groups = np.unique(tags, return_inverse=True)[1]
        if _in_blocks(groups, steps) if restarts else _interleaved(groups, time, outputs):
            fault = "starts again for each value" if restarts else "repeats for each value"
            long = f"If they are channels in long form, {tags_advice(heading, request.outputs[0])}. "
            long *= len(table.columns) == 2 and not request.preparation.tags
            raise InputError(
                f"The time channel {request.time!r} {fault} of {heading!r} ({listed(tags)}), so the rows are "
                f"not one record. If those are experiments, {_by(heading, request)}. "
                f"{long}If they are repeated measurements of one signal, "
                f"sort the rows by time and {_as_one(request)}."
            )


def refuse_stacking(table: Table, request: Request, *, timed: bool) -> None:
    """Judged without the time channel: by a label's heading, or by a clock that nobody asked for."""
    if _vouched(request):
        return
    restarts = None if timed else _restarts(table, request)

    def suspect(heading: str) -> bool:
        return restarts is not None or _heads(_INDIVIDUALS, heading) or _heads(_RUNS, heading)

    def labels(heading: str, first: list[str]) -> bool:
        return not any(re.search(r"^-?\d*[.,]\d*[1-9]", cell) for cell in first)

    for heading, tags in _tags(table, request, list(filter(suspect, table.others)), labels):
        names, groups = numbered_labels(tags)
        changes = np.diff(groups) != 0
        if not 1 < len({*names} - {""}) <= len(tags) / 2:
            continue
        # Runs that follow each other on one clock are one record of the rig.
        stacked_runs = _heads(_RUNS, heading) and not timed and changes.sum() == len(names) - 1
        restarted = restarts is not None and _in_blocks(groups, restarts)
        if _heads(_INDIVIDUALS, heading) or stacked_runs or restarted:
            raise InputError(
                f"The column {heading!r} ({listed(tags)}) shows that the rows come from different "
                f"experiments. To fit them as such, {_by(heading, request)}. If they are one record after "
                f"all, {_as_one(request)}."
            )


def _heads(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(rf"({pattern})[ _.]?(id|no\.?|nr|num(ber)?|name|#)?", plain(heading)))


def _restarts(table: Table, request: Request) -> np.ndarray | None:
    """The steps of a column that is headed as the time, if they run backwards anywhere."""
    headings = [heading for heading in table.others if _heads(_TIME, UNIT_SUFFIX.sub("", heading))]
    # Reading it costs, and only another column could show where an experiment ends.
    for _, time in _tags(table, request, headings[:1] * (len(table.others) > 1), lambda *_: True):
        with suppress(ValueError):
            if ((steps := np.diff(time.astype(float))) < 0).any():
                return steps
    return None


def _vouched(request: Request) -> bool:
    return request.preparation.by == ONE_EXPERIMENT


def _by(heading: str, request: Request) -> str:
    if by := request.preparation.splits_by:
        return f"give --by a column that joins {by!r} and {heading!r}"
    return f"give --by {command_line(heading)}"


def _as_one(request: Request) -> str:
    return "delete that column" if request.preparation.splits_by else f"give --by {ONE_EXPERIMENT}"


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
