"""What the plots share: colours, labels, and lines that stay light however long the record is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ctsid.errors import InputError, unknown_name
from ctsid.expr.printing import one_line

BLUE, ORANGE, GREY, SLATE, INK = "#1f63b5", "#d9540b", "#98a1ad", "#858b93", "#252b33"
SERIES = (BLUE, ORANGE, "#12876a", "#a1449b", "#a88400", "#39a6d6")

Choice = int | str
"""A channel, parameter or term, by its name or its position."""

_LONGEST_LABEL = 26
_COLUMNS = 600
"""A long signal is drawn as its least and greatest value in each of this many stretches."""


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's text for matplotlib: on one line, short, and never taken for mathematics."""
    text = one_line(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def position(kind: str, choice: Choice, names: Sequence[str]) -> int:
    if isinstance(choice, str):
        if choice not in names:
            raise unknown_name(kind, choice, names)
        return names.index(choice)
    return numbered(kind, choice, len(names))


def numbered(kind: str, number: int, count: int) -> int:
    if not 0 <= number < count:
        raise InputError(f"There is no {kind} number {number}: there are {count}, counted from 0.")
    return number


def legend(ax: Axes, columns: int = 4) -> None:
    """Above the axes, where it hides no data. Unlike matplotlib's default, a name may start with `_`."""
    artists = [a for a in ax.get_children() if a.get_label() and not str(a.get_label()).startswith("_child")]
    named = [a for a in artists if a.get_label() != "_nolegend_" and a not in (ax.xaxis, ax.yaxis)]
    layout = {"ncols": columns, "handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.0}
    labels = [str(artist.get_label()) for artist in named]
    ax.legend(named, labels, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0, **layout)


def line(ax: Axes, time: np.ndarray, values: np.ndarray, linewidth: float = 1.0, **style: Any) -> None:
    if len(time) > 4 * _COLUMNS:
        band(ax, time, values, values, linewidth=0.8, **style)
    else:
        ax.plot(time, drawable(values), linewidth=linewidth, **style)


def samples(ax: Axes, time: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """Measurements: dots where they are few or far between, which a line would not show."""
    present = np.isfinite(values)
    if present.sum() <= 300:
        ax.plot(time[present], values[present], "o", markersize=2.5, markeredgewidth=0, **style)
    else:
        kept = present if present.mean() < 0.9 else slice(None)
        line(ax, time[kept], values[kept], linewidth=0.8, **style)


def band(
    ax: Axes, time: np.ndarray, low: np.ndarray, high: np.ndarray, linewidth: float = 0.0, **style: Any
) -> None:
    if len(time) > 2 * _COLUMNS:
        starts = np.linspace(0, len(time), _COLUMNS, endpoint=False).astype(int)
        low, high = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
        time = np.append(time[starts[:-1]], time[-1])
    ax.fill_between(time, drawable(low), drawable(high), linewidth=linewidth, **style)


def drawable(values: np.ndarray) -> np.ndarray:
    """A diverging run's last finite values would overflow matplotlib's transforms."""
    return np.where(np.abs(values) < 1e100, values, np.nan)


def rows(ax: Axes, names: Sequence[str]) -> np.ndarray:
    """Label one row for each name, from the top down, and return the rows' heights."""
    heights = np.arange(len(names))
    ax.set_yticks(heights, [label(name) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return heights


def bars(ax: Axes, values: dict[str, float], marked: Sequence[bool], xlabel: str) -> None:
    """A row for each name. The marked ones are blue."""
    colours = [BLUE if mark else GREY for mark in marked]
    ax.hlines(rows(ax, list(values)), 0, list(values.values()), colors=colours, linewidth=8, capstyle="butt")
    ax.set_xlim(left=0)
    ax.set_xlabel(xlabel)
