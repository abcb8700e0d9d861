"""The job that identifies a differential equation: its checks and its sequence of stages."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from ctsid.data.checks import require_fit_for_identification, require_fit_for_stated_model
from ctsid.data.records import Dataset
from ctsid.data.survey import MIN_ROWS_PER_RECORD, long_enough
from ctsid.engine.devices import require_device
from ctsid.errors import InputError, known_names
from ctsid.estimation.deciding import decide, decide_as_stated
from ctsid.estimation.fleet import fleet_result
from ctsid.estimation.ode import Searched, ode_result
from ctsid.inference.fleet import FleetMode
from ctsid.model.file_expressions import error_bar_names
from ctsid.model.implicit import with_implied_states
from ctsid.model.model_file import read_model
from ctsid.model.unknowns import require_clear_start
from ctsid.papers import stages as paper
from ctsid.papers.options import check_options
from ctsid.pipelines import runner
from ctsid.pipelines.presenting import PresentedModel
from ctsid.proposers.beginning import Beginning, begin
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.equations.superset import Pools, Superset, pool, sample_superset
from ctsid.proposers.field import Field, Proposals
from ctsid.proposers.fleet import fit_fleet, fleet_family, fleets_of, pooled_start
from ctsid.proposers.linear.forward_selection import ROWS_PER_PARAMETER
from ctsid.proposers.race import race
from ctsid.proposers.screening import MANY_INPUTS, idle_inputs
from ctsid.proposers.settings import Settings
from ctsid.proposers.sketches import sketch_of, sketch_of_fit
from ctsid.proposers.study import Study
from ctsid.proposers.warm_start import known_in
from ctsid.report import posterior
from ctsid.results import migration
from ctsid.results.ode import OdeResult
from ctsid.runtime.runs import Run
from ctsid.work import Stages, Work

__all__ = ["Outcome", "Settings", "check", "check_workers", "reading", "resolve", "run"]

MIN_ROWS = 10


class Outcome(PresentedModel, OdeResult, frozen=True, dict=True):
    @classmethod
    def upgraded(cls, stored: Any) -> Any:
        return migration.upgraded(stored)

    def to_xarray(self) -> Any:
        """The posterior as an `xarray.Dataset`: equally weighted draws, and the particles with weights."""
        return posterior.to_xarray(self)

    def to_arviz(self) -> Any:
        """The posterior for ArviZ, resampled by the particles' weights."""
        return posterior.to_arviz(self)


