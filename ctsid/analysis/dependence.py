"""How errors depend on an input, and parameters on each other."""

import numpy as np

from ctsid.analysis.intervals import Interval

_MOST_GROUPS, _LEAST_GROUP = 16, 12


def by_level(levels: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, Interval]:
    """In groups of rows with like levels: their mean level, and the errors' mean and 5–95% range."""
    present = np.isfinite(levels) & (np.abs(errors) < 1e100)
    order = np.argsort(levels[present])
    levels, errors = levels[present][order], errors[present][order]
    count = int(np.clip(len(levels) // _LEAST_GROUP, 1, _MOST_GROUPS))
    # Rows of one level stay together, so that a binary input has two groups.
    marks = levels[np.arange(1, count) * len(levels) // count]
    cuts = np.union1d(
        np.searchsorted(levels, marks), np.searchsorted(levels, marks[:-1][np.diff(marks) == 0], "right")
    )
    groups = zip(np.split(levels, cuts), np.split(errors, cuts), strict=True)
    rows = [(at.mean(), own.mean(), *np.quantile(own, (0.05, 0.95))) for at, own in groups if len(at)]
    centres, *figures = np.reshape(rows, (-1, 4)).T
    return centres, Interval(*figures)


@np.errstate(all="ignore")
def correlations(draws: np.ndarray) -> np.ndarray:
    """Between the columns. One that does not vary has none."""
    return np.nan_to_num(np.atleast_2d(np.corrcoef(draws.T)))


def most_entangled(draws: np.ndarray, count: int) -> np.ndarray:
    """The columns with the strongest correlation with another, in their own order."""
    strengths = np.abs(np.tril(correlations(draws), -1))
    return np.sort(np.argsort(-(strengths + strengths.T).max(axis=0), kind="stable")[:count])
