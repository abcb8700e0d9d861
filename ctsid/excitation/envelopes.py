"""How far the outputs may go under an input, given all that the posterior leaves open."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ctsid.engine.kernel import Keep
from ctsid.excitation.hypotheses import Hypothesis
from ctsid.excitation.plant import Batch
from ctsid.excitation.rig import Rig

_BEYOND_THE_DRAWS = 0.15
"""The share of the draws' range that is added on either side, for a truth that lies beyond them all."""


class Envelope(NamedTuple):
    """Each is (candidates, rows, outputs). The edges are infinite from where any draw diverges."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray


def envelope(hypothesis: Hypothesis, batch: Batch) -> Envelope:
    samples = batch.samples(hypothesis.plant.family)
    edges = np.empty((3, *samples.measured.shape))
    for rows, outputs in hypothesis.plant.run(samples, hypothesis.runs, Keep.OUTPUTS):
        _extremes(outputs, _BEYOND_THE_DRAWS, edges, rows.start)
    return Envelope(*edges.reshape(3, len(batch.records), -1, edges.shape[2]))


def outermost(hypothesis: Hypothesis, rig: Rig, batch: Batch, count: int) -> np.ndarray:
    """The few runs that stand in for all under inputs like this batch's, with the estimate first.

    Half are those that come closest to a bound, and half those that are most often at an edge.
    """
    runs, samples = hypothesis.runs, batch.samples(hypothesis.plant.family)
    excess, at_an_edge = np.full(len(runs), -np.inf), np.zeros(len(runs))
    low, high, spans = (each[:, None] for each in (*rig.outputs, rig.spans))
    for _, outputs in hypothesis.plant.run(samples, runs, Keep.OUTPUTS):
        beyond = np.maximum(low - outputs.min(axis=0), outputs.max(axis=0) - high) / spans
        excess = np.maximum(excess, np.nan_to_num(beyond.max(axis=0), nan=np.inf))
        for edge in (outputs.argmin(axis=2), outputs.argmax(axis=2)):
            at_an_edge += np.bincount(edge.ravel(), minlength=len(runs))
    ranks = np.column_stack([np.argsort(-each, kind="stable") for each in (excess, at_an_edge)])
    return runs[list(dict.fromkeys([0, *ranks.ravel().tolist()]))[:count]]


@njit(cache=True, nogil=True)
def _extremes(outputs: np.ndarray, widening: float, edges: np.ndarray, first: int) -> None:
    for row in range(outputs.shape[0]):
        for o in range(outputs.shape[1]):
            low, high, lost = np.inf, -np.inf, False
            for lane in range(outputs.shape[2]):
                value = outputs[row, o, lane]
                low, high, lost = min(low, value), max(high, value), lost | (value - value != 0)
            extra = widening * (high - low)
            edges[0, first + row, o] = outputs[row, o, 0]
            edges[1, first + row, o] = -np.inf if lost else low - extra
            edges[2, first + row, o] = np.inf if lost else high + extra
