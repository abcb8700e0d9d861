"""How the sampler went from the prior to the posterior."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ctsid.numerics.priors import PriorVector
from ctsid.report.plots import drawing
from ctsid.report.plots.drawing import BLUE, GREY, INK, ORANGE, Choice, label, position
from ctsid.report.posterior import sample_of
from ctsid.results.ode import OdeResult

_MOST_GENERATIONS = 10
_BINS = 48
_SMOOTHING = np.exp(-0.5 * (np.arange(-6, 7) / 2.2) ** 2)


def generations(ax: Axes, result: OdeResult, parameter: Choice = 0, *, truth: float | None = None) -> None:
    """One parameter's prior, its density in up to ten generations, and its posterior.

    `parameter` is one of `result.posterior_names`. A known `truth` is marked.
    """
    populations = [generation.population for generation in sample_of(result).generations]
    column = position("parameter", parameter, result.posterior_names)
    shown = np.unique(np.linspace(0, len(populations) - 1, _MOST_GENERATIONS).round().astype(int))[:-1]
    earlier = [density(populations[i].particles[:, column], populations[i].weights) for i in shown]
    # The model's draws are the last generation's, but widened wherever the intervals were.
    last = density(result.model.draws[:, column], np.ones(len(result.model.draws)))
    reached = np.concatenate([curve[:, 0] for curve in (*earlier, last)])
    values = np.linspace(reached.min(), reached.max(), 120)
    own = result.model.family.parameters[np.flatnonzero(result.model.fit.free)[column]]
    heights = np.exp(PriorVector([own.prior]).log_density(values[:, None]))
    ax.plot(values, heights, ":", color=INK, linewidth=1.3, label="prior", zorder=3, clip_on=False)
    if earlier:
        shades = [(GREY, alpha) for alpha in np.linspace(1, 0.35, len(earlier))[::-1]]
        ax.add_collection(LineCollection(earlier, colors=shades, linewidths=1, label="earlier"))
    ax.fill_between(*last.T, color=(BLUE, 0.25), edgecolor=BLUE, linewidth=1.2, label="posterior")
    if truth is not None:
        ax.axvline(truth, color=ORANGE, linewidth=1.2, label="truth")
    ax.set_ylim(bottom=0)
    quantity = f"coefficient of {label(own.name, 20)}" if own.kind == "term" else label(own.name)
    ax.set(xlabel=quantity, ylabel="density", yticks=[])
    drawing.legend(ax)


def schedule(ax: Axes, result: OdeResult) -> None:
    """The threshold in each generation or, for the default method, the kernel's width over the noise's."""
    thresholds = np.array([generation.threshold for generation in sample_of(result).generations])
    ax.plot(np.arange(len(thresholds)) + 1, drawing.drawable(thresholds), "o-", color=BLUE, markersize=4)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="generation", ylabel="kernel width" if result.method == "auto" else "threshold")


def density(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(points, 2): a smoothed histogram. It is mirrored at its ends, so a pile against a bound stays one."""
    low, high = np.quantile(values, (0.001, 0.999), weights=weights, method="inverted_cdf")
    margin = max(1e-9 * max(abs(low), abs(high)) - (high - low), 0)
    heights, edges = np.histogram(values, _BINS, (low - margin, high + margin), weights=weights, density=True)
    padded = np.pad(heights, len(_SMOOTHING) // 2, mode="symmetric")
    smooth = np.convolve(padded, _SMOOTHING / _SMOOTHING.sum(), "valid")
    return np.column_stack([np.linspace(edges[0], edges[-1], _BINS), smooth])
