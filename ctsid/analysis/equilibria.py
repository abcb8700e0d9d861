"""Where a model comes to rest under constant inputs, or settles to a steady motion."""

from contextlib import suppress

import numpy as np

from ctsid.analysis.dynamics import Dynamics, Points
from ctsid.numerics import factorising

_ITERATIONS, _HALVINGS, _SHORT_STEPS = 60, 16, 12
_AT_REST = 1e-9
_SINGULAR = 1e-10


def settled(dynamics: Dynamics, at: Points, balances: np.ndarray | None = None) -> tuple[Points, np.ndarray]:
    """The points with no change left, and which of them were found. The others stay as they were.

    The Newton steps are damped and of least length, so that an integrator stays where it was guessed to be.
    `balances` has a row for each combination of the rates that is to vanish, by default each one alone.
    """
    balances = np.eye(len(dynamics.scales)) if balances is None else balances
    points, found = _newton(dynamics, at, balances, 0)
    # A full step can land where the rates are flat, as in an empty tank, and find no way back.
    if len(lost := np.flatnonzero(~found)):
        again, found[lost] = _newton(dynamics, at.take(lost), balances, _SHORT_STEPS)
        points.states[lost] = again.states
    return points, found


@np.errstate(all="ignore")
def _newton(dynamics: Dynamics, at: Points, balances: np.ndarray, short: int) -> tuple[Points, np.ndarray]:
    """It begins with some steps of a quarter of the length."""
    scales, states, found = dynamics.scales, at.states.copy(), np.zeros(len(at.states), dtype=bool)
    live = np.arange(len(states))
    for iteration in range(_ITERATIONS):
        own = at._replace(states=states).take(live)
        slopes, sizes = _scaled(balances @ dynamics.change_slopes(own), scales)
        rates = dynamics.change(own) @ balances.T / sizes
        finite = np.isfinite(rates).all(axis=1) & np.isfinite(slopes).all(axis=(1, 2))
        if not finite.any():
            break
        live, own, rates, sizes = live[finite], own.take(finite), rates[finite], sizes[finite]
        errors, steps = np.abs(rates).max(axis=1, initial=0), -scales * _solved(slopes[finite], rates)
        found[live], waiting = errors < _AT_REST, np.arange(len(live))
        for halvings in range(2 * (iteration < short), _HALVINGS):
            trial = own.take(waiting)
            trial = trial._replace(states=_snapped(trial.states + steps[waiting] / 2**halvings, scales))
            left = np.abs(dynamics.change(trial) @ balances.T / sizes[waiting]).max(axis=1, initial=0)
            better = (left < errors[waiting]) | found[live[waiting]]
            states[live[waiting[better]]], waiting = trial.states[better], waiting[~better]
            if not len(waiting):
                break
        live = np.setdiff1d(live[~found[live]], live[waiting])
        if not len(live):
            break
    return at._replace(states=np.where(found[:, None], states, at.states)), found


@np.errstate(all="ignore")
def steady_balances(dynamics: Dynamics, at: Points) -> np.ndarray | None:
    """Those of a steady motion near one point, or None if the model does not integrate.

    The state may drift in any direction that changes no rate, as a position or a charge does.
    """
    slopes = _scaled(dynamics.change_slopes(at), dynamics.scales)[0][0]
    _, values, directions = factorising.svd(np.nan_to_num(slopes))
    return directions[values > _SINGULAR] / dynamics.scales if values[-1] <= _SINGULAR else None


@np.errstate(all="ignore")
def unrest(dynamics: Dynamics, at: Points) -> np.ndarray:
    """(points, states): the change, without what is only rounding."""
    rates, sizes = dynamics.change(at), _scaled(dynamics.change_slopes(at), dynamics.scales)[1]
    return np.where(np.abs(rates) < _AT_REST * sizes, 0.0, rates)


def _scaled(slopes: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without units, and the size of each rate."""
    sizes = np.maximum(np.abs(slopes) @ scales, 1e-300)
    return slopes * scales / sizes[..., None], sizes


def _solved(slopes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    # The pseudo-inverse takes twenty times as long, and one member of a batch is much like another.
    if slopes.shape[1] == slopes.shape[2] and np.linalg.cond(slopes[0]) < 1 / _SINGULAR:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(slopes, rates[..., None])[..., 0]
    return (factorising.pinv(slopes, 1e-14) @ rates[..., None])[..., 0]


def _snapped(states: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A speed of rounding size would switch dry friction on."""
    return np.where(np.abs(states) < 1e-13 * scales, 0.0, states)
