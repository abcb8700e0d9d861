"""Noise that a fit did without, but that an estimator needs if measurements are to correct it."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from ctsid.analysis.ode_model import OdeModel
from ctsid.data.records import Dataset
from ctsid.expr.expressions import Number, Variable
from ctsid.numerics.colour import partial_correlations

_TRACE = 1e-3
"""Of a state's scale, in one of the model's time scales."""
_MOST_LAGS, _ROWS_PER_LAG = 6, 20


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
        sensor, errors = sensors[output], errors[~np.isnan(errors)]
        lags = min(len(errors) // _ROWS_PER_LAG, _MOST_LAGS)
        if (
            lags
            and isinstance(sensor.noise, Variable)
            and not sensor.colour
            and np.all(np.abs(errors) < 1e100)
        ):
            correlations = partial_correlations(errors, lags)
            sensors[output] = structs.replace(sensor, colour=tuple(map(Number, correlations.tolist())))
            shares[sensor.noise.index] = np.sqrt(np.prod(1 - correlations**2))
    return replace(
        model,
        family=structs.replace(
            model.family, space=structs.replace(model.family.space, sensors=tuple(sensors))
        ),
        fit=structs.replace(model.fit, theta=model.fit.theta * shares),
        draws=model.draws * shares[model.fit.free],
    )
