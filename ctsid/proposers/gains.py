"""Fits that end as soon as their errors' few independent rows can tell no gain."""

import math

import numpy as np
from msgspec import structs

from ctsid.inference.fitting import fitted, optimised
from ctsid.inference.objective import Fit, Objective
from ctsid.proposers.linear.forward_selection import LEAST_GAIN
from ctsid.selection.criterion import independent_rows


def inflation_of(objective: Objective, fit: Fit) -> float:
    """The rows for each independent one."""
    errors = np.clip(np.nan_to_num(objective.innovations(fit)[0] / objective.family.spreads), -1e50, 1e50)
    return objective.rows / float(independent_rows(errors, objective.samples.counts).sum())


def least_gain(objective: Objective, fit: Fit) -> float:
    return LEAST_GAIN * int(fit.free[: objective.family.space.shared].sum()) * inflation_of(objective, fit)


def least_gain_on_long_records(objective: Objective, fit: Fit) -> float:
    """From an excerpt's optimum, Gauss and Newton leave far less than the last step gained."""
    return least_gain(objective, fit) / LEAST_GAIN


def refitted(objective: Objective, fit: Fit, iterations: int, varied: np.ndarray | None = None) -> Fit:
    """From the noise that the start leaves. By default, all the free parameters vary."""
    family, theta = objective.family, fit.theta.copy()
    errors = objective.innovations(fit)[0]
    if not np.all(np.abs(errors[objective.samples.observed]) < 1e50):
        return structs.replace(fit, deviance=math.inf)
    if not objective.is_disturbed(fit):
        theta[family.of_kind("noise")] = np.sqrt(np.nanmean(errors**2, axis=0))
    start = structs.replace(fit, theta=theta)
    if varied is None:
        return fitted(objective, start, least_gain(objective, fit), iterations)
    return optimised(objective, start, varied, least_gain(objective, fit), iterations)[0]
