"""One output as a sum of paths, and its fit to the free-run error on an even grid.

Time is counted in samples, and every channel in its own deviations.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctsid.engine.samples import Samples
from ctsid.model.assembly import EXTRA_COST
from ctsid.model.noise import NOISE_FLOOR
from ctsid.numerics.levenberg_marquardt import Step, levenberg_marquardt
from ctsid.numerics.quadratics import solve
from ctsid.proposers.costs import STATE_COST
from ctsid.proposers.linear.modal import DAMPINGS, FASTEST, SLOWEST, responses
from ctsid.selection.criterion import Complexity, Score

_STEP = 1e-6
_GAIN_WIDTH, _START_WIDTH = 5.0, 2.0
"""Of their priors. The second keeps a path without gain from following a drift with its initial state."""
_DAMPINGS = np.log([1.001, 30.0])
_QUICKEST = math.log(FASTEST * DAMPINGS[1])
"""Of rate times damping. The modes' series cannot follow a shorter second lag."""
LONGEST_DELAY = 1 / 3
"""As a share of the longest record."""


class Path(NamedTuple):
    input: int
    gain: float
    delay: float
    pole: tuple[float, ...]
    """The logarithm of the rate and, with two lags, of the damping. Unlike theirs, these are smooth where
    the two time constants meet."""

    @classmethod
    def with_lags(cls, input: int, gain: float, delay: float, lags: Sequence[float]) -> "Path":
        rate = float(np.prod(lags)) ** (-1 / len(lags))
        return cls(input, gain, delay, tuple(np.log([rate, rate * sum(lags) / 2])[: len(lags)].tolist()))

    @property
    def lags(self) -> tuple[float, ...]:
        """The time constants, the longest first."""
        rate, *dampings = np.exp(self.pole).tolist()
        ratios = [z + side * max(z * z - 1, 0) ** 0.5 for z in dampings for side in (1, -1)]
        return tuple(ratio / rate for ratio in ratios or [1.0])


def cost_of(paths: Sequence[Path]) -> float:
    """Minus twice the log prior odds. A long dead time is the best of many, and so costs more."""
    delays = sum(max(EXTRA_COST, 2 * math.log1p(path.delay)) for path in paths)
    return STATE_COST * (sum(len(path.pole) for path in paths) - 1) + delays


def lag_responses(samples: Samples, input: int, poles: np.ndarray) -> np.ndarray:
    """(poles, 1 + states, rows): to the input, from rest under its first value; then from each unit state."""
    (count, order), table = poles.shape, samples.polynomials[:, input : input + 1]
    entries, starts = (
        np.zeros((count, order + 1, 2, 1)),
        np.zeros((count, order + 1, 2, len(samples.edges) - 1)),
    )
    entries[:, 0, 0], starts[:, 0, 0] = 1.0, table[samples.edges[:-1], 0, 0]
    starts[:, 1:] = np.eye(order, 2)[:, :, None]
    modes = (poles @ np.eye(order, 2)).repeat(order + 1, axis=0)
    flat = (each.reshape(len(modes), 2, -1) for each in (entries, starts))
    states = responses(np.full(len(modes), order == 2), modes, next(flat), next(flat), table, samples.edges)
    return states[:, 0].reshape(count, order + 1, -1)


def delayed(samples: Samples, values: np.ndarray, rows: int) -> np.ndarray:
    """(..., rows) so many rows later, with each record's first value before it."""
    return values[..., np.maximum(np.arange(len(samples)) - rows, samples.edges[samples.record_of])]


