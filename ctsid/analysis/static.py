"""Static curves: the outputs at rest, as one input moves across its range."""

from typing import NamedTuple

import numpy as np

from ctsid.analysis.dynamics import Dynamics, Points
from ctsid.analysis.equilibria import settled
from ctsid.analysis.intervals import Interval, around
from ctsid.analysis.levels import Choice, position
from ctsid.analysis.linear import decays, finite_values
from ctsid.analysis.linearising import matrices
from ctsid.errors import InputError
from ctsid.numerics import factorising

_POINTS = 41
_DRAWS = 59


class StaticCurve(NamedTuple):
    inputs: np.ndarray
    """(points,). The other inputs stay at the operating point."""
    outputs: Interval
    """(points, outputs). NaN where no equilibrium was found within the states' limits."""
    stable: np.ndarray


def static_curve(
    dynamics: Dynamics, point: Points, input: Choice, values: np.ndarray | None, level: float
) -> StaticCurve:
    """Every equilibrium is sought from the operating point, and so is mostly on that point's branch."""
    channel = position("input", input, dynamics.channels)
    if None in dynamics.sources:
        raise InputError("This model changes with time, so it has no static curve.")
    if values is None:
        low, high = dynamics.region.input_range[:, channel]
        values = np.linspace(low, high, _POINTS)
    values = finite_values("inputs", values).ravel()
    grid = point.take([0] * len(values))
    grid.inputs[:, np.array(dynamics.sources) == channel] = values[:, None]
    grid, outputs = _at_rest(dynamics, grid)
    found, thetas = np.isfinite(outputs).all(axis=1), dynamics.thetas[1:]
    thetas = thetas[np.linspace(0, len(thetas) - 1, min(len(thetas), _DRAWS)).astype(int)]
    drawn = np.full((*outputs.shape, len(thetas)), np.nan)
    stable = found.copy()
    if found.any():
        stable[found] = decays(
            factorising.eigvals(matrices(dynamics, grid.take(found))[0]), dynamics.discrete
        ).all(axis=1)
        batch = grid.take(np.repeat(np.flatnonzero(found), len(thetas)))
        others = _at_rest(dynamics, batch._replace(thetas=np.tile(thetas, (found.sum(), 1))))[1]
        drawn[found] = others.reshape(found.sum(), len(thetas), outputs.shape[1]).swapaxes(1, 2)
    return StaticCurve(values, around(outputs, drawn, level), stable)


def _at_rest(dynamics: Dynamics, guesses: Points) -> tuple[Points, np.ndarray]:
    points, found = settled(dynamics, guesses)
    found &= ~dynamics.beyond_limits(points).any(axis=1)
    return points, np.where(found[:, None], dynamics.values(dynamics.outputs, points), np.nan)
