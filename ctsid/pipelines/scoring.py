"""One free-run score for any fitted model, so that campaigns and refits can compare across methods."""

import math
from collections.abc import Sequence

from ctsid.data.records import Dataset
from ctsid.pipelines.result import ModelResult
from ctsid.numerics.scores import Fit, fit_figures

WARMUP = 50


def free_run_fit(result: ModelResult, data: Dataset, warmup: int | None = None) -> tuple[Fit, ...]:
    """Each output's error after the warm-up, which by default takes at most a quarter of any record."""
    if warmup is None:
        warmup = min(WARMUP, min(map(len, data.records)) // 4)
    measured = [record.outputs for record in data.records]
    return fit_figures(measured, result.model.simulate(data, warmup), data.output_names, warmup)


def relative_error(fits: Sequence[Fit]) -> float | None:
    """RMSE over the output's own deviation, averaged over outputs. None if any output has no figure."""
    errors = [math.sqrt(1 - fit.r2) for fit in fits if fit.r2 is not None]
    return sum(errors) / len(errors) if len(errors) == len(fits) else None
