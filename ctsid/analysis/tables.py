"""A model file's tables as they were fitted, with their bands."""

from typing import NamedTuple

import numpy as np

from ctsid.analysis.intervals import require_level
from ctsid.analysis.ode_model import OdeModel
from ctsid.errors import unknown_name
from ctsid.numerics.bands import central_interval


class TableValues(NamedTuple):
    """The values and their band have an axis for each argument."""

    x: tuple[np.ndarray, ...]
    """The points' places, for each argument."""
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray


def table_values(model: OdeModel, name: str, level: float) -> TableValues:
    require_level(level)
    family = model.family
    grids = {grid.name: grid for grid in (family.written.tables if family.written else ())}
    if (grid := grids.get(name)) is None:
        raise unknown_name("table", name, grids)
    values = [np.array(grid.values)] * 3
    if grid.fitted:
        own = [family.vocabulary.parameters.index(each) for each in grid.parameter_names]
        values = [model.fit.theta[own], *central_interval(model.thetas(len(model.draws))[:, own], level, 0)]
    return TableValues(tuple(map(np.array, grid.axes)), *(each.reshape(grid.shape) for each in values))
