"""Finding a model's equilibrium for constant inputs, and its slopes there."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from ctsid.analysis.linear import Linear
from ctsid.data.records import Dataset
from ctsid.errors import InputError, unknown_name
from ctsid.expr.derivatives import Point, values_and_slopes
from ctsid.expr.expressions import Expr, Role, Variable, evaluate, walk
from ctsid.model.state_space import StateSpace, is_switch

Levels = Mapping[str, float] | Sequence[float] | float | None
"""By name, or one for each in order. Those left out keep their defaults."""

_ITERATIONS = 100
_AT_REST = 1e-9
_SWITCHING = "A sign function has no slope, so the linear model leaves its switching out."


class States(NamedTuple):
    names: tuple[str, ...]
    guess: np.ndarray
    """Where the search for an equilibrium starts, unless the user says."""
    scales: np.ndarray


def output_means(data: Dataset) -> np.ndarray:
    return np.nanmean(np.concatenate([record.outputs for record in data.records]), axis=0)


@np.errstate(all="ignore")
def continuous(
    system: StateSpace,
    own: States,
    delays: np.ndarray,
    data: Dataset,
    levels: Levels,
    near: Levels,
    derived: Mapping[str, int | None],
) -> Linear:
    """Of a state space whose parameters are filled in. Each `derived` path becomes a further input."""
    sources = [source for source in derived.values() if source is not None]
    if len(sources) < len(derived):
        raise InputError("This model changes with time, so it has no equilibrium to linearise at.")
    inputs = _input_levels(levels, data)
    inputs = np.append(inputs, inputs[sources])
    states = [Variable(Role.STATE, index) for index in range(len(system.drift))]

    def at(state: np.ndarray) -> Point:
        return lambda v: state[v.index] if v.role is Role.STATE else 0.0 if v.shift else inputs[v.index]

    guess = _levels("state", near, own.names, own.guess)
    state = _equilibrium(lambda x: values_and_slopes(system.drift, at(x), states), guess, own.scales)
    point = at(state)
    for limit in system.limits:
        low, high = (np.nan if end is None else evaluate(end, point) for end in (limit.low, limit.high))
        if state[limit.state] < low or state[limit.state] > high:
            name = own.names[limit.state]
            raise InputError(f"These inputs drive {name} against its limit, where it has no linear model.")
    (_, a), (outputs, c) = (
        values_and_slopes(system.drift, point, states),
        values_and_slopes(system.outputs, point, states),
    )
    b, d = np.zeros((len(a), len(inputs))), np.zeros((len(c), len(inputs)))
    # An input's derivative is absorbed into the state, highest first: z = x − Bu turns Bu' into ABu.
    for order in range(max((v.shift for v in system.used(Role.INPUT)), default=0), -1, -1):
        if d.any():
            raise InputError("An output follows an input's derivative directly, so no state space holds it.")
        channels = [Variable(Role.INPUT, index, order) for index in range(len(inputs))]
        own_b, own_d = (
            values_and_slopes(part, point, channels)[1] for part in (system.drift, system.outputs)
        )
        b, d = own_b + a @ b, own_d + c @ b
    return _finite(
        Linear(
            A=a,
            B=b,
            C=c,
            D=d,
            inputs=_named((*data.input_names, *derived), inputs),
            outputs=_named(data.output_names, outputs),
            states=_named(own.names, state),
            delays=delays,
            discrete=False,
            dt=None,
            warnings=(_SWITCHING,) * _switches(system.expressions),
        )
    )


@np.errstate(all="ignore")
def discrete(
    sides: Sequence[Expr], lag: int, dt: float | None, data: Dataset, levels: Levels, near: Levels
) -> Linear:
    """In observer form: the first block of the state is the output, less the input's direct part."""
    inputs, count = _input_levels(levels, data), len(sides)
    guess = _levels("output", near, data.output_names, output_means(data))
    scales = np.nanstd(np.concatenate([record.outputs for record in data.records]), axis=0)

    def slopes(outputs: np.ndarray, role: Role, signals: int) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, and (lags, outputs, signals)."""
        held = {Role.OUTPUT: outputs, Role.INPUT: inputs, Role.NOISE: np.zeros(count)}
        lagged = [Variable(role, index, shift) for shift in range(lag + 1) for index in range(signals)]
        values, matrix = values_and_slopes(sides, lambda v: held[v.role][v.index], lagged)
        return values, matrix.reshape(count, lag + 1, signals).swapaxes(0, 1)

    def change(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, by_lag = slopes(outputs, Role.OUTPUT, count)
        return values - outputs, by_lag.sum(axis=0) - np.eye(count)

    outputs = _equilibrium(change, guess, scales)
    feedback = np.vstack(list(slopes(outputs, Role.OUTPUT, count)[1][1:]))
    direct, *later = slopes(outputs, Role.INPUT, len(inputs))[1]
    c = np.eye(count, count * lag)
    return _finite(
        Linear(
            A=np.eye(count * lag, k=count) + feedback @ c,
            B=np.vstack(later) + feedback @ direct,
            C=c,
            D=direct,
            inputs=_named(data.input_names, inputs),
            outputs=_named(data.output_names, outputs),
            states={},
            delays=np.zeros(len(inputs)),
            discrete=True,
            dt=dt,
            warnings=(_SWITCHING,) * _switches(sides),
        )
    )


def _equilibrium(
    change: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], guess: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Damped Newton steps of least length, so that an integrator stays where it was guessed to be."""
    point = guess
    for _ in range(_ITERATIONS):
        rates, slopes = change(point)
        if not (np.isfinite(rates).all() and np.isfinite(slopes).all()):
            break
        sizes = np.maximum(np.abs(slopes) @ scales, 1e-300)
        error = np.abs(rates / sizes).max()
        step = -scales * np.linalg.lstsq(slopes * scales / sizes[:, None], rates / sizes)[0]
        if error < _AT_REST:
            return _snapped(point + step, scales)
        trials = (_snapped(point + step / 2**halvings, scales) for halvings in range(20))
        better = next((trial for trial in trials if np.abs(change(trial)[0] / sizes).max() < error), None)
        if better is None:
            break
        point = better
    raise InputError(
        "No equilibrium was found for these inputs. Try others, or give a guess with `near`. "
        "A system that integrates has one only at the inputs that hold it still."
    )


