"""A model's response beside the measurements, for one experiment."""

import warnings
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.analysis.stretches import Stretches
from ctsid.data.records import Dataset, Record
from ctsid.numerics.bands import Bands
from ctsid.ode.kernel.course import Course
from ctsid.ode.model import OdeModel
from ctsid.ode.problem import Problem
from ctsid.report.formulas import data_of
from ctsid.results.base import ModelResult
from ctsid.results.ode import OdeResult


class Response(NamedTuple):
    record: Record
    outputs: np.ndarray
    bands: Bands | None = None


def only(data: Dataset, record: Record) -> Dataset:
    return structs.replace(data, records=(record,))


def problem_on(model: OdeModel, records: tuple[Record, ...]) -> Problem:
    """For training records, whose initial states the model holds."""
    courses = tuple(Course.of(record, model.hold) for record in records)
    return replace(Problem.of(model.template, courses), longest_step=model.longest_step)


def has_uncertainty(result: ModelResult) -> bool:
    return not isinstance(result, OdeResult) or result.posterior is not None


def free_run(result: ModelResult, data: Dataset, warmup: int | None, level: float | None) -> Response:
    """On the one experiment of `data`, with bands if their level is given and the model has any."""
    stretches = Stretches(result.model, data, warmup)
    [outputs] = stretches.simulate()
    bands = stretches.bands(level) if level and has_uncertainty(result) else None
    return Response(data.records[0], outputs, bands)


def training_run(result: ModelResult, record: int, rows: int | None, level: float | None) -> Response:
    """The free run on a training record's first rows, started as the fit was."""
    data = data_of(result)
    head = data.records[record].rows(0, rows)
    if not level:
        return Response(head, _fitted_outputs(result)[record][:rows])
    warmup = len(head) if isinstance(result, OdeResult) else _first_complete_history(result, head)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        [outputs] = result.model.simulate(only(data, head), warmup)
        bands = result.model.bands(only(data, head), warmup, level) if has_uncertainty(result) else None
    return Response(head, outputs, bands)


def residuals_of(result: ModelResult) -> list[np.ndarray]:
    """Each training record's errors: in free run for an ODE, one step ahead for NARMAX."""
    fitted = _fitted_outputs(result) if isinstance(result, OdeResult) else one_step_outputs(result)
    pairs = zip(data_of(result).records, fitted, strict=True)
    with np.errstate(all="ignore"):
        if is_logarithmic(result):
            return [np.log(record.outputs / outputs) for record, outputs in pairs]
        return [record.outputs - outputs for record, outputs in pairs]


def is_logarithmic(result: ModelResult) -> bool:
    return isinstance(result, OdeResult) and result.model.logarithmic


# Several plots in a row ask for the same simulation of what may be a million rows.
@lru_cache(maxsize=1)
def one_step_outputs(result: ModelResult) -> list[np.ndarray]:
    return result.model.predict(data_of(result), 1)


@lru_cache(maxsize=1)
def _fitted_outputs(result: ModelResult) -> list[np.ndarray]:
    if isinstance(result, OdeResult):
        return problem_on(result.model, data_of(result).records).outputs(result.model.theta)
    data = data_of(result)
    # The job has already said what it made of gaps in this data.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return [
            result.model.simulate(only(data, record), _first_complete_history(result, record))[0]
            for record in data.records
        ]


def _first_complete_history(result: ModelResult, record: Record) -> int:
    """The number of rows that hold as many measured outputs as the model's longest lag."""
    measured = np.cumsum(np.isfinite(record.outputs).all(axis=1))
    return int(np.searchsorted(measured, max(result.model.lag, 1))) + 1
