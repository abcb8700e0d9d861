"""A plot as inline SVG, sized for the page."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctsid.report.plots.drawing import INK, legend

_FONT_SIZE = 9.0
_PANEL, _HALF, _FULL = 250.0, 400.0, 768.0
"""Widths in points: a third of the page, which is also a whole phone; about half; and all of it."""

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": _FONT_SIZE,
    "legend.fontsize": 8,
    "axes.titley": 1.0,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#b6bdc6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.offset_threshold": 6,
    **{
        f"{axis}tick.{part}": value
        for axis in "xy"
        for part, value in (("color", "#5b6470"), ("labelsize", 8))
    },
}

_ONE_AT_A_TIME = threading.Lock()


class Chart(NamedTuple):
    caption: str
    draw: Callable[[Axes], None]
    wide: bool = False
    height: float = 105.0
    """Of the axes, in points."""
    square: bool = False
    """Its height follows its width, and if it is wide it takes half of the page."""


@contextmanager
def page_style() -> Iterator[None]:
    """matplotlib's settings are global, so the user's are put back, and threads take turns."""
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # The browser sets the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def drawn(chart: Chart, number: int) -> list[Markup]:
    """The chart at a panel's width and, before that if it is wide, at the page's."""
    figure = Figure()
    canvas = FigureCanvasSVG(figure)
    ax = figure.add_axes((0.2, 0.2, 0.7, 0.7))
    chart.draw(ax)
    pictures = []
    for width in (_HALF if chart.square else _FULL, _PANEL) if chart.wide else (_PANEL,):
        _lay_out(figure, ax, width, 0.72 * width if chart.square else chart.height)
        # Clip paths are named by a salted hash, and each picture on the page needs its own.
        matplotlib.rcParams["svg.hashsalt"] = f"{number} {width}"
        text = io.StringIO()
        canvas.print_svg(text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        pictures.append(_inline(text.getvalue(), chart.caption))
    return pictures


def _lay_out(figure: Figure, ax: Axes, width: float, height: float) -> None:
    """Margins from the labels' lengths. matplotlib's own layout would take three times as long."""
    height = max(height, 1.15 * _text_width(ax.get_ylabel()) - 20)
    _thin_ticks(ax.yaxis, 5 if height > 120 else 4)
    left = 9 + _widest_tick(ax.yaxis) + 16 * bool(ax.get_ylabel())
    top, bottom, right = 12.0, 33.0, 16.0
    if entries := ax.get_legend():
        top += _fit_legend(ax, [text.get_text() for text in entries.get_texts()], width - right)
    for intervals in range(9 if width == _FULL else 5, 0, -1):
        _thin_ticks(ax.xaxis, intervals)
        if intervals * (_widest_tick(ax.xaxis) + 14) < width - left - right:
            break
    bottom += 10 * bool(ax.xaxis.get_major_formatter().get_offset())
    total = height + top + bottom
    figure.set_size_inches(width / 72, total / 72)
    ax.set_position((left / width, bottom / total, 1 - (left + right) / width, height / total))
    # Fixed places spare a measurement of every tick label, and keep clear of an offset such as 1e-5.
    ax.xaxis.set_label_coords(0.5, (12 - bottom) / height)
    ax.yaxis.set_label_coords(12 / width, (bottom + height / 2) / total, figure.transFigure)


def _thin_ticks(axis: Axis, intervals: int) -> None:
    if isinstance(locator := axis.get_major_locator(), MaxNLocator):
        locator.set_params(nbins=intervals)


def _widest_tick(axis: Axis) -> float:
    labels = axis.get_major_formatter().format_ticks(axis.get_majorticklocs().tolist())
    return max(map(_text_width, labels), default=0)


def _fit_legend(ax: Axes, labels: list[str], room: float) -> float:
    """Set the legend in as many columns as fit, and return the height that it needs."""
    widths = [22 + _text_width(text) for text in labels]
    room -= 30 * bool(ax.yaxis.get_major_formatter().get_offset())
    columns = len(labels) if sum(widths) < room else max(int(room // max(widths)), 1)
    legend(ax, columns)
    return 12.0 * -(-len(labels) // columns) - 6


def _text_width(text: str) -> float:
    """In points, generously. East Asian characters are square."""
    return sum(8.0 if ord(c) > 0x2E80 or c in "mwMW%" else 5.6 if c.isupper() else 4.9 for c in text)


def _inline(svg: str, caption: str) -> Markup:
    _, box, body = re.split(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg)
    body = re.sub(r'<g id="[^"]*"', "<g", re.sub(r"<style.*?</style>", "", body))
    # A hundredth of a point is finer than any screen, and takes half the space.
    body = re.sub(r'<path [^>]*?d="M[^"]*"|<use [^>]*? y="[^"]*"', lambda path: _shortened(path[0]), body)
    return Markup('<svg role="img" aria-label="{}" ').format(caption) + Markup(f"{box}>{body}")


def _shortened(path: str) -> str:
    return re.sub(r"(?<=\.\d\d)\d+|\n", "", path)
