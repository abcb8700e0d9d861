"""Choosing the operating point at which a model is linearised."""

from collections.abc import Iterator

import numpy as np

from ctsid.analysis.dynamics import Dynamics, Points
from ctsid.analysis.equilibria import settled, steady_balances
from ctsid.analysis.levels import Levels, by_name, in_order
from ctsid.errors import InputError

_STATE_MARGIN = 0.1
"""Of a state's range. A hidden state's range is an estimate, unlike a channel's."""


def operating_points(
    dynamics: Dynamics,
    inputs: Levels = None,
    near: Levels = None,
    state: Levels = None,
    time: float | None = None,
) -> Points:
    """One for the estimate, then one for each draw. See `ModelResult.linearise`."""
    if near is not None and state is not None:
        raise InputError("Give `near` to look for an equilibrium, or `state` to linearise there, not both.")
    if None in dynamics.sources and time is None:
        raise InputError("This model changes with time, so give the `time` at which to linearise it.")
    clock = by_name("argument", {"time": time or 0.0}, ["time"])["time"]
    levels = in_order("input", inputs, dynamics.channels, dynamics.region.input_means)
    start, kind = _point(dynamics, dynamics.guess, levels, clock), "output" if dynamics.discrete else "state"
    usual = dynamics.values(dynamics.readings, start)[0]
    start = dynamics.reading(
        in_order(kind, near if state is None else state, dynamics.state_names, usual), start
    )
    if state is not None:
        return _held(dynamics, _within_limits(dynamics, start, "The state {} lies beyond its limit"))
    chosen, motion = inputs is not None or near is not None, steady_balances(dynamics, start)
    for balances in [None] if motion is None else [None, motion]:
        point, [found] = settled(dynamics, start, balances)
        if found and chosen:
            _within_limits(dynamics, point, "These inputs drive {} against its limit")
        if found and (chosen or not (dynamics.beyond_limits(point).any() or any(outside(dynamics, point)))):
            return settled(dynamics, _for_each_draw(dynamics, point), balances)[0]
    if not chosen:
        return _held(dynamics, _central_row(dynamics, clock) or start)
    if motion is None:
        raise InputError(
            "No equilibrium was found for these inputs. Try others, give a guess with `near`, "
            "or linearise away from rest with `state`."
        )
    return _held(dynamics, start)


def outside(dynamics: Dynamics, point: Points) -> Iterator[str]:
    """The signals of the first point that lie beyond the training data, each with its range."""
    region, point = dynamics.region, point.take([0])
    groups = [
        (dynamics.channels, point.inputs[0], region.input_range, 1e-9),
        (dynamics.output_names, dynamics.values(dynamics.outputs, point)[0], region.output_range, 1e-9),
    ]
    if len(region.states) and not dynamics.discrete:
        readings = dynamics.values(dynamics.readings, point)[0]
        ends = np.quantile(region.states, [0, 1], axis=0) + readings - point.states[0]
        groups.append((dynamics.state_names, readings, ends, _STATE_MARGIN))
    named = set()
    for names, values, ends, margin in groups:
        for name, value, low, high in zip(names, values, *ends, strict=False):
            room = margin * (high - low) + 1e-9 * abs(value)
            if name not in named and not low - room <= value <= high + room:
                yield f"{name} = {value:.4g}, against {low:.4g} to {high:.4g}"
            named.add(name)


def _point(dynamics: Dynamics, states: np.ndarray, levels: np.ndarray, clock: float) -> Points:
    inputs = [clock if source is None else levels[source] for source in dynamics.sources]
    return Points(states[None], np.array([inputs], dtype=float), dynamics.thetas[:1])


def _central_row(dynamics: Dynamics, clock: float) -> Points | None:
    """The training row whose states and inputs are nearest to their means."""
    region = dynamics.region
    rows = np.hstack([region.states, region.inputs])
    if not len(rows):
        return None
    distances = np.sum(((rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-300)) ** 2, axis=1)
    return _point(dynamics, region.states[distances.argmin()], region.inputs[distances.argmin()], clock)


def _for_each_draw(dynamics: Dynamics, point: Points) -> Points:
    return point.take([0] * len(dynamics.thetas))._replace(thetas=dynamics.thetas)


def _held(dynamics: Dynamics, point: Points) -> Points:
    return dynamics.reading(dynamics.values(dynamics.readings, point), _for_each_draw(dynamics, point))


def _within_limits(dynamics: Dynamics, point: Points, complaint: str) -> Points:
    for state in np.flatnonzero(dynamics.beyond_limits(point)[0]):
        raise InputError(complaint.format(dynamics.state_names[state]) + ", where it has no linear model.")
    return point
