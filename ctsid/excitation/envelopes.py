"""How far the outputs may go under an input, given all that the posterior leaves open."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from ctsid.engine.kernel import Keep
from ctsid.excitation.plant import Batch, Plant
from ctsid.excitation.rig import Rig
from ctsid.numba_cache import cached
from ctsid.work import Work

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
            _widen(edges, own.start, kept, _BEYOND_THE_DRAWS)
    return Envelope(*edges.reshape(3, -1, rows, outputs))


def excesses(rig: Rig, outputs: np.ndarray) -> np.ndarray:
    """From (rows, outputs, draws), each draw's furthest `Rig.excess`."""
    return rig.excess(np.array([outputs.min(axis=0).T, outputs.max(axis=0).T])).max(axis=(0, 2))


def outermost(guards: Sequence[Guard], rig: Rig, batch: Batch, work: Work) -> tuple[Guard, ...]:
    """The first guard and those that come closest to a bound under these inputs, each with few draws."""
    counts = [_OWN_RUNS, *[_OTHER_RUNS] * (len(guards) - 1)]
    found = work.map(_outermost, (rig, batch), list(zip(guards, counts, strict=True)))
    kept = [0, *sorted(range(1, len(guards)), key=lambda number: -found[number][0])[:_OTHER_GUARDS]]
    return tuple(Guard(guards[number].plant, guards[number].runs[found[number][1]]) for number in kept)


def _outermost(shared: tuple[Rig, Batch], wanted: tuple[Guard, int]) -> tuple[float, list[int]]:
    """The guard's excess, and its draws that come closest to a bound or are most often at an edge."""
    (rig, batch), ((plant, runs), count) = shared, wanted
    excess, at_an_edge = np.full(len(runs), -np.inf), np.zeros(len(runs))
    for _, outputs in plant.run(batch.samples(plant.family), runs, Keep.OUTPUTS):
        excess = np.maximum(excess, excesses(rig, outputs))
        for edge in (outputs.argmin(axis=2), outputs.argmax(axis=2)):
            at_an_edge += np.bincount(edge.ravel(), minlength=len(runs))
    ranks = np.column_stack([np.argsort(-each, kind="stable") for each in (excess, at_an_edge)])
    return float(excess.max()), list(dict.fromkeys([0, *ranks.ravel().tolist()]))[:count]


@cached(njit, nogil=True)
def _widen(whole: np.ndarray, first: int, outputs: np.ndarray, share: float) -> None:
    edges = whole[:, first:]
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
