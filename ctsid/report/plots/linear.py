"""A linearised model's Bode plot and poles."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ctsid.report.plots import drawing
from ctsid.report.plots.drawing import BLUE, GREY, ORANGE, Choice, label, position

if TYPE_CHECKING:
    from ctsid.analysis.linear import Linear


def gain(ax: Axes, linear: "Linear", *, output: Choice = 0, input: Choice = 0) -> None:
    """The upper half of a Bode plot, from one input to one output."""
    frequencies, response, _ = _response(ax, linear, output, input)
    with np.errstate(divide="ignore"):
        ax.plot(frequencies, drawing.drawable(20 * np.log10(np.abs(response))), color=BLUE, linewidth=1.4)
    ax.set_ylabel("gain in dB")


def phase(ax: Axes, linear: "Linear", *, output: Choice = 0, input: Choice = 0) -> None:
    """The lower half of a Bode plot, dead time included."""
    frequencies, response, delay = _response(ax, linear, output, input)
    # A dead time turns the phase faster than unwrapping could follow.
    lag = frequencies * delay
    angles = np.unwrap(np.angle(response * np.exp(1j * lag))) - lag
    ax.plot(frequencies, np.degrees(angles), color=BLUE, linewidth=1.4)
    ax.set_ylabel("phase in degrees")


def poles(ax: Axes, linear: "Linear") -> None:
    """The poles, with the edge of stability: the imaginary axis, or the unit circle."""
    if linear.discrete:
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 121))
        ax.plot(circle.real, circle.imag, color=GREY, linewidth=1)
        ax.set_aspect("equal", "datalim")
    else:
        ax.axvline(0, color=GREY, linewidth=1)
    ax.plot(linear.poles.real, linear.poles.imag, "x", color=BLUE if linear.stable else ORANGE, mew=1.6)
    ax.margins(0.12)
    ax.set(xlabel="real part", ylabel="imaginary part")


def _response(
    ax: Axes, linear: "Linear", output: Choice, input: Choice
) -> tuple[np.ndarray, np.ndarray, float]:
    row = position("output", output, list(linear.outputs))
    column = position("input", input, list(linear.inputs))
    frequencies = linear.frequencies()
    ax.set_xscale("log")
    ax.minorticks_off()
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlim(frequencies[0], frequencies[-1])
    ax.set_xlabel(f"frequency in rad per {label(linear.time_unit)}")
    return frequencies, linear.response(frequencies)[:, row, column], float(linear.delays[column])
