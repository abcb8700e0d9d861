"""A modal model's fit to the free-run error, and its merit."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ctsid.forms.grid import Grid
from ctsid.forms.modal import DAMPINGS, FASTEST, SLOWEST, Modal, lagged, regressors, responses
from ctsid.forms.pricing import Merit, folds, independent_rows, solved, steps_without
from ctsid.model.noise import NOISE_FLOOR

_STEP = 1e-6
_PRIOR_WIDTH = 5.0
"""Of gains, initial states and log dampings. It keeps modes from growing large only to cancel each other."""


class _Normal(NamedTuple):
    """Gauss and Newton's equations. Row and column 0 of a part belong to the errors themselves."""

    parts: np.ndarray
    """(groups of rows, outputs, 1 + parameters, 1 + parameters), with one output's own gains only."""
    places: np.ndarray
    """(outputs, parameters): where those lie among all of the model's."""

    def joined(self, weights: np.ndarray, group: int | slice) -> tuple[np.ndarray, np.ndarray]:
        size = self.places.max() + 1
        slope, curvature = np.zeros(size), np.zeros((size, size))
        parts = self.parts[group].sum(axis=0) if isinstance(group, slice) else self.parts[group]
        for weight, part, places in zip(weights, parts, self.places, strict=True):
            slope[places] += weight * part[0, 1:]
            curvature[np.ix_(places, places)] += weight * part[1:, 1:]
        return slope, curvature


