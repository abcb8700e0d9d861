"""How an ODE's terms and order were chosen."""

import re
from collections.abc import Sized
from itertools import pairwise, starmap
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes

from ctsid.analysis.levels import Choice, position
from ctsid.errors import InputError
from ctsid.model.family import order_label
from ctsid.report.plots import drawing
from ctsid.report.plots.drawing import BLUE, GREY, INK, ORANGE, label
from ctsid.report.text import counted
from ctsid.report.typesetting import short_names
from ctsid.results.ode import OdeResult
from ctsid.results.terms import Structure, TermTest

MOST_ROWS = 14

Found = TypeVar("Found", bound=Sized)


def by_clarity(result: OdeResult) -> list[TermTest]:
    """The superset's candidates, starting with the one whose interval is furthest from zero."""
    return sorted(result.selection.superset, key=lambda t: -abs(t.q05 + t.q95) / (t.q95 - t.q05 or np.inf))


def quantile_tests(ax: Axes, result: OdeResult, *, most: int = MOST_ROWS) -> None:
    """The 5% to 95% range of the `most` clearest candidates. Those that exclude zero are blue."""
    tests = _required(by_clarity(result), "quantile tests")[:most]
    ends = np.array([(test.q05, test.q95) for test in tests])
    ends /= np.maximum(np.abs(ends).max(axis=1, keepdims=True), 1e-300)
    colours = [BLUE if test.significant else GREY for test in tests]
    ax.hlines(
        drawing.rows(ax, [_brief(result, test.name) for test in tests]),
        ends[:, 0],
        ends[:, 1],
        colors=colours,
        linewidth=4,
    )
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set(xlabel="5–95% range, scaled", xlim=(-1.08, 1.08))


def quantile_test(ax: Axes, result: OdeResult, term: Choice = 0) -> None:
    """One candidate's distribution function. The test keeps it if zero is outside the two orange limits."""
    test, draws = _candidate(result, term)
    levels = np.linspace(0, 1, 101)
    ax.plot(np.quantile(draws, levels), levels, color=BLUE, linewidth=1.4)
    for level in (0.05, 0.95):
        ax.axhline(level, color=GREY, linewidth=0.7, linestyle="--")
    _limits(ax, test)
    ax.set(ylabel="cumulative probability", ylim=(0, 1))


def candidate(ax: Axes, result: OdeResult, term: Choice = 0) -> None:
    """One candidate's histogram in the superset, with its quantiles and, where in view, its prior's width."""
    test, draws = _candidate(result, term)
    ax.stairs(*np.histogram(draws, 20), fill=True, color=BLUE, alpha=0.45)
    if test.prior_half_width < 4 * np.abs(draws).max():
        for side, name in ((-1, None), (1, "prior")):
            ax.axvline(side * test.prior_half_width, color=INK, linewidth=1.2, linestyle=":", label=name)
    _limits(ax, test)
    ax.set_ylabel("particles")


def cha_srihari(ax: Axes, result: OdeResult, *, most: int = MOST_ROWS) -> None:
    """The second pool in the order in which the two-stage method tries it. The model's terms are blue."""
    pool = _required([test for test in result.selection.superset if test.pool == 2], "second pool")
    tests = sorted(pool, key=lambda test: -test.cha_srihari)[:most]
    _term_bars(ax, result, {test.name: test.cha_srihari for test in tests}, "distance from prior")


def inclusion(ax: Axes, result: OdeResult, *, most: int = MOST_ROWS) -> None:
    """The probability that each of the `most` likeliest candidates belongs. The model's own are blue."""
    chances = _required(result.selection.inclusion, "inclusion probabilities")
    likeliest = dict(sorted(chances.items(), key=lambda pair: -pair[1])[:most])
    _term_bars(ax, result, likeliest, "probability")
    ax.set_xlim(0, 1)


def bic_path(ax: Axes, result: OdeResult, *, most: int = MOST_ROWS) -> None:
    """The search's last steps in blue, then the runners-up in grey, in at most `most` rows.

    A step is named by how it differs from the one before, and a runner-up by how it differs from the last.
    """
    path = _required(result.selection.path, "search path")
    others = result.selection.runners_up[: most // 2]
    steps = [f"start: {counted(len(path[0].terms), 'term')}", *starmap(_short_change, pairwise(path))]
    steps = steps[len(others) - most :]
    labels = steps + [f"or {_short_change(path[-1], other)}" for other in others]
    heights = drawing.rows(ax, [_brief(result, text) for text in labels])
    scores = np.array([structure.bic for structure in (*path, *others)])
    excess = drawing.drawable(scores - scores.min())[-len(heights) :]
    ax.plot(excess[: len(steps)], heights[: len(steps)], "o-", color=BLUE, markersize=4)
    ax.plot(excess[len(steps) :], heights[len(steps) :], "o", color=GREY, markersize=4)
    ax.set_xlabel("BIC above the best")


def changes(before: Structure, after: Structure) -> list[str]:
    added = [f"+ {name}" for name in after.terms if name not in before.terms]
    return added + [f"− {name}" for name in before.terms if name not in after.terms]


def order_evidence(ax: Axes, result: OdeResult) -> None:
    """Each order's probability. The chosen one is blue."""
    chances = _required(result.order_probabilities, "orders to compare")
    chosen = [order == order_label(result.document.orders) for order in chances]
    named = {f"order {order}: {chance:.1%}": chance for order, chance in chances.items()}
    drawing.bars(ax, named, chosen, "probability")
    ax.set_xlim(0, 1)


def _short_change(before: Structure, after: Structure) -> str:
    listed = changes(before, after)
    return (" ".join(listed) or "refitted") if len(listed) < 3 else f"{len(listed)} changes"


def _term_bars(ax: Axes, result: OdeResult, values: dict[str, float], xlabel: str) -> None:
    labelled = {_brief(result, name): value for name, value in values.items()}
    drawing.bars(ax, labelled, [name in result.posterior_names for name in values], xlabel)


def _brief(result: OdeResult, text: str) -> str:
    """The text with the equation's symbols for long names. Cut to a label's length, those all look alike."""
    symbols = short_names(result.model.vocabulary)
    if not symbols:
        return text
    longest_first = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
    return re.sub(longest_first, lambda name: symbols[name[0]], text)


def _required(found: Found, what: str) -> Found:
    if not len(found):
        raise InputError(f"This result has no {what}: its method or settings leave that step out.")
    return found


def _candidate(result: OdeResult, term: Choice) -> tuple[TermTest, np.ndarray]:
    tests, draws = result.selection.superset, result.selection.superset_draws
    _required(() if draws is None else tests, "population on all candidates")
    assert draws is not None
    column = position("candidate", term, [test.name for test in tests])
    return tests[column], draws[:, column]


def _limits(ax: Axes, test: TermTest) -> None:
    ax.axvline(0, color=INK, linewidth=0.8, label="zero")
    ax.axvline(test.q05, color=ORANGE, linewidth=1.1, label="5% and 95%")
    ax.axvline(test.q95, color=ORANGE, linewidth=1.1)
    ax.set_xlabel(f"coefficient of {label(test.name, 20)}")
    drawing.legend(ax)
