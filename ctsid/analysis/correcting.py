"""Noise that a fit did without, but that an estimator needs if measurements are to correct it."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from ctsid.analysis.ode_model import OdeModel
from ctsid.data.records import Dataset
from ctsid.expr.expressions import Number, Variable
from ctsid.numerics.colour import innovation_share, partial_correlations
from ctsid.selection.tuning import TUNING

_TRACE = 1e-3
"""Of a state's scale, in one of the model's time scales."""


def with_trace_of_disturbance(model: OdeModel) -> OdeModel:
    """Only a filter keeps an unstable model on course."""
    family = model.family
    sizes = tuple(Number(_TRACE * scale / family.time_scale**0.5) for scale in family.state_scales)
    return replace(
        model, family=structs.replace(family, space=structs.replace(family.space, diffusion=sizes))
    )


def with_colour_of_errors(model: OdeModel, training: Dataset) -> OdeModel:
    """An approximation's errors last, so the latest say much of the next. White sensors get that colour."""
    sensors, shares = list(model.family.space.sensors), np.ones(len(model.fit.theta))
    for output, errors in enumerate(np.concatenate(model.residuals(training)).T):
        sensor, finite = sensors[output], not np.any(np.abs(errors) > 1e100)
        if finite and isinstance(sensor.noise, Variable) and not sensor.colour:
            correlations = partial_correlations(errors, TUNING.lags)
            sensors[output] = structs.replace(sensor, colour=tuple(map(Number, correlations.tolist())))
            shares[sensor.noise.index] = innovation_share(correlations)
    return replace(
        model,
        family=structs.replace(
            model.family, space=structs.replace(model.family.space, sensors=tuple(sensors))
        ),
        fit=structs.replace(model.fit, theta=model.fit.theta * shares),
        draws=model.draws * shares[model.fit.free],
    )
