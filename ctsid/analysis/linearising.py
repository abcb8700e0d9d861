"""A model's exact slopes at an operating point, for the estimate and for each posterior draw."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ctsid.analysis.dynamics import Dynamics, Points
from ctsid.analysis.equilibria import unrest
from ctsid.analysis.fitted import FittedModel
from ctsid.analysis.linear import Linear
from ctsid.analysis.operating import operating_points, outside
from ctsid.analysis.volterra import Expansion
from ctsid.data.records import Dataset
from ctsid.errors import InputError
from ctsid.expr.expressions import Role, variables, walk
from ctsid.model.state_space import is_switch

_SWITCHING = "A sign function or a condition has no slope, so the linear model leaves its switching out."
_JUMPING = "The linear model leaves the events out."


@np.errstate(all="ignore")
def linearised(dynamics: Dynamics, at: Points) -> Linear:
    """The first point gives the model, and the others its `draws`. Any clock is frozen."""
    a, b, c, d = matrices(dynamics, at)
    finite = np.all([np.isfinite(matrix).all(axis=(1, 2)) for matrix in (a, b, c, d)], axis=0)
    if not finite[0]:
        raise InputError("The model has no finite slope at this operating point. Try another.")
    paths = [place for place, source in enumerate(dynamics.sources) if source is not None]
    outputs, states, delays = (
        dynamics.values(part, at) for part in (dynamics.outputs, dynamics.readings, dynamics.delays)
    )
    rates = unrest(dynamics, at)
    estimate, *draws = (
        Linear(
            A=a[n],
            B=b[n][:, paths],
            C=c[n],
            D=d[n][:, paths],
            inputs=_named([dynamics.input_names[path] for path in paths], at.inputs[n, paths]),
            outputs=_named(dynamics.output_names, outputs[n]),
            states={} if dynamics.discrete else _named(dynamics.state_names, states[n]),
            rates=_named(dynamics.state_names, rates[n]),
            delays=delays[n, paths],
            sources=tuple(source for source in dynamics.sources if source is not None),
            discrete=dynamics.discrete,
            dt=dynamics.dt,
            expansion=Expansion(dynamics, at.take([n])),
        )
        for n in np.flatnonzero(finite)
    )
    switches = any(is_switch(node) for side in (*dynamics.rates, *dynamics.outputs) for node in walk(side))
    warnings = [_SWITCHING] * switches + [_JUMPING] * dynamics.jumps
    if beyond := "; ".join(outside(dynamics, at)):
        warnings.append(f"The point lies outside the training data, so the model is extrapolated: {beyond}.")
    return replace(estimate, draws=tuple(draws), warnings=tuple(warnings))


def with_rivals(
    linear: Linear, rivals: Sequence[tuple[float, FittedModel]], training: Dataset, time: float | None
) -> Linear:
    """Each rival takes its share of the draws, at the same inputs. One that has no such point is left out."""
    channels, draws = linear.expansion.dynamics.channels, list(linear.draws)
    levels, borrowed = {name: linear.inputs[name] for name in channels}, list[Linear]()
    for chance, rival in rivals:
        if count := round(chance * len(draws)):
            dynamics = rival.dynamics(training)
            spaced = np.linspace(0, len(dynamics.thetas) - 1, count + 1).astype(int)
            dynamics = dataclasses.replace(dynamics, thetas=dynamics.thetas[spaced])
            with suppress(InputError):
                borrowed += linearised(dynamics, operating_points(dynamics, levels or None, time=time)).draws
    return replace(linear, draws=(*draws[len(borrowed) :], *borrowed))


@np.errstate(all="ignore")
def matrices(dynamics: Dynamics, at: Points) -> tuple[np.ndarray, ...]:
    """A, B, C and D, each with the points along its first axis."""
    sides = (*dynamics.rates, *dynamics.outputs)
    longest = max((variable.shift for side in sides for variable in variables(side)), default=0)
    return (
        _discrete(dynamics, at, max(longest, 1)) if dynamics.discrete else _continuous(dynamics, at, longest)
    )


def _continuous(dynamics: Dynamics, at: Points, highest: int) -> tuple[np.ndarray, ...]:
    parts = dynamics.rates, dynamics.outputs
    a, c = (dynamics.slopes(part, at, Role.STATE, 0) for part in parts)
    b, d = (np.zeros((len(a), len(part), at.inputs.shape[1])) for part in parts)
    # An input's derivative is absorbed into the state, highest first: z = x − Bu turns Bu' into ABu.
    for order in range(highest, -1, -1):
        if d[0].any():
            raise InputError("An output follows an input's derivative directly, so no state space holds it.")
        own_b, own_d = (dynamics.slopes(part, at, Role.INPUT, order) for part in parts)
        b, d = own_b + a @ b, own_d + c @ b
    return a, b, c, d


def _discrete(dynamics: Dynamics, at: Points, lag: int) -> tuple[np.ndarray, ...]:
    """In observer form: the first block of the state is the output, less the input's direct part."""
    count = len(dynamics.rates)
    feedback, later = (
        np.hstack([dynamics.slopes(dynamics.rates, at, role, shift) for shift in range(1, lag + 1)])
        for role in (Role.STATE, Role.INPUT)
    )
    direct, c = dynamics.slopes(dynamics.rates, at, Role.INPUT, 0), np.eye(count, count * lag)
    a = np.eye(count * lag, k=count) + feedback @ c
    return a, later + feedback @ direct, np.broadcast_to(c, (len(a), *c.shape)).copy(), direct


def _named(names: Sequence[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, (values + 0.0).tolist(), strict=True))
