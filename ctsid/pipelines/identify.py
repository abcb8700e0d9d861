"""The job that identifies a differential equation: its checks and its sequence of stages."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ctsid.data.checks import require_fit_for_identification, require_fit_for_stated_model
from ctsid.data.records import Dataset
from ctsid.data.survey import MIN_ROWS_PER_RECORD
from ctsid.engine.devices import require_device
from ctsid.errors import CtsidError, InputError
from ctsid.forms.contest import OtherForms
from ctsid.model.file_expressions import error_bar_names
from ctsid.model.model_file import read_model
from ctsid.model.unknowns import require_clear_start
from ctsid.papers import stages as paper
from ctsid.papers.options import check_options
from ctsid.pipelines.presenting import PresentedModel
from ctsid.report import posterior
from ctsid.results import migration
from ctsid.results.concluding import conclude
from ctsid.results.contesting import against_other_forms, without_equation
from ctsid.results.ode import OdeResult
from ctsid.search.ladder import Ladder
from ctsid.search.orders import select_order
from ctsid.search.selection import Selected, select_structures
from ctsid.search.settings import Settings
from ctsid.search.starts import Start, estimate_priors
from ctsid.search.study import Study
from ctsid.search.superset import Pools, Superset, pool, sample_superset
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
    """A model file's contents replace its path, so that the run holds all it needs to resume."""
    return values if values.get("model") is None else {**values, "model": read_model(values["model"])}


def reading(settings: Settings, inputs: tuple[str, ...]) -> dict[str, Any]:
    if settings.model is None:
        return {}
    return {
        "error_bars": error_bar_names(settings.model, (*inputs, *settings.parameters)),
        "partly_measured": True,
    }


def check(data: Dataset, settings: Settings) -> None:
    check_options(settings)
    if not data.timed:
        raise InputError(
            "A differential equation needs time: give a time channel (--time) or a sample time (--dt)."
        )
    study = Study(data, settings)
    if settings.model:
        require_fit_for_stated_model(study.completed)
    else:
        require_fit_for_identification(study.completed, MIN_ROWS)
    if (shortest := min(map(len, data.records))) < MIN_ROWS_PER_RECORD:
        raise InputError(f"An experiment has {shortest} row(s); each needs at least {MIN_ROWS_PER_RECORD}.")
    if study.logarithmic:
        study.require_positive_outputs()
    if settings.form in ("linear", "blocks"):
        if not data.input_names:
            raise InputError(f"The {settings.form} form needs an input. Name one, or use the equation form.")
        study.holds  # noqa: B018  # It refuses a hold for an unknown input.
    elif settings.model:
        require_clear_start(study.physics(study.holds[0]), settings.model, data)
    else:
        study.require_few_candidates()


def check_workers(settings: Settings, work: Work) -> None:
    require_device(settings.device, settings.particles, work)


def run(stages: Stages, data: Dataset, settings: Settings) -> OdeResult:
    study = Study(data, settings)
    if settings.method != "auto":
        return paper.run(stages, study)
    others, contested = OtherForms(study), settings.compares_forms and bool(data.input_names)
    if settings.form in ("linear", "blocks"):
        stages.step("linear model", others.orders)
        return stages.step("order selection", partial(without_equation, study, others, None))
    starts = stages.run("prior estimation", tuple[Start, ...], lambda work: estimate_priors(study, work))
    supersets = stages.run(
        "ABC-SMC on the superset",
        tuple[Superset | None, ...],
        lambda work: tuple(sample_superset(study, start, work) for start in starts),
    )
    pools = stages.run(
        "pooling",
        tuple[Pools, ...],
        lambda _: tuple(pool(study, *pair) for pair in zip(starts, supersets, strict=True)),
    )

    def searched(work: Work) -> Selected:
        ladder = Ladder(partial(others.as_guide, work) if contested else None)
        rival = partial(others.least_error, work) if contested else None
        return select_structures(study, starts, pools, ladder, rival, work)

    selected = stages.run("BIC search", Selected, searched)
    if not selected.rankings:
        if not contested:
            raise CtsidError("Every model that was tried diverges on the whole record.")
        return stages.step("order selection", partial(without_equation, study, others, selected.dropped))

    def decided(work: Work) -> OdeResult:
        decision, sampled = select_order(study, selected, starts, work), list(filter(None, supersets))
        own = selected.pools[decision.contenders[0].ranking.family.label]
        simulations = selected.simulations + sum(superset.simulations for superset in sampled)
        result = conclude(study, decision, own, simulations, sum(superset.diverged for superset in sampled))
        return against_other_forms(study, result, others, work) if contested else result

    return stages.step("order selection", decided)
