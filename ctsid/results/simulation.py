"""A fitted model's response to one experiment, as a table with its error figures."""

import warnings
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.analysis.scoring import fit_on
from ctsid.analysis.stretches import EDGES, WARMUP, Stretches
from ctsid.data.records import Dataset
from ctsid.discrete.model import NarmaxModel
from ctsid.errors import InputError
from ctsid.numerics.bands import Bands
from ctsid.numerics.scores import FitFigures, fit_figures
from ctsid.results.base import ModelResult, Result


class Simulation(Struct, frozen=True, eq=False):
    columns: dict[str, np.ndarray]
    """One for each output, by name, then its bands, then any time channel. Each has every input row."""
    rows: int
    fit: tuple[FitFigures, ...]
    """For each output that was measured after the warm-up."""
    warnings: tuple[str, ...]


def simulation(
    result: Result,
    source: Any,
    *,
    warmup: int | None,
    level: float | None,
    horizon: int | None,
    **reading: Any,
) -> Simulation:
    """A free run, with bands if their `level` is given, or else predictions `horizon` steps ahead."""
    if not isinstance(result, ModelResult):
        raise InputError(f"The run {result.run} holds no single model to simulate.")
    if horizon is not None and level is not None:
        raise InputError("Bands are those of a free run: give --bands or --horizon, not both.")
    model = result.model
    if horizon is not None and not isinstance(model, NarmaxModel):
        raise InputError("--horizon is for NARMAX models. A differential equation is simulated freely.")
    data = result.read(source, outputs_optional=warmup == 0 and horizon is None, **reading)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if horizon and isinstance(model, NarmaxModel):
            table = _ahead(model, data, warmup, horizon)
        else:
            table = _free(result, data, warmup, level)
    return replace(
        table,
        columns=table.columns | _time_column(data),
        fit=tuple(fit for fit in table.fit if fit.rows),
        warnings=tuple(dict.fromkeys([*table.warnings, *(str(warning.message) for warning in caught)])),
    )


def _free(result: ModelResult, data: Dataset, warmup: int | None, level: float | None) -> Simulation:
    stretches = Stretches(result.model, data, warmup)
    [outputs] = stretches.simulate()
    columns = dict(zip(data.output_names, outputs.T, strict=True))
    if level is not None:
        columns |= _band_columns(stretches.bands(level), data.output_names)
    fits = fit_on(stretches.covered(warmups=False), data, [outputs])
    return Simulation(columns, data.rows, fits, (*stretches.notes, *stretches.divergences([outputs])))


def _ahead(model: NarmaxModel, data: Dataset, warmup: int | None, horizon: int) -> Simulation:
    [outputs], skip = model.predict(data, horizon), WARMUP if warmup is None else warmup
    # Rows with too little history to predict from are not failures.
    measured = np.where(np.isnan(outputs), np.nan, data.records[0].outputs)
    note = f"All {data.rows:,} rows are warm-up, so none is scored. Give a shorter --warmup."
    return Simulation(
        dict(zip(data.output_names, outputs.T, strict=True)),
        data.rows,
        fit_figures([measured], [outputs], data.output_names, skip),
        (note,) * (data.rows <= skip),
    )


def _band_columns(bands: Bands, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    return {
        f"{name} {edge}": getattr(bands, edge)[0][:, index]
        for index, name in enumerate(names)
        for edge in EDGES
    }


def _time_column(data: Dataset) -> dict[str, np.ndarray]:
    if data.time_name is None:
        return {}
    time = data.records[0].time
    if data.dt:
        # An even grid is computed, and so holds 0.15000000000000002 where the file said 0.15.
        time = time.round(14 - int(np.floor(np.log10(max(np.abs(time).max(), data.dt)))))
    return {data.time_name: time}
