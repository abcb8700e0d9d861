"""Inverses and damped steps of a curvature matrix, safe for nearly collinear parameters."""

import numpy as np

_RIDGE = 1e-13
"""Above the rounding error of a curvature whose diagonal is scaled to one."""
_PINNING_PASSES = 4


def covariance(curvature: np.ndarray) -> np.ndarray:
    sizes = np.outer(lengths := np.sqrt(curvature.diagonal()), lengths)
    return np.linalg.inv(curvature / sizes + _RIDGE * np.eye(len(curvature))) / sizes


def covariance_root(curvature: np.ndarray) -> np.ndarray:
    """A matrix R with R Rᵀ = `covariance(curvature)`."""
    values, vectors = _eigen(curvature)
    # The symmetric root, unlike the eigenvectors, has no signs for rounding to flip.
    return (vectors / np.sqrt(values)) @ (vectors.T * np.sqrt(np.diag(curvature)))


def damped_steps(
    slope: np.ndarray, curvature: np.ndarray, dampings: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """(dampings, parameters): Levenberg-Marquardt steps within limits.

    A parameter that most of the steps would take past a limit stops there, and the others make up for it.
    """
    steps = np.zeros((len(dampings), len(slope)))
    movable = ~np.where(slope > 0, low >= 0, high <= 0)
    for _ in range(_PINNING_PASSES):
        rows = curvature[movable]
        values, vectors = _eigen(rows[:, movable])
        pulls = slope[movable] + steps[:, ~movable] @ rows[:, ~movable].T
        steps[:, movable] = -(pulls @ vectors / (values + dampings[:, None])) @ vectors.T
        held = np.clip(steps, low, high)
        beyond, steps = np.mean(held != steps, axis=0) > 0.4, held
        if not beyond.any():
            break
        movable &= ~beyond
    return steps


def _eigen(curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.sqrt(np.diag(curvature))
    values, vectors = np.linalg.eigh(curvature / np.outer(lengths, lengths))
    return np.maximum(values, 0) + _RIDGE, vectors / lengths[:, None]
