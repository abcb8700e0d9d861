"""A scan for dead times by regression, since a fit finds only those nearby."""

from collections.abc import Callable, Sequence

import numpy as np

from ctsid.numerics import factorising

_NEARLY_BEST, _CLEARLY_BETTER = 0.02, 0.1
"""In the logarithm of the squared error."""
_BY_CHANCE = 24.0
"""The deviance that the best of many useless dead times may gain."""


def scan_dead_times(
    targets: np.ndarray,
    known: np.ndarray,
    delayed: Callable[[int, float], np.ndarray],
    trials: Sequence[Sequence[float]],
) -> list[float]:
    """Each input's dead time, out of its `trials`. The first stands unless another is clearly better.

    The (rows, outputs) targets are regressed on the `known` columns and on one column for each input: the
    best of the (rows, alternatives) that `delayed` gives for that input and dead time.
    """
    delays = [own[0] for own in trials]
    columns = [delayed(index, delay)[:, 0] for index, delay in enumerate(delays)]
    # A weak input's dead time may show only once a stronger one's is known.
    for index in [*range(len(trials))] * min(len(trials), 2):
        others = np.column_stack([np.ones(len(targets)), known, *columns[:index], *columns[index + 1 :]])
        vectors, sizes, _ = factorising.svd(others / (np.linalg.norm(others, axis=0) + 1e-300), False)
        basis = vectors[:, sizes > 1e-10]
        left, misfits = targets - basis @ (basis.T @ targets), []
        for delay in trials[index]:
            own = delayed(index, delay)
            new = own - basis @ (basis.T @ own)
            energies = np.outer(np.sum(new**2 + 1e-16 * own**2, axis=0), np.sum(left**2, axis=0))
            explained = (new.T @ left) ** 2 / (energies + 1e-300)
            misfits.append(np.log(np.maximum(1 - explained, 1e-12)).sum(axis=1))
        least = np.min(misfits, axis=1)
        # A periodic input fits equally well a period later: take the first delay that is nearly best.
        best = int(np.argmax(least <= least.min() + _NEARLY_BEST))
        best *= least[best] < least[0] - max(_CLEARLY_BETTER, _BY_CHANCE / len(targets))
        delays[index] = trials[index][best]
        columns[index] = delayed(index, delays[index])[:, np.argmin(misfits[best])]
    return delays
