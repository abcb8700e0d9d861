"""Where a free run asks a root or a logarithm for the value of a negative number."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from ctsid.engine.kernel import Keep
from ctsid.expr.expressions import Call
from ctsid.inference.objective import Fit, Objective
from ctsid.model.domains import cut_offs
from ctsid.model.family import Family

_OVERSHOOT = 1e-3
"""A solver takes an emptying tank a little below zero. This share of an argument's size is no news."""


def can_be_cut_off(family: Family) -> bool:
    return bool(cut_offs([*family.space.drift, *family.space.outputs]))


def cut_off_rows(objective: Objective, fit: Fit) -> Iterator[tuple[str, np.ndarray]]:
    """Each function that can be cut off, and for every row whether it is."""
    family, space = objective.family, objective.family.space.noise_free
    functions = cut_offs([*space.drift, *space.outputs])
    simulator = objective.simulator_of(structs.replace(space, watched=tuple(functions.values())), fit.solver)
    for function, values in zip(functions, simulator.along(fit.theta, Keep.MOMENTS).T, strict=False):
        if isinstance(function, Call) and function.function == "log":
            yield family.text_of(function), values <= 0
        else:
            size = np.abs(values).max(initial=0.0, where=np.isfinite(values))
            yield family.text_of(function), values < -_OVERSHOOT * size
