"""A designed experiment: its signals, and what it should gain."""

import numpy as np
from matplotlib.axes import Axes

from ctsid.analysis.levels import Choice, position
from ctsid.report.plots import drawing
from ctsid.report.plots.drawing import BLUE, GREY, INK, ORANGE, label
from ctsid.results.design import DesignResult

MOST_GAINS = 30


def designed_signal(ax: Axes, result: DesignResult, name: Choice = 0) -> None:
    """An input, or an output with the range that the design allows for. Positions count the inputs first."""
    names, time = (*result.input_names, *result.output_names), result.time
    column = position("channel", name, names)
    if (output := column - len(result.input_names)) >= 0:
        expected, low, high = result.outputs[:, :, output]
        drawing.band(ax, time, low, high, color=BLUE, alpha=0.2, label="allowed for")
        drawing.line(ax, time, expected, color=BLUE, label="expected")
    elif result.holds[column] == "impulse":
        drawing.band(
            ax,
            np.repeat(time, 3),
            np.zeros(3 * len(time)),
            np.kron(result.inputs[:, column], [0, 1, 0]),
            0.8,
            color=INK,
        )
    else:
        twice = 1 + (result.holds[column] == "zero")
        corners = np.repeat(time, twice)[twice - 1 :]
        drawing.line(ax, corners, np.repeat(result.inputs[:, column], twice)[: len(corners)], color=INK)
    ends = [
        end
        for each in result.bounds
        if each.name == names[column] and each.given
        for end in (each.low, each.high)
    ]
    for number, end in enumerate(end for end in ends if end is not None):
        ax.axhline(
            end, color=ORANGE, linestyle="--", linewidth=0.8, label="_nolegend_" if number else "bound"
        )
    ax.set(xlabel=label(result.time_name), ylabel=label(names[column]), xlim=time[[0, -1]])
    if ends or output >= 0:
        drawing.legend(ax)


def expected_gains(ax: Axes, result: DesignResult) -> None:
    """Each interval's expected width as a share of its present one, for up to 30 parameters."""
    shown = result.parameters[:MOST_GAINS]
    heights = drawing.rows(ax, [row.name for row in shown])
    designed, random = np.array([(row.designed / row.now, row.random / row.now) for row in shown]).T
    ax.hlines(heights, designed, random, color=GREY, linewidth=0.8)
    ax.plot(random, heights, "o", color=GREY, markersize=4, label="random")
    ax.plot(designed, heights, "o", color=BLUE, markersize=5, label="designed")
    ax.set(xlim=(0, 1.05), xlabel="share of the present width")
    drawing.legend(ax)
