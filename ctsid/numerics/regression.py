"""Linear least squares, and forward selection of its columns."""

import math

import numpy as np

from ctsid.numerics import factorising


@np.errstate(all="ignore")
def least_squares(columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients and the sum of squared errors, whatever the columns' scales.

    They are NaN and infinity if a value is not finite.
    """
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1
    coefficients = (factorising.lstsq(columns / lengths, target, 1e-10).T / lengths).T
    error = float(np.sum((target - columns @ coefficients) ** 2))
    return coefficients, math.inf if math.isnan(error) else error


@np.errstate(all="ignore")
def forward_selection(
    columns: np.ndarray, target: np.ndarray, forced: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Orthogonal forward regression: add the best column while rows × ln(SSE) falls by more than its cost.

    A column that is not finite explains nothing.
    """
    lengths = np.linalg.norm(columns, axis=0)
    remaining = np.where(np.isfinite(lengths), columns / np.where(lengths > 0, lengths, 1), 0.0)
    residual, chosen = target.copy(), np.zeros(len(costs), dtype=bool)
    for _ in range(min(len(costs), max(len(target) // 3, int(forced.sum())))):
        energy = np.einsum("ij,ij->j", remaining, remaining)
        usable = ~chosen & (energy > 1e-12)
        explained = (residual @ remaining) ** 2 / np.where(usable, energy, np.inf)
        unexplained = np.maximum(1 - explained / max(residual @ residual, 1e-300), 1e-12)
        gains = np.where(usable, -len(target) * np.log(unexplained) - costs, -math.inf)
        best = int(np.argmax(np.where(forced & usable, math.inf, gains)))
        if not (usable[best] and (forced[best] or gains[best] > 0)):
            break
        chosen[best] = True
        direction = remaining[:, best] / math.sqrt(energy[best])
        residual -= direction * (direction @ residual)
        remaining -= np.outer(direction, direction @ remaining)
    return chosen | forced
