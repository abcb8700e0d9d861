"""A model file's tables."""

import numpy as np
from matplotlib.axes import Axes

from ctsid.report.plots import drawing
from ctsid.report.plots.drawing import SERIES, label
from ctsid.results.ode import OdeResult


def table(ax: Axes, result: OdeResult, name: str) -> None:
    """The table over its first argument, with its 90% band. A second argument gives up to six curves."""
    own = result.table(name)
    curves = np.reshape(own[1:], (3, len(own.x[0]), -1))
    shown = np.unique(np.linspace(0, curves.shape[2] - 1, len(SERIES)).round().astype(int))
    for column, colour in zip(shown, SERIES, strict=False):
        estimate, low, high = curves[:, :, column]
        title = f"{own.x[1][column]:g}" if len(own.x) > 1 else None
        ax.plot(own.x[0], estimate, "o-", color=colour, linewidth=1.3, markersize=2.5, label=title)
        drawing.band(ax, own.x[0], low, high, color=colour, alpha=0.25)
    drawing.keep_near(ax, own.y.ravel())
    ax.set(xlabel="first argument" if len(own.x) > 1 else "argument", ylabel=label(name))
    if len(own.x) > 1:
        drawing.legend(ax, len(SERIES))
