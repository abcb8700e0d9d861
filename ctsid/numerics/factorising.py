"""NumPy's factorisations, which answer NaN for a matrix that is not finite or cannot be factorised.

A search meets such matrices whenever a candidate overflows. LAPACK would raise, print or never return, where
NaN only rules that candidate out, as it does in all other arithmetic.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np


def _total(routine: Callable[..., Any]) -> Callable[..., Any]:
    def call(matrices: np.ndarray, *arguments: Any, **options: Any) -> Any:
        if np.isfinite(matrices).all():
            with suppress(np.linalg.LinAlgError):
                return routine(matrices, *arguments, **options)
        # The identity stands in for each faulty one, to give the results their shapes.
        sound, stand_ins = np.zeros(matrices.shape[:-2], dtype=bool), matrices.copy()
        for index in np.ndindex(sound.shape):
            if not (own := bool(sound.ndim) and _succeeds(routine, matrices[index])):
                stand_ins[index] = np.eye(*matrices.shape[-2:])
            sound[index] = own

        def masked(part: np.ndarray) -> np.ndarray:
            return np.where(sound.reshape(sound.shape + (1,) * (part.ndim - sound.ndim)), part, np.nan)

        found = routine(stand_ins, *arguments, **options)
        return tuple(map(masked, found)) if isinstance(found, tuple) else masked(found)

    return call


def _succeeds(routine: Callable[..., Any], matrix: np.ndarray) -> bool:
    with suppress(np.linalg.LinAlgError):
        if np.isfinite(matrix).all():
            (np.linalg.inv if routine is np.linalg.solve else routine)(matrix)
            return True
    return False


cholesky = _total(np.linalg.cholesky)
eigh = _total(np.linalg.eigh)
eigvals = _total(np.linalg.eigvals)
inv = _total(np.linalg.inv)
pinv = _total(np.linalg.pinv)
solve = _total(np.linalg.solve)
svd = _total(np.linalg.svd)


def lstsq(matrix: np.ndarray, target: np.ndarray, rcond: float | None = None) -> np.ndarray:
    """The solution alone."""
    if np.isfinite(matrix).all() and np.isfinite(target).all():
        with suppress(np.linalg.LinAlgError):
            return np.linalg.lstsq(matrix, target, rcond)[0]
    return np.full((matrix.shape[1], *target.shape[1:]), np.nan)
