"""From Gaussian noise to noise of another shape."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from ctsid.inference.densities import UNIFORM_REACH
from ctsid.inference.fitting import optimised
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import Family
from ctsid.model.state_space import NoiseShape


def student_family(family: Family) -> Family:
    """With heavy tails, whose degrees of freedom are estimated."""
    family = family.where(
        family.of_kind("freedom"), lambda i: {"status": "free", "value": float(family.priors.centre[i])}
    )
    return structs.replace(family, space=structs.replace(family.space, shape="student"))


def with_shape(objective: Objective, fit: Fit, shape: NoiseShape, gain: float) -> tuple[Objective, Fit]:
    """A Gaussian fit carried over to noise of another shape."""
    if shape == "gaussian":
        return objective, fit
    family, theta = objective.family, fit.theta.copy()
    freedom = family.of_kind("freedom") & (shape == "student")
    if shape == "student":
        family = student_family(family)
        theta[freedom & ~fit.free] = family.values()[freedom & ~fit.free]
    shaped = replace(
        objective, family=structs.replace(family, space=structs.replace(family.space, shape=shape))
    )
    if shape != "uniform":
        start = structs.replace(fit, theta=theta, free=fit.free | freedom)
        return shaped, optimised(shaped, start, start.free, gain, 40)[0]
    # That likelihood has no slope to follow, so the noise just grows to hold every error.
    errors, weights = objective.innovations(fit)
    theta[family.of_kind("noise")] *= (
        np.nanmax(np.abs(errors) * np.sqrt(weights), axis=0) / UNIFORM_REACH * 1.001
    )
    return shaped, structs.replace(fit, theta=theta)
