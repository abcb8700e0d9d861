"""The covariance of fitted coefficients."""

from collections.abc import Sequence

import numpy as np

from ctsid.discrete.linearising import linearise, regressors
from ctsid.discrete.model import Term
from ctsid.discrete.trial import Trial
from ctsid.numerics import factorising
from ctsid.numerics.colour import autoregression, innovation_share, partial_correlations

_DEPENDENT = 1e-12
_LONGEST_NOISE_MODEL = 30


def covariance(trial: Trial, terms: Sequence[Term]) -> np.ndarray:
    """Of these terms' coefficients. A term that the data cannot tell from the others gets NaN."""
    if not terms:
        return np.empty((0, 0))
    factor, _, lengths = linearise(trial, terms, precise=True)
    _, singular, directions = factorising.svd(factor[:-1, :-1])
    seen = singular > _DEPENDENT
    root = directions[seen].T / singular[seen] / lengths[:-1, None]
    spread = _coloured_spread(trial, terms, root) if trial.table.free_run else np.eye(seen.sum())
    rows, per_output = trial.table.rows, len(terms) / trial.model.outputs
    result = root @ spread @ root.T * rows / max(rows - per_output, 1)
    hidden = np.linalg.norm(directions[~seen], axis=0) > 1e-6
    result[hidden] = result[:, hidden] = np.nan
    return result


def _coloured_spread(trial: Trial, terms: Sequence[Term], root: np.ndarray) -> np.ndarray:
    """JᵀΣJ for the orthonormal sensitivities J, with Σ from an autoregression of each output's residual.

    Free-run errors are strongly coloured. Taken as white, they would give intervals several times too narrow.
    """
    filters = [_whitening(residual) for residual in trial.residuals.T]
    spread = np.zeros((root.shape[1],) * 2)
    for chunk in regressors(trial, terms):
        length = 2 << (len(chunk) - 1).bit_length()
        for output, polynomial in enumerate(filters):
            spectrum = np.fft.rfft(root.T @ chunk[:, output, :-1].T, length)
            spectrum /= np.abs(np.fft.rfft(polynomial, length))
            spectrum[:, 1:-1] *= np.sqrt(2)  # each of these stands for its mirror image too
            spread += spectrum.view(float) @ spectrum.view(float).T / length
    return spread


def _whitening(residual: np.ndarray) -> np.ndarray:
    """The polynomial that turns the residual, over its deviation, into white noise of unit variance."""
    reflections = partial_correlations(residual, _LONGEST_NOISE_MODEL, 1e-9)
    return np.append(1.0, -autoregression(reflections)) / innovation_share(reflections)