def resolve(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Contents replace a model file's path and an earlier result, so the run holds all it needs to resume."""
    readers: dict[str, Callable[[Any], Any]] = {"model": read_model, "start": _values_of}
    found = {name: read(values[name]) for name, read in readers.items() if values.get(name) is not None}
    return {**values, **({"start": {}} if "start" in values else {}), **found}


def _values_of(start: Any) -> Any:
    if isinstance(start, str | os.PathLike):
        run = Run.open(start)
        start = runner.load(run) if run.header.kind == "ode" else run
    if isinstance(start, OdeResult):
        return {name: row.estimate for name, row in start.estimates().items()}
    if not isinstance(start, Mapping):
        raise InputError("The start must be a result of `identify`, its run, or values by name.")
    return start


def reading(settings: Settings, inputs: tuple[str, ...]) -> dict[str, Any]:
    if settings.model is None:
        return {}
    names = (*inputs, *settings.parameters)
    return {
        "error_bars": error_bar_names(with_implied_states(settings.model, names), names),
        "constants": settings.model.columns,
        "partly_measured": True,
    }


def check(data: Dataset, settings: Settings) -> None:
    check_options(settings)
    if not data.timed:
        raise InputError(
            "A differential equation needs time: give a time channel (--time) or a sample time (--dt)."
        )
    # From a stated start, even a single row says something.
    started = settings.model is not None and settings.model.start not in (None, "first")
    if not (
        started
        or any(record.time[-1] > record.time[0] for record in data.records)
        or data.rows == len(data.records)
    ):
        raise InputError("The time never advances. Give the sample time with --dt, or the model a start.")
    if (longest := max(map(len, data.records))) < MIN_ROWS_PER_RECORD and not started:
        what = "The data" if len(data.records) == 1 else "The longest experiment"
        least = MIN_ROWS if len(data.records) == 1 and not settings.model else MIN_ROWS_PER_RECORD
        raise InputError(f"{what} has {longest} row(s); identification needs at least {least}.")
    if settings.method != "auto" or settings.noise == "uniform":
        data.require_uncensored("uniform noise" if settings.method == "auto" else settings.method)
    data = _usable(data, settings)
    if settings.screens_inputs and len(data.input_names) > MANY_INPUTS:
        require_fit_for_identification(Study(data, settings).completed, MIN_ROWS)
        data, settings = data.without_inputs(idle := _idle(data, settings)), _without(idle, settings)
    study = Study(data, settings)
    if settings.model:
        stated = [name for name, sensor in settings.model.sensors.items() if sensor.noise is not None]
        require_fit_for_stated_model(study.completed, stated)
    else:
        require_fit_for_identification(study.completed, MIN_ROWS)
    study.require_positive_outputs()
    if settings.has_hidden_states:
        if not data.input_names:
            raise InputError(f"The {settings.form} form needs an input. Name one, or use the equation form.")
        if (order := max(settings.states, default=0)) * ROWS_PER_PARAMETER * 2 > study.comparison.rows:
            raise InputError(f"{study.comparison.rows:,} training rows are too few for the order {order}.")
        study.holds  # noqa: B018  # It refuses a hold for an unknown input.
    elif settings.model:
        if settings.model.events and settings.process_noise:
            raise InputError(
                "The filter cannot follow a jump, so a model with events takes no process noise."
            )
        family = fleet_family(study) if settings.model.varying else study.physics(study.holds[0])
        for name in family.names(family.of_kind("term") & family.having("optional") & study.as_stated)[:1]:
            raise InputError(f"The model file is complete, so no terms are searched, such as {name}.")
        require_clear_start(family, settings.model, data)
        if settings.start and not np.any(known_in(family, settings.start) & ~family.of_kind("initial")):
            raise InputError(
                f"The start has no value for any of the model's unknowns. {known_names([*settings.start])}"
            )
    else:
        study.require_few_candidates()


def check_workers(settings: Settings, work: Work) -> None:
    require_device(settings.device, settings.particles, work)


def _usable(data: Dataset, settings: Settings) -> Dataset:
    """A model that says something of each experiment needs them all, and can use the shortest."""
    return data if settings.model and settings.model.needs_whole_records else long_enough(data)


def _idle(data: Dataset, settings: Settings) -> tuple[str, ...]:
    screens = settings.screens_inputs and len(data.input_names) > MANY_INPUTS
    return idle_inputs(Study(data, settings).training) if screens else ()


def _without(inputs: tuple[str, ...], settings: Settings) -> Settings:
    if not isinstance(settings.hold, dict):
        return settings
    return replace(settings, hold={name: hold for name, hold in settings.hold.items() if name not in inputs})


def run(stages: Stages, data: Dataset, settings: Settings) -> OdeResult:
    usable = _usable(data, settings)
    idle = _idle(usable, settings)
    result = _identified(stages, usable.without_inputs(idle), _without(idle, settings))
    result = replace(result, idle_inputs=idle) if idle else result
    if usable is data:
        return result
    short = ", ".join(str(n) for n, record in enumerate(data.records, 1) if record not in usable.records)
    warning = (
        f"Experiments with fewer than {MIN_ROWS_PER_RECORD} rows were left out: number {short} of the "
        f"{len(data.records)} given. The others are numbered without them."
    )
    return replace(result, warnings=(*result.warnings, warning), codes=(*result.codes, "short_experiments"))


def _identified(stages: Stages, data: Dataset, settings: Settings) -> OdeResult:
    if settings.method != "auto":
        return paper.run(stages, Study(data, settings))
    plain = Study(data, settings)
    if settings.model and settings.model.varying:
        pooled = stages.run("prior estimation", Start, partial(pooled_start, plain))
        fleets = fleets_of(plain, pooled)
        mode = stages.run("population fit", FleetMode, partial(fit_fleet, fleets))
        return stages.step(
            "population posterior", partial(fleet_result, plain, fleets[0], mode, pooled.agreement)
        )
    begun = stages.run("prior estimation", Beginning, partial(begin, plain))
    study, starts = plain.read_as(begun.reading), begun.starts
    if study.as_stated:
        return stages.step("posterior", partial(_as_stated, study, starts))

    def sampled_together(work: Work) -> tuple[Superset | None, ...]:
        work.work_left(0.85)
        for first in sorted(starts, key=lambda start: start.fits[0].deviance)[:1]:
            work.best_so_far(partial(sketch_of_fit, first.family, first.fits[0]))
        return tuple(sample_superset(study, start, work) for start in starts)

    supersets = stages.run("ABC-SMC on the superset", tuple[Superset | None, ...], sampled_together)
    pools = stages.run(
        "pooling",
        tuple[Pools, ...],
        lambda _: tuple(pool(study, *pair) for pair in zip(starts, supersets, strict=True)),
    )
    proposals = stages.run("BIC search", Proposals, partial(race, study, starts, pools))

    def decided(work: Work) -> OdeResult:
        field, sampled = Field(study, proposals), list(filter(None, supersets))
        selected, first, spent = decide(field, work)
        work.work_left(0.05)
        work.best_so_far(partial(sketch_of, selected.choice.winner))
        spent += sum(each.simulations for each in sampled) + sum(
            each.simulations for each in proposals.searches
        )
        orders = list(dict.fromkeys(own for each in proposals.searches for own in each.orders))
        searched = Searched(starts, orders, first, spent, sum(each.diverged for each in sampled))
        result = ode_result(study, selected, searched, work)
        work.work_left(0.0)
        return result

    return stages.step("order selection", decided)


def _as_stated(study: Study, starts: Sequence[Start], work: Work) -> OdeResult:
    work.work_left(0.5)
    selected = decide_as_stated(study, starts)
    spent = sum(start.fits[0].simulations for start in starts)
    result = ode_result(study, selected, Searched(starts, [], selected.choice.winner, spent, 0), work)
    work.work_left(0.0)
    return result