class Regression:
    """A model with its gains solved for by least squares, as variable projection does."""

    def __init__(self, model: Modal, grid: Grid, rows: np.ndarray) -> None:
        """The errors weigh as that many independent `rows` against the prior."""
        self.grid, self.samples = grid, (samples := grid.fitted)
        self.signals = regressors(model, samples)
        gains, used = np.zeros_like(model.gains), self.signals[model.free_gains]
        self._rows, whole = rows, used @ used.T
        for output, (measured, seen) in enumerate(zip(samples.measured.T, samples.observed.T, strict=True)):
            measured = np.where(seen, measured, 0.0)
            gram, pull = whole - used[:, ~seen] @ used[:, ~seen].T, used @ measured
            ridge = 1e-10 * len(samples)
            for _ in range(2):  # The prior's weight follows the error, which the first pass finds.
                own = np.linalg.solve(gram + ridge * np.eye(len(gram)), pull)
                ridge += max(measured @ measured - own @ pull, 0) / self._rows[output] / _PRIOR_WIDTH**2
            gains[output, model.free_gains] = own
        self.model = replace(model, gains=gains)
        self.errors = np.where(samples.observed.T, samples.measured.T - gains @ self.signals, 0.0)
        self.variances = np.sum(self.errors**2, axis=1) / np.maximum(samples.counts, 1) + NOISE_FLOOR**2
        self._values, self._precisions = self._packed()
        self.loss = float(self._rows @ np.log(self.variances) + self._precisions @ self._values**2)

    def of(self, model: Modal) -> "Regression":
        """Another model, whose loss can be compared with this one's."""
        return Regression(model, self.grid, self._rows)

    def reweighted(self) -> "Regression":
        return Regression(self.model, self.grid, independent_rows(self.errors))

    def improved(self, iterations: int, gain: float) -> "Regression":
        """By Levenberg-Marquardt, until an iteration lowers the loss by less than `gain`."""
        best, damping = self, 1e-2
        for _ in range(iterations):
            slope, curvature = best._equations(best._normal(np.zeros(len(self.samples), int)))
            low, high = best._limits()
            movable = ~np.where(slope < 0, best._values <= low, best._values >= high)
            slope, curvature, before = slope[movable], curvature[np.ix_(movable, movable)], best
            for _ in range(7):
                values = best._values.copy()
                values[movable] += solved(curvature + damping * np.eye(len(slope)), slope)
                trial = self.of(best._unpacked(np.clip(values, low, high)))
                if trial.loss < best.loss:
                    best, damping = trial, damping / 6
                    break
                damping = max(damping * 8, 0.1)
            if before.loss - best.loss < gain:
                break
        return best

    @cached_property
    def merit(self) -> Merit:
        """From quarters of the records left out in turn, to first order."""
        normal = self._normal(folds(self.samples))
        by_fold = [normal.joined(self._weights, fold) for fold in range(len(normal.parts))]
        squares = np.sum(self.errors**2, axis=1)
        for parts, step in zip(
            normal.parts, steps_without(self._equations(normal)[1], by_fold), strict=False
        ):
            moves = np.column_stack([np.ones(len(parts)), step[normal.places]])
            squares += np.einsum("oi,oij,oj->o", moves, parts, moves) - parts[:, 0, 0]
        crossed = np.maximum(squares / np.maximum(self.samples.counts, 1), self.variances)
        errors = self.grid.whole.measured.T - self.model.gains @ self.signals
        return Merit.of(crossed, errors, self.grid.hidden, self.model.parameters)

    @property
    def _weights(self) -> np.ndarray:
        return self._rows / (np.maximum(self.samples.counts, 1) * self.variances)

    def _equations(self, normal: _Normal) -> tuple[np.ndarray, np.ndarray]:
        slope, curvature = normal.joined(self._weights, slice(None))
        return slope - self._precisions * self._values, curvature + np.diag(self._precisions + 1e-3)

    def _masks(self) -> dict[str, np.ndarray]:
        """The free entries of each array, in the order of the parameters."""
        model = self.model
        return {
            "poles": model.present,
            "entries": model.free_entries,
            "lags": np.full(len(model.lags), model.delayed),
            "starts": np.broadcast_to(model.present[:, :, None], model.starts.shape),
            "gains": np.broadcast_to(model.free_gains, model.gains.shape),
        }

    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        parts = {name: getattr(self.model, name)[mask] for name, mask in self._masks().items()}
        bound: dict[str, Any] = {"poles": np.array([False, True]), "lags": False}
        priors = [np.broadcast_to(bound.get(name, True), m.shape)[m] for name, m in self._masks().items()]
        return np.concatenate(list(parts.values())), np.concatenate(priors) / _PRIOR_WIDTH**2

    def _unpacked(self, values: np.ndarray) -> Modal:
        fields = {}
        for name, mask in self._masks().items():
            fields[name] = getattr(self.model, name).copy()
            fields[name][mask], values = np.split(values, [mask.sum()])
        return replace(self.model, **fields)

    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        longest, masks = np.diff(self.samples.edges).max(), self._masks()
        ranges: dict[str, Any] = {
            "poles": np.log([[SLOWEST / longest, DAMPINGS[0]], [FASTEST, DAMPINGS[1]]]),
            "lags": (0, longest / 3),
        }
        low, high = (
            np.concatenate(
                [
                    np.broadcast_to(ranges.get(n, (-np.inf, np.inf))[side], m.shape)[m]
                    for n, m in masks.items()
                ]
            )
            for side in (0, 1)
        )
        return low, high

    def _normal(self, groups: np.ndarray) -> _Normal:
        model, samples, edges = self.model, self.samples, self.samples.edges
        slopes, records, order = self._slopes(), len(edges) - 1, model.order
        used = self.signals[model.free_gains]
        common = slopes.shape[1] - order
        shared = common + order * records
        size = 1 + shared + len(used)
        parts, cuts = (
            np.zeros((groups.max() + 1, len(slopes), size, size)),
            np.flatnonzero(np.diff(groups)) + 1,
        )
        for output, own in enumerate(slopes):
            jacobian = np.vstack([self.errors[output], own, used])
            jacobian[:, ~samples.observed[:, output]] = 0
            for start, stop in pairwise(np.union1d(edges, cuts)):
                initial = 1 + common + np.arange(order) * records + samples.record_of[start]
                places, piece = np.r_[: 1 + common, initial, 1 + shared : size], jacobian[:, start:stop]
                parts[groups[start], output][np.ix_(places, places)] += piece @ piece.T
        gains = shared + np.arange(len(slopes) * len(used)).reshape(len(slopes), -1)
        return _Normal(parts, np.hstack([np.tile(np.arange(shared), (len(slopes), 1)), gains]))

    def _slopes(self) -> np.ndarray:
        """(outputs, parameters, rows): by the poles, B, the dead times and a record's own initial state."""
        model, samples = self.model, self.samples
        count, table = len(model.poles), lagged(samples, model.lags)
        states = self.signals[: 2 * count].reshape(count, 2, len(samples))
        gains = model.gains[:, : 2 * count].reshape(len(model.gains), count, 2)

        def seen(modes: np.ndarray, changes: np.ndarray) -> np.ndarray:
            return (gains[:, modes].swapaxes(0, 1) @ changes).swapaxes(0, 1)

        def run(modes: np.ndarray, poles: np.ndarray, entries: np.ndarray, starts: np.ndarray) -> np.ndarray:
            return responses(model.paired[modes], poles, entries, starts, table, samples.edges)

        modes, which = np.nonzero(model.present)
        units, poles = np.eye(2)[which], model.poles[modes]
        moved = run(modes, poles + _STEP * units, model.entries[modes], model.starts[modes])
        slopes = [seen(modes, (moved - states[modes]) / _STEP)]
        if model.free_entries.any():
            fed, row, column = np.nonzero(model.free_entries)
            entries = np.eye(2)[row][:, :, None] * np.eye(len(model.lags))[column][:, None]
            slopes.append(seen(fed, run(fed, model.poles[fed], entries, 0 * model.starts[fed])))
        for step in _STEP * np.eye(len(model.lags))[: len(model.lags) * model.delayed]:
            later = regressors(replace(model, lags=model.lags + step), samples)
            slopes.append((model.gains @ (later - self.signals) / _STEP)[:, None])
        starts = np.broadcast_to(units[:, :, None], model.starts[modes].shape)
        return np.concatenate(
            [*slopes, seen(modes, run(modes, poles, 0 * model.entries[modes], starts))], axis=1
        )
