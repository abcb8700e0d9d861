"""A model file whose parameters vary between units: its family, and the first guesses of its fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs

from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.errors import CtsidError, InputError
from ctsid.inference.fleet import Expanded, Fleet, FleetMode, fleet_mode
from ctsid.inference.noise_shapes import student_family
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import NOISE_MODEL, Family
from ctsid.model.fleet import Variation, with_variation
from ctsid.model.knowledge import Knowledge, KnownTerms
from ctsid.model.model_file import Unknown
from ctsid.proposers.annealing import with_matched_noise
from ctsid.proposers.equations.starts import Start, estimate_priors
from ctsid.proposers.sketches import sketch_of_fit
from ctsid.proposers.study import Study
from ctsid.work import Work

_LEAST_UNITS, _MOST_SHARED = 3, 40
_POOLED_ROWS, _POOLED_UNITS = 200, (8, 48)
_ROUNDS = 2


def fleet_family(study: Study) -> Family:
    assert study.settings.model is not None
    settings = study.settings
    alike = Study(study.logged, structs.replace(settings, **_options(settings, lambda n: not _is_spread(n))))
    family = with_variation(alike.physics(alike.holds[0]), study.settings.model.varying)
    of_spreads = Knowledge(**_options(settings, _is_spread))
    family = KnownTerms(of_spreads, family.vocabulary, family.state_names).applied(family)
    _require_fleet(study, family)
    return structs.replace(family, space=structs.replace(family.space, shape=study.shape))


def _require_fleet(study: Study, family: Family) -> None:
    settings = study.settings
    model = f"The model lets {family.names(family.of_kind('typical'))[0]} vary between units"
    if (count := len(study.data.records)) < _LEAST_UNITS:
        raise InputError(
            f"{model}, which takes at least {_LEAST_UNITS} experiments, and the data has {count}. "
            "Split a long table with --by, or give a file for each unit."
        )
    for name in family.names(family.of_kind("term") & family.having("optional"))[:1]:
        raise InputError(f"{model}, so no terms are searched, such as {name}. Write it into the rate.")
    for name in family.names(family.of_kind("spread") & family.having("fixed") & (family.values() == 0)):
        raise InputError(f"{name} cannot be fixed at 0. For units that are alike, leave `varies` out.")
    if settings.process_noise and not family.states_process_noise:
        raise InputError(f"{model}, so no process noise is searched. Give a state its `noise` in the file.")
    if settings.noise == "uniform":
        raise InputError(f"{model}, which does not go with uniform noise.")
    if (shared := family.having("free")[: family.space.shared].sum()) > _MOST_SHARED:
        raise InputError(f"{model}, so it may have {_MOST_SHARED} shared parameters to fit, not {shared}.")


def pooled_start(study: Study, work: Work) -> Start:
    """The usual search for a first fit, on a few of the units and as if they were alike."""
    records, settings = study.logged.records, study.settings
    assert settings.model is not None
    count = np.clip(_POOLED_ROWS * len(records) // study.logged.rows, *_POOLED_UNITS)
    measuring = np.argmax([~np.isnan(record.exact_outputs).all(axis=0) for record in records], axis=0)
    chosen = np.union1d(np.linspace(0, len(records) - 1, count).astype(int), measuring).tolist()
    # What an option says of one experiment's state may be about another than these.
    options = _options(settings, lambda name: not (_is_own_state(name) or _is_spread(name)))
    settings = structs.replace(settings, model=_pooled(settings.model, chosen), **options)
    few = structs.replace(study.logged, records=tuple(records[number] for number in chosen))
    return min(estimate_priors(Study(few, settings), work), key=lambda start: start.fits[0].deviance)


def _options(known: Knowledge, is_kept: Callable[[str], bool]) -> dict[str, Any]:
    return {
        option: {name: value for name, value in getattr(known, option).items() if is_kept(name)}
        for option in ("fix", "bound", "prior")
    }


def _is_spread(name: str) -> bool:
    return name.startswith("spread(")


def _is_own_state(name: str) -> bool:
    return name.startswith("initial(") and "," in name


def _pooled(part: Any, chosen: list[int]) -> Any:
    """A model file, or a part of one, for these experiments alone and with nothing that varies."""
    if isinstance(part, Unknown):
        fixed = tuple(part.fixed[n] for n in chosen) if isinstance(part.fixed, tuple) else part.fixed
        return structs.replace(part, fixed=fixed, varies=False)
    if isinstance(part, Struct):
        return structs.replace(part, **_pooled(structs.asdict(part), chosen))
    return {key: _pooled(value, chosen) for key, value in part.items()} if isinstance(part, dict) else part


def fleets_of(study: Study, pooled: Start) -> list[Fleet]:
    """The same fleet with each of the pooled fits as its guess, the best first."""
    family = structs.replace(fleet_family(study), state_scales=pooled.family.state_scales)
    if study.shape == "student":
        family = student_family(family)
    objective = Objective(family, Samples.of(study.data.records, family.holds, family.wiring))
    names = [each.name for each in pooled.family.parameters]
    guesses = (_guess(objective, dict(zip(names, fit.theta, strict=True))) for fit in pooled.fits)
    return [Fleet(objective, guess, study.settings.seed) for guess in guesses]


def _guess(objective: Objective, found: Mapping[str, float]) -> Fit:
    family = objective.family
    theta, shared, free = family.values(), family.space.shared, family.having("free")
    for index in np.flatnonzero(free[:shared] & ~family.of_kind(*NOISE_MODEL)[:shared]):
        theta[index] = found.get(family.parameters[index].name, theta[index])
    variation = Variation.of(family)
    theta[family.by_experiment[:, variation.own - shared]] = theta[variation.typical]
    return with_matched_noise(objective, Fit(theta, free, Solver()))


def fit_fleet(fleets: Sequence[Fleet], work: Work) -> FleetMode:
    """From the guess that suits the population best.

    Units that are taken for alike cannot tell which parameter varies, and their differences pass for noise.
    """
    work.work_left(0.85)
    fleet, starts = fleets[0], [start for each in fleets if (start := _settled(each, work))]
    if not starts:
        raise CtsidError("The model diverges for some unit at every value that was tried. Check its data.")
    start = max(starts, key=lambda each: fleet.log_posterior(each, each.point[None], work)[0])
    work.best_so_far(lambda: sketch_of_fit(fleet.objective.family, fleet.fit_at(start)))
    return fleet_mode(fleet, start, work)


def _settled(fleet: Fleet, work: Work) -> Expanded | None:
    if (start := fleet.expanded(fleet.guess.theta, fleet.guess.solver, work)) is None:
        return None
    for _ in range(_ROUNDS):
        start = fleet.moved(start, _matched(fleet, start), work) or start
    return start


def _matched(fleet: Fleet, expanded: Expanded) -> np.ndarray:
    """The population and the noise that the units' modes show. Alone, such steps would settle too slowly."""
    units, fit = fleet.batches[0], with_matched_noise(fleet.objective, fleet.fit_at(expanded))
    moments = [each.moments(at) for each, at in zip(fleet.batches, expanded.batches, strict=True)]
    (means, variances), variation = map(np.vstack, zip(*moments, strict=True)), units.variation
    typical = means.mean(axis=0)
    fit.theta[variation.typical] = np.exp(typical, where=variation.logarithmic, out=typical)
    fit.theta[variation.spread] = np.sqrt(means.var(axis=0) + variances.mean(axis=0))
    return units.point_of(fit.theta)
