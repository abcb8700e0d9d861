"""How far the outputs may go under an input, given all that the posterior leaves open."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from ctsid.engine.kernel import Keep
from ctsid.excitation.plant import Batch, Plant
from ctsid.excitation.rig import Rig

_BEYOND_THE_DRAWS = 0.15
"""The share of the draws' range that is added on either side, for a truth that lies beyond them all."""
_OWN_RUNS, _OTHER_RUNS, _OTHER_GUARDS = 32, 16, 3
"""What stands in for all the guards during a search."""


class Guard(NamedTuple):
    """One structure's draws that must keep within the outputs' bounds."""

    plant: Plant
    runs: np.ndarray
    """(draws, parameters). The first is the estimate."""


class Envelope(NamedTuple):
    """Each is (candidates, rows, outputs). The edges are infinite from where any draw diverges."""

    expected: np.ndarray
    """The first guard's estimate."""
    low: np.ndarray
    high: np.ndarray


def envelope(guards: Sequence[Guard], batch: Batch) -> Envelope:
    rows, outputs = batch.records[0].outputs.shape
    edges = np.empty((3, len(batch.records) * rows, outputs))
    edges[1], edges[2] = np.inf, -np.inf
    for plant, runs in reversed(guards):
        for own, kept in plant.run(batch.samples(plant.family), runs, Keep.OUTPUTS):
            _widen(edges[:, own], kept, _BEYOND_THE_DRAWS)
    return Envelope(*edges.reshape(3, -1, rows, outputs))


def outermost(guards: Sequence[Guard], rig: Rig, batch: Batch) -> tuple[Guard, ...]:
    """The first guard and those that come closest to a bound under these inputs, each with few draws."""
    (_, first), *others = (
        _outermost(guard, rig, batch, _OTHER_RUNS if number else _OWN_RUNS)
        for number, guard in enumerate(guards)
    )
    return first, *(guard for _, guard in sorted(others, key=lambda pair: -pair[0])[:_OTHER_GUARDS])


def _outermost(guard: Guard, rig: Rig, batch: Batch, count: int) -> tuple[float, Guard]:
    """Half are the draws that come closest to a bound, and half those that are most often at an edge."""
    plant, runs = guard
    excess, at_an_edge = np.full(len(runs), -np.inf), np.zeros(len(runs))
    low, high, spans = (each[:, None] for each in (*rig.outputs, rig.spans))
    for _, outputs in plant.run(batch.samples(plant.family), runs, Keep.OUTPUTS):
        with np.errstate(all="ignore"):
            beyond = np.maximum(low - outputs.min(axis=0), outputs.max(axis=0) - high) / spans
        excess = np.maximum(excess, np.nan_to_num(beyond.max(axis=0), nan=np.inf))
        for edge in (outputs.argmin(axis=2), outputs.argmax(axis=2)):
            at_an_edge += np.bincount(edge.ravel(), minlength=len(runs))
    ranks = np.column_stack([np.argsort(-each, kind="stable") for each in (excess, at_an_edge)])
    return float(excess.max()), Guard(plant, runs[list(dict.fromkeys([0, *ranks.ravel().tolist()]))[:count]])


@njit(cache=True, nogil=True)
def _widen(edges: np.ndarray, outputs: np.ndarray, share: float) -> None:
    for row in range(outputs.shape[0]):
        for o in range(outputs.shape[1]):
            low, high, lost = np.inf, -np.inf, False
            for lane in range(outputs.shape[2]):
                value = outputs[row, o, lane]
                low, high, lost = min(low, value), max(high, value), lost | (value - value != 0)
            extra = share * (high - low)
            edges[0, row, o] = outputs[row, o, 0]
            edges[1, row, o] = -np.inf if lost else min(edges[1, row, o], low - extra)
            edges[2, row, o] = np.inf if lost else max(edges[2, row, o], high + extra)
