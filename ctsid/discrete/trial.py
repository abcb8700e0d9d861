"""A model's one-step or free-run errors on the rows of a table."""

from typing import NamedTuple

import numpy as np

from ctsid.discrete.model import NarmaxModel
from ctsid.discrete.timeline import Table

_ROUNDING = 1e-25
"""A mean square error below this share of the output's squared peak is rounding error."""


class Trial(NamedTuple):
    """A model run on a table."""

    model: NarmaxModel
    table: Table
    signals: np.ndarray
    residuals: np.ndarray
    """(table rows, outputs), zero where a row is not scored."""
    mse: np.ndarray
    """Per output, and infinite if the model diverged or, one step ahead, would on a longer record."""

    @property
    def loss(self) -> float:
        """Σ ln MSE: what is minimised, so that no output's unit matters."""
        return float(np.log(self.mse).sum())

    @property
    def rounding(self) -> np.ndarray:
        """Each output's mean square error if only rounding were left."""
        return _ROUNDING * self.table.peaks**2

    def exact(self, output: int | slice = slice(None)) -> bool:
        return bool(np.all(self.mse[output] <= self.rounding[output]))


def attempt(model: NarmaxModel, table: Table) -> Trial:
    signals, outputs = model.completed(table), model.outputs
    measured = table.signals[:, :outputs]
    with np.errstate(over="ignore", invalid="ignore"):
        errors = measured - signals[:, :outputs] if table.free_run else signals[:, -outputs:]
        residuals = np.where(table.scored[:, None], errors, 0.0)
        mse = np.einsum("ij,ij->j", residuals, residuals) / max(table.rows, 1)
    if not (table.free_run or model.invertible()):
        mse[:] = np.inf
    floor = np.maximum(_ROUNDING * table.peaks**2, 1e-280)
    return Trial(model, table, signals, residuals, np.where(mse < 1e280, np.maximum(mse, floor), np.inf))
