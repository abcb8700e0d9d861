"""A fitted model's response to one experiment, as a table with its error figures."""

import warnings
from typing import Any

import numpy as np
from msgspec import Struct

from ctsid.errors import InputError
from ctsid.pipelines.result import ModelResult, Result
from ctsid.numerics.bands import Bands
from ctsid.numerics.scores import Fit, fit_figures

_BAND_EDGES = ("credible_low", "credible_high", "predictive_low", "predictive_high")


class Simulation(Struct, frozen=True, eq=False):
    columns: dict[str, np.ndarray]
    """One for each output, by name, and then its bands. Each has one value for every input row."""
    rows: int
    fit: tuple[Fit, ...]
    """For each output that was measured after the warm-up."""
    warnings: tuple[str, ...]


def simulation(
    result: Result, source: Any, *, warmup: int, level: float | None, horizon: int | None, **reading: Any
) -> Simulation:
    """A free run, with bands if their `level` is given, or else predictions `horizon` steps ahead."""
    if not isinstance(result, ModelResult):
        raise InputError(f"The run {result.run} holds no single model to simulate.")
    if horizon is not None and level is not None:
        raise InputError("Bands are those of a free run: give --bands or --horizon, not both.")
    if horizon is not None and not hasattr(result.model, "predict"):
        raise InputError("--horizon is for NARMAX models. A differential equation is simulated freely.")
    data = result.read(source, outputs_optional=warmup == 0 and horizon is None, **reading)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        [outputs] = result.model.predict(data, horizon) if horizon else result.model.simulate(data, warmup)
        columns = dict(zip(data.output_names, outputs.T, strict=True))
        if level is not None:
            columns |= _band_columns(result.model.bands(data, warmup, level), data.output_names)
    notes = [str(warning.message) for warning in caught]
    measured = data.records[0].outputs
    if horizon:
        # Rows with too little history to predict from are not failures.
        measured = np.where(np.isnan(outputs), np.nan, measured)
    else:
        notes += _divergence(outputs)
    if data.rows <= warmup:
        notes.append(f"All {data.rows:,} rows are warm-up, so none is scored. Give a shorter --warmup.")
    figures = fit_figures([measured], [outputs], data.output_names, skip=warmup)
    return Simulation(
        columns, data.rows, tuple(fit for fit in figures if fit.rows), tuple(dict.fromkeys(notes))
    )


def _band_columns(bands: Bands, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    return {
        f"{name} {edge}": getattr(bands, edge)[0][:, index]
        for index, name in enumerate(names)
        for edge in _BAND_EDGES
    }


def _divergence(outputs: np.ndarray) -> list[str]:
    rows = np.flatnonzero(~np.isfinite(outputs).all(axis=1))
    return [f"The simulation diverged at row {rows[0]:,} of {len(outputs):,}."] if len(rows) else []
