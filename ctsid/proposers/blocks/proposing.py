"""The linear and block models that become candidates, with and without a noise model."""

import math
from dataclasses import dataclass

from msgspec import Struct

from ctsid.model.family import PROCESS_NOISE
from ctsid.proposers.blocks.fitting import BlockFitter, FittedBlocks
from ctsid.proposers.blocks.linear_form import Orders, linear_orders, with_integrator, without_slow_modes
from ctsid.proposers.blocks.model import BlockModel
from ctsid.proposers.blocks.search import BlockSearch, best_blocks, fit_cost
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.study import Study
from ctsid.selection.criterion import best_of
from ctsid.work import Work

_LOWEST = 3
_DEAREST_FILTER = 2e8
"""As `fit_cost`, for one iteration. A larger model is offered coloured noise, but no process noise."""


@dataclass(frozen=True, eq=False)
class BlockCandidate(OdeCandidate):
    fitted: FittedBlocks
    description: str

    @property
    def plant_structure(self) -> str:
        return self.description


def candidate_of(study: Study, fitted: FittedBlocks) -> BlockCandidate:
    plant, data = fitted.plant, study.comparison
    objective, fit, _ = BlockFitter(data, study.time_scale).posed(plant, fitted.solver)
    objective, cost = study.objective(objective.family, data), plant.cost
    horizon, white = study.diagnosis.horizon, study.settings.white
    return BlockCandidate(plant.form, objective, fit, horizon, cost, white, fitted, plant.describe(data))


class Linear(Struct, frozen=True, eq=False):
    orders: Orders
    models: tuple[FittedBlocks, ...]
    """The one that runs closest comes first. Then, if its errors are coloured, those with a noise model."""


def linear_models(study: Study, feedback: bool, work: Work) -> Linear:
    orders = linear_orders(study, feedback, work)
    fitter = BlockFitter(study.comparison, study.time_scale, orders=study.settings.states)

    def fitted(plant: BlockModel) -> FittedBlocks:
        own = fitter.tried(plant)
        exact = map(fitter.tried, filter(fitter.allows, with_integrator(fitter.data, own.plant)))
        # The offset can stand in for an integrator's initial state, so it has one parameter too many.
        price = math.log(own.score.rows.sum())
        level = [each for each in exact if own.score.lead_over(each.score) < price]
        return best_of(level or [own], lambda each: each.score)

    models = [fitted(orders.chosen.plant)]
    if (
        study.comparison.dt is None
    ):  # The orders were found on an even grid, whose faults spare modes can follow.
        lowest = (each.plant for each in orders.tried[:_LOWEST] if each is not orders.chosen)
        models = [best_of([*models, *map(fitted, filter(fitter.allows, lowest))], lambda each: each.score)]
    if study.settings.process_noise and not orders.whitened:
        models += with_noise_model(study, models[0])
    if orders.whitened:
        unfitted = fitter.tried(orders.whitened, 1)
        both = unfitted.plant.main.modes != models[0].plant.main.modes and not study.is_linear_look
        for base in (unfitted, models[0])[: 1 + both]:
            models += (fitted(each.plant) for each in with_noise_model(study, base))
    models += [quicker for each in models[1:] for quicker in _without_mimicry(fitter, each)]
    if not study.is_linear_look:
        models = [BlockSearch(fitter, work).simplified(each) for each in models]
    return Linear(orders, tuple(models))


def _without_mimicry(fitter: BlockFitter, fitted: FittedBlocks) -> list[FittedBlocks]:
    """Slow modes were found without the noise model, and may follow a drift that it explains for less."""
    plant = without_slow_modes(fitter.data, fitted.plant)
    if plant is None or not fitter.allows(plant):
        return []
    quicker = fitter.tried(plant)
    return [quicker] if quicker.score.lead_over(fitted.score) > 0 else []


def block_models(
    study: Study, orders: Orders, linear: FittedBlocks, thorough: bool, work: Work
) -> tuple[FittedBlocks, ...]:
    """The best one that grows from this linear model, and then the same under the other kind of noise."""
    fitter = BlockFitter(study.comparison, study.time_scale, orders.feedback, study.settings.states)
    ample = study.settings.effort == "thorough" or study.settings.form == "blocks"
    if (found := best_blocks(fitter, orders, linear, thorough, ample, work)) is None:
        return ()
    if not found.plant.has_noise_model:
        return (
            (found,)
            if fitter.fits(found) and not study.settings.process_noise
            else (found, *with_noise_model(study, found))
        )
    plain = found.plant.changed(
        lambda _, each: None if each.kind in ("colour", "noise", *PROCESS_NOISE) else each
    )
    return found, fitter.tried(plain), *with_noise_model(study, found)


def with_noise_model(study: Study, fitted: FittedBlocks) -> list[FittedBlocks]:
    fitter, settings = BlockFitter(study.comparison, study.time_scale), study.settings
    affordable = fit_cost(fitter, fitted.plant, 0) < _DEAREST_FILTER and not study.is_linear_look
    disturbed = affordable if settings.process_noise is None else settings.process_noise
    best = fitter.with_noise_model(fitted, disturbed, not (settings.white or settings.process_noise))
    return [best] if best else []