def _snapped(point: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A speed of rounding size would switch dry friction on."""
    return np.where(np.abs(point) < 1e-13 * scales, 0.0, point)


def _switches(sides: Sequence[Expr]) -> bool:
    return any(is_switch(node) for side in sides for node in walk(side))


def _input_levels(given: Levels, data: Dataset) -> np.ndarray:
    means = np.nanmean(np.concatenate([record.inputs for record in data.records]), axis=0)
    return _levels("input", given, data.input_names, means)


def _levels(kind: str, given: Levels, names: Sequence[str], defaults: np.ndarray) -> np.ndarray:
    if not isinstance(given, Mapping):
        listed = defaults if given is None else np.atleast_1d(given)
        if len(listed) != len(names):
            raise InputError(f"Give one value for each {kind} ({', '.join(names) or 'none'}), or name them.")
        given = dict(zip(names, listed, strict=True))
    for name, value in given.items():
        if name not in names:
            raise unknown_name(kind, name, names)
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise InputError(f"The {kind} {name} must be a finite number, not {value}.")
    return np.array([given.get(name, usual) for name, usual in zip(names, defaults, strict=True)], float)


def _named(names: Sequence[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, (values + 0.0).tolist(), strict=True))


def _finite(linear: Linear) -> Linear:
    if not all(np.isfinite(matrix).all() for matrix in (linear.A, linear.B, linear.C, linear.D)):
        raise InputError("The model has no finite slope at this equilibrium. Try other inputs.")
    return linear
