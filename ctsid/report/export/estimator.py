"""The model behind the exported extended Kalman filter: the plant with its noises."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.engine.filter import Augmented
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Simulator
from ctsid.expr.expressions import (
    ZERO,
    Call,
    Expr,
    Number,
    Role,
    Variable,
    evaluate,
    multiply,
    substitute,
    variables,
)
from ctsid.model.state_space import Sensor
from ctsid.numerics.colour import innovation_share
from ctsid.report.export.parameters import ExportedParameter
from ctsid.report.export.plant import ExportedPlant

_SHARES = (1e-3, 1.0)
"""The least and the most of its own spread that an assumed disturbance moves a state by."""


class ExportedEstimator(NamedTuple):
    model: Augmented
    sensors: tuple[Expr, ...]
    """What the sensors read, in logarithms where the noise adds to those; then each one's deviation."""
    scales: list[float]
    """Of the states that follow the plant's."""
    noises: tuple[ExportedParameter, ...]
    """What it reads beside the plant's parameters."""
    doubts: tuple[float, ...]
    """How far each of the plant's states was from the initial one in training, as a root mean square."""
    assumed: bool
    """The fit found no process noise, so the disturbances are a choice."""
    history: int
    """Samples enough for twice the dead times, with two calls at each time."""


def estimator_of(plant: ExportedPlant, named: Sequence[ExportedParameter]) -> ExportedEstimator:
    model, family = plant.model, plant.model.family
    theta, space = model.fit.theta, family.space
    states, scales = _training_states(plant), np.array(family.state_scales)

    def sizes(squares: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(squares) & (squares > (1e-6 * scales) ** 2), np.sqrt(squares), scales)

    with np.errstate(all="ignore"):
        spreads, doubts = (
            sizes(states.var(axis=0)),
            sizes(np.mean((states - model.initial_state) ** 2, axis=0)),
        )
    assumed = [] if space.disturbed else _disturbances(plant, spreads)
    space = structs.replace(space, diffusion=tuple(each.variable for each in assumed) or space.diffusion)
    augmented = Augmented(space)
    own = zip((plant.read(y, augmented.drift) for y in augmented.outputs), space.log_outputs, strict=True)
    readings = (Call("log", (each,)) if logarithmic else each for each, logarithmic in own)
    sensors = (*readings, *(_deviation(plant, sensor) for sensor in space.sensors))
    extras = (*(load.size for load in space.loads), *augmented.errors.values())
    extra_scales = [abs(evaluate(size, lambda v: theta[v.index])) or 1.0 for size in extras]
    sides = (
        *augmented.drift,
        *augmented.diffusion,
        *augmented.deviations,
        *augmented.errors.values(),
        *sensors,
    )
    read = {variable for side in sides for variable in variables(side) if variable.role is Role.PARAMETER}
    fitted = sorted(variable.index for variable in read - {each.variable for each in (*named, *assumed)})
    noises = [
        ExportedParameter(Variable(Role.PARAMETER, i), family.parameters[i].name, float(theta[i]))
        for i in fitted
    ]
    history = 4 * math.ceil(max(model.delays, default=0) / plant.interval) + 32
    rounded = tuple(float(f"{doubt:.3g}") for doubt in doubts)
    return ExportedEstimator(
        augmented, sensors, extra_scales, (*noises, *assumed), rounded, bool(assumed), history
    )


def _training_states(plant: ExportedPlant) -> np.ndarray:
    family, fit = plant.model.family, plant.model.fit
    spreads, scales = np.array(family.spreads), np.array(family.state_scales)
    return Simulator(family.space, plant.samples, spreads, scales, fit.solver).along(fit.theta, Keep.STATES)


def _disturbances(plant: ExportedPlant, spreads: np.ndarray) -> list[ExportedParameter]:
    """Without any, the filter would soon stop listening to the sensors.

    In one time scale, each state wanders by the share of its spread that the fit left of the outputs'.
    """
    model, family = plant.model, plant.model.family
    left = np.nan_to_num(model.residual_quantiles.std(axis=0) / family.spreads, nan=1.0)
    share = np.exp(np.log(np.clip(left, *_SHARES)).mean())
    sizes = share * spreads / math.sqrt(family.time_scale)
    return [
        ExportedParameter(Variable(Role.PARAMETER, index), f"disturbance({name})", float(f"{size:.3g}"))
        for index, (name, size) in enumerate(
            zip(family.state_names, sizes, strict=True), len(model.fit.theta)
        )
    ]


def _deviation(plant: ExportedPlant, sensor: Sensor) -> Expr:
    """Coloured noise counts as white noise of the same size, and an error bar as its median in training."""
    theta, bars, first = plant.model.fit.theta, plant.model.family.wiring.error_bars, len(plant.sources)
    reflections = [evaluate(each, lambda v: theta[v.index]) for each in sensor.colour if each != ZERO]
    whole = Number(1 / innovation_share(np.array(reflections)))
    typical = {Variable(Role.INPUT, index): Number(bar) for index, bar in enumerate(bars, first)}
    return multiply(whole, substitute(sensor.noise, lambda variable: typical.get(variable, variable)))
