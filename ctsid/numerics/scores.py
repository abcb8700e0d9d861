"""Error figures of a prediction or a simulation."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct


class FitFigures(Struct, frozen=True):
    """One output's figures. None stands for no finite figure: a diverged model, or nothing to score."""

    output: str
    rows: int
    rmse: float | None
    r2: float | None
    """1 − SSE / Σ(y − ȳ)²: 1 is perfect, 0 is no better than the mean."""

    def __str__(self) -> str:
        if self.rmse is None:
            return f"{self.output}: {'diverged' if self.rows else 'no rows to score'}"
        r2 = "" if self.r2 is None else f", R² {self.r2:.6g}"
        return f"{self.output}: RMSE {self.rmse:.5g}{r2} on {self.rows:,} rows"


def fit_figures(
    measured: Sequence[np.ndarray], predicted: Sequence[np.ndarray], names: Sequence[str], skip: int = 0
) -> tuple[FitFigures, ...]:
    """Each output's fit over all records, each a (rows, outputs) array, less their first `skip` rows.

    A missing measurement is left out. A prediction that is not finite where there is a measurement
    counts as divergence, so a model cannot improve its score by failing.
    """
    truth = np.concatenate([record[skip:] for record in measured])
    guess = np.concatenate([record[skip:] for record in predicted])
    return tuple(_fit(name, truth[:, column], guess[:, column]) for column, name in enumerate(names))


def _fit(name: str, measured: np.ndarray, predicted: np.ndarray) -> FitFigures:
    present = np.isfinite(measured)
    measured = measured[present]
    if not len(measured):
        return FitFigures(name, 0, None, None)
    with np.errstate(over="ignore", invalid="ignore"):
        mse = float(np.mean((measured - predicted[present]) ** 2))
    if not np.isfinite(mse):
        return FitFigures(name, len(measured), None, None)
    variance = float(np.var(measured))
    return FitFigures(name, len(measured), mse**0.5, 1 - mse / variance if variance else None)
