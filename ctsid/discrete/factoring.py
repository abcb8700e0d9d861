"""A regression of any length, reduced to one small triangular factor."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtpqrt

Chunks = Callable[[], Iterable[np.ndarray]]
"""Yields the rows of [regressors, target] in pieces, as often as it is called."""

_RIDGE = 1e-13
LEAST_SAFE_RESIDUAL = 1e-8
"""The least share of the target's squares that may be left over, for a Gram matrix to be good enough."""


class Factored(NamedTuple):
    """A regression whose columns, the target last, were divided by their `lengths`."""

    factor: np.ndarray
    """The triangle R."""
    gram: np.ndarray
    """RᵀR = XᵀX."""
    lengths: np.ndarray


def triangle(chunks: Chunks, columns: int, *, precise: bool) -> Factored:
    """By QR, which is right to rounding error. Unless `precise`, Cholesky's method is tried first.

    That is about three times faster but squares the condition number, so it is kept only if the
    residual of the target stands far above its error.
    """
    if not precise:
        gram = np.zeros((columns, columns))
        for chunk in chunks():
            gram += chunk.T @ chunk
        lengths = _usable(np.sqrt(np.diag(gram)))
        gram /= lengths
        gram /= lengths[:, None]
        gram.flat[:: columns + 1] += _RIDGE
        factor, failed = dpotrf(gram.T)
        if not failed and factor[-1, -1] ** 2 > LEAST_SAFE_RESIDUAL:
            return Factored(factor, gram, lengths)
    factor = np.zeros((columns, columns), order="F")
    for chunk in chunks():
        if len(chunk):
            factor = dtpqrt(0, min(columns, max(16, columns // 16)), factor, chunk, overwrite_a=True)[0]
    return _normalised(factor)


def side_by_side(blocks: Sequence[Factored], places: Sequence[np.ndarray]) -> Factored:
    """Regressions on separate rows as one. `places` says where each one's regressors go, in rising order."""
    factor = np.zeros((sum(map(len, places)) + 1,) * 2)
    for block, own in zip(blocks, places, strict=True):
        whole = block.factor * block.lengths
        factor[np.ix_(own, np.append(own, -1))] = whole[:-1]
        factor[-1, -1] = np.hypot(factor[-1, -1], whole[-1, -1])
    return _normalised(factor)


def _normalised(factor: np.ndarray) -> Factored:
    lengths = _usable(np.linalg.norm(factor, axis=0))
    factor /= lengths
    return Factored(factor, factor.T @ factor, lengths)


def _usable(lengths: np.ndarray) -> np.ndarray:
    return np.where(lengths > 0, lengths, 1.0)