class PathFit:
    """Its `values` are the offset, and then each path's gain, dead time, pole and initial states."""

    def __init__(
        self,
        samples: Samples,
        output: int,
        paths: Sequence[Path],
        rows: float,
        values: np.ndarray | None = None,
    ) -> None:
        """The errors weigh as that many independent `rows` against the priors.

        Without `values`, the paths start at rest, and their gains are found by least squares.
        """
        self.samples, self.output, self.rows, self.seen = samples, output, rows, samples.observed[:, output]
        self._layout, records = paths, len(samples.edges) - 1
        own = [[0.0, path.delay, *path.pole, *[0.0] * (len(path.pole) * records)] for path in paths]
        self._places = np.cumsum([1, *map(len, own)])[:-1].tolist()
        self.values = np.clip(np.concatenate([[0.0], *own]) if values is None else values, *self._limits[:2])
        for at in (at for at, path in zip(self._places, paths, strict=True) if len(path.pole) == 2):
            self.values[at + 3] = min(self.values[at + 3], _QUICKEST - self.values[at + 2])
        courses = [self._course(place, path) for place, path in zip(self._places, paths, strict=True)]
        self.columns = np.vstack([np.ones(len(samples)), *(course[0] for course in courses)])
        """What the offset and the gains multiply."""
        linear, measured = [0, *self._places], np.where(self.seen, samples.measured[:, output], 0.0)
        if values is None:
            used = self.columns * self.seen
            self.values[linear] = solve(
                used @ used.T + 1e-6 * len(samples) * np.eye(len(used)), used @ measured
            )
        self._courses, self.errors = courses, (measured - self.values[linear] @ self.columns) * self.seen
        self._variance = self.errors @ self.errors / max(self.seen.sum(), 1) + NOISE_FLOOR**2
        self.loss = float(rows * np.log(self._variance) + self._limits[2] @ self.values**2)

    @property
    def paths(self) -> tuple[Path, ...]:
        values = self.values.tolist()
        return tuple(
            Path(path.input, values[at], values[at + 1], tuple(values[at + 2 : at + 2 + len(path.pole)]))
            for at, path in zip(self._places, self._layout, strict=True)
        )

    @cached_property
    def score(self) -> Score:
        complexity = Complexity(sum(2 + 2 * len(path.pole) for path in self._layout), cost_of(self.paths))
        return Score.of(np.where(self.seen, self.errors, np.nan)[:, None], complexity)

    def of(self, paths: Sequence[Path]) -> "PathFit":
        """Other paths, whose loss can be compared with this one's."""
        return PathFit(self.samples, self.output, paths, self.rows)

    def reweighted(self) -> "PathFit":
        return PathFit(self.samples, self.output, self._layout, float(self.score.rows[0]), self.values)

    def improved(self, iterations: int, gain: float) -> "PathFit":
        return levenberg_marquardt(
            Step(self, self.loss, 1e-2), PathFit._linearised, iterations, gain, 0.1
        ).point

    @cached_property
    def _limits(self) -> np.ndarray:
        """Each value's least and greatest, and its prior's precision."""
        longest, records = np.diff(self.samples.edges).max(), len(self.samples.edges) - 1
        rows: list[tuple[float, ...]] = [(-np.inf, np.inf, 0.0)]
        for path in self._layout:
            rows += [(-np.inf, np.inf, _GAIN_WIDTH**-2), (0.0, LONGEST_DELAY * longest, 0.0)]
            rows += [(np.log(SLOWEST / longest), np.log(FASTEST), 0.0), (*_DAMPINGS, 0.0)][: len(path.pole)]
            rows += [(-np.inf, np.inf, _START_WIDTH**-2)] * (len(path.pole) * records)
        return np.array(rows).T

    def _course(self, place: int, path: Path) -> np.ndarray:
        """The path's response for a gain of one, and then its slopes by the path's other values."""
        samples, order, records = self.samples, len(path.pole), len(self.samples.edges) - 1
        delay, pole = self.values[place + 1], self.values[place + 2 : place + 2 + order]
        starts = self.values[place + 2 + order :][: order * records].reshape(order, records)
        runs = lag_responses(samples, path.input, pole + _STEP * np.eye(order + 1, order, -1))
        (early, late), free = (delayed(samples, runs[:, 0], int(delay) + n) for n in (0, 1)), runs[:, 1:]
        whole = early + delay % 1 * (late - early) + np.sum(free * starts[:, samples.record_of], axis=1)
        by_start = free[0][:, None] * (samples.record_of == np.arange(records)[:, None])
        by_pole = (whole[1:] - whole[0]) / _STEP
        return np.vstack([whole[0], late[0] - early[0], by_pole, by_start.reshape(order * records, -1)])

    def _linearised(self) -> tuple[float, Callable[[float], "Step[PathFit]"]]:
        jacobian = np.vstack([self.columns[0], *self._courses]) * self.seen
        for place, course in zip(self._places, self._courses, strict=True):
            jacobian[place + 1 : place + len(course)] *= self.values[place]
        (low, high, precisions), weight = self._limits, self.rows / max(self.seen.sum(), 1) / self._variance
        slope = precisions * self.values - weight * jacobian @ self.errors
        movable = ~np.where(slope > 0, self.values <= low, self.values >= high)
        curvature = weight * jacobian[movable] @ jacobian[movable].T + np.diag(precisions[movable] + 1e-3)

        def step(damping: float) -> "Step[PathFit]":
            values = self.values.copy()
            values[movable] -= solve(curvature + damping * np.eye(len(curvature)), slope[movable])
            trial = PathFit(self.samples, self.output, self._layout, self.rows, values)
            return Step(trial, trial.loss, damping)

        return self.loss, step
