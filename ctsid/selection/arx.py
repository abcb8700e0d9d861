"""An autoregression of the outputs with inputs (ARX), which is quick to fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctsid.data.records import Dataset, shifted
from ctsid.numerics.regression import least_squares
from ctsid.selection.tuning import TUNING


class Arx(NamedTuple):
    """The records end to end. Each rests before and after its rows, where `scored` is false."""

    inputs: np.ndarray
    outputs: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, data: Dataset, rows: int | None = TUNING.probe_rows) -> "Arx":
        def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
            joined = np.vstack([np.pad(part, ((TUNING.lags,) * 2, (0, 0)), "edge") for part in parts])
            return (joined - np.nanmean(joined, axis=0))[:rows]

        scored = np.concatenate([np.pad(np.arange(len(r)) > 0, TUNING.lags) for r in data.records])
        inputs, outputs = (padded([getattr(r, kind) for r in data.records]) for kind in ("inputs", "outputs"))
        return cls(inputs, outputs, scored[: len(inputs)])

    @property
    def usable(self) -> bool:
        columns, rows = self._regression(np.zeros((len(self.inputs), 0)))
        return bool(self.inputs.shape[1]) and rows.sum() > 2 * (columns.shape[1] + TUNING.lags)

    def residuals(self, extra: np.ndarray | None = None) -> np.ndarray:
        """(rows, outputs), NaN where there is none."""
        columns, rows = self._regression(np.zeros((len(self.inputs), 0)) if extra is None else extra)
        residuals = np.full_like(self.outputs, np.nan)
        residuals[rows] = (
            self.outputs[rows] - columns[rows] @ least_squares(columns[rows], self.outputs[rows])[0]
        )
        return residuals

    def deviance(self, extra: np.ndarray | None = None) -> float:
        squares = self.residuals(extra) ** 2
        floor = np.finfo(float).eps * np.nanvar(self.outputs, axis=0) + np.finfo(float).tiny
        return float(np.sum(~np.isnan(squares[:, 0])) * np.log(np.nanmean(squares, axis=0) + floor).sum())

    def _regression(self, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pasts = [shifted(self.outputs, lag + 1) for lag in range(TUNING.lags)]
        pasts += [shifted(self.inputs, lag) for lag in range(TUNING.lags + 1)]
        columns = np.column_stack([np.ones(len(extra)), *pasts, extra])
        return columns, self.scored & np.isfinite(columns.sum(axis=1) + self.outputs.sum(axis=1))
