"""What a posterior leaves open: separate modes, and combinations that alone are determined."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from ctsid.numerics import factorising
from ctsid.numerics.priors import Prior

_MOST_DRAWS = 400
_NEIGHBOURS = 8
_LEAST_SHARE = 0.02
_LOOSE = 0.3
"""A parameter is loose if its quartiles lie further apart than this share of its size."""
_TIGHTER = 5.0
"""A combination is determined if it is this many times tighter than its members would make it."""
_SHARED_WIDTH = 0.25
"""The least share of its prior's width that a combination leaves to its widest member: 1/√n for n alike."""
_AT_A_BOUND = 0.1
"""Draws reach a bound if they come within this share of their quartiles' distance."""


def modes_of(draws: np.ndarray) -> list[np.ndarray]:
    """Masks of the groups of draws that empty space separates, the largest first."""
    points = straightened(draws, draws)
    points = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    anchors = np.unique(points[:_MOST_DRAWS], axis=0)
    gaps = squareform(pdist(anchors))
    reach = np.maximum(np.sort(gaps, axis=1)[:, min(_NEIGHBOURS, len(anchors) - 1)], 0.4)
    # A lone draw far out in a tail must not bridge two modes.
    labels = connected_components(gaps**2 <= np.outer(reach, reach), directed=False)[1]
    own = labels[np.argmin(np.sum(anchors**2, axis=1) - 2 * points @ anchors.T, axis=1)]
    groups = sorted((own == label for label in np.unique(labels)), key=lambda mask: -mask.sum())
    return [mask for mask in groups if mask.mean() >= _LEAST_SHARE]


class Freedom(NamedTuple):
    combinations: list[str]
    """Such as h*A: these are determined, though their members are not."""
    members: list[str]
    unknown: list[str]
    """Parameters that the data leave about as wide as their priors, in no such combination."""


def freedom_of(draws: np.ndarray, names: Sequence[str], priors: Sequence[Prior]) -> Freedom:
    """From one mode's (draws, parameters). Products of powers are tried first, and then sums."""
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    loose, bound = high - low > _LOOSE * np.abs(middle), np.zeros(len(names), dtype=bool)
    shares, combinations = np.array(list(map(_share_of_width, priors, low, high))), []
    # Any parameter near zero is loose. Only one that the prior's width or its bound holds is undetermined.
    room = np.minimum(
        draws.min(axis=0) - [p.low for p in priors], [p.high for p in priors] - draws.max(axis=0)
    )
    held = (shares > _SHARED_WIDTH) | (room < _AT_A_BOUND * (high - low))
    for values, spelt in ((np.log(np.abs(draws) + 1e-300), _product), (draws, _sum)):
        among = np.flatnonzero(loose & ~bound)
        for weights in _tight_directions(values[:, among]):
            if not held[among[weights != 0]].any():
                continue
            combinations.append(
                spelt({names[i]: w for i, w in zip(among.tolist(), weights.tolist(), strict=True) if w})
            )
            bound[among[weights != 0]] = True
    unknown = loose & ~bound & (shares > 1 / 2)
    return Freedom(
        combinations, *([names[i] for i in np.flatnonzero(mask).tolist()] for mask in (bound, unknown))
    )


def _share_of_width(prior: Prior, low: float, high: float) -> float:
    """Of these quartiles in the prior's, on its own scale: across decades, only the top one would count."""
    ends = np.array([[low, high], prior.quantiles(np.array([0.25, 0.75]))])
    own, whole = np.ptp(np.log(ends) if prior.logarithmic else ends, axis=1)
    return float(own / whole)


def _tight_directions(values: np.ndarray) -> Iterator[np.ndarray]:
    """In reduced echelon form, which makes each involve as few columns as it can."""
    if values.shape[1] < 2:
        return
    sizes = values.std(axis=0) + 1e-300
    variances, vectors = factorising.eigh(np.cov((values / sizes).T))
    rows = vectors[:, variances < _TIGHTER**-2].T.copy()
    for number in range(len(rows)):
        pivot = int(np.argmax(np.abs(rows[number])))
        rows[number] /= rows[number, pivot]
        others = np.arange(len(rows)) != number
        rows[others] -= np.outer(rows[others, pivot], rows[number])
    for row in rows:
        weights = np.where(np.abs(row) > 1 / _TIGHTER, row / sizes, 0.0)
        yield np.array([float(f"{w:.2g}") for w in weights / weights[np.flatnonzero(weights)[0]]])


def _product(powers: dict[str, float]) -> str:
    def raised(name: str, power: float) -> str:
        size = abs(round(2 * power) / 2 if abs(power - round(2 * power) / 2) < 0.1 * abs(power) else power)
        return ("*" if power > 0 else "/") + name + (f"^{size:g}" if size != 1 else "")

    return "".join(raised(*pair) for pair in sorted(powers.items(), key=lambda pair: pair[1] < 0))[1:]


def _sum(weights: dict[str, float]) -> str:
    terms = (
        f" {'+' if w > 0 else '-'} {f'{abs(w):g}*' * (abs(w) != 1)}{name}" for name, w in weights.items()
    )
    return "".join(terms)[3:]


def straightened(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """With logarithms for the parameters that keep one sign in the `draws`."""
    one_sign = np.all(draws * draws[0] > 0, axis=0)
    return np.where(one_sign, np.log(np.abs(values) + 1e-300), values)
