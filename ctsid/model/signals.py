"""Smoothed derivatives of the data: cheap, biased estimates that give priors their scales."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctsid.data.holds import Hold, input_polynomials, sampled_derivative
from ctsid.data.records import Dataset
from ctsid.expr.expressions import Expr, Role, Variable, evaluate
from ctsid.model.domains import guarded, whole_powers
from ctsid.numerics.smoother import smoothed


@dataclass(frozen=True, eq=False)
class Signals:
    """Estimates of all that a term can mention, at every row of the records laid end to end."""

    orders: tuple[int, ...]
    holds: tuple[Hold, ...]
    time_scale: float
    times: tuple[np.ndarray, ...]
    derivatives: tuple[np.ndarray, ...]
    """For each output, (rows, its order + 1)."""
    polynomials: np.ndarray
    guesses: tuple[float, ...] = ()
    """The values of named parameters."""
    centres: Mapping[Variable, float] = field(default_factory=dict)
    """These channels stand for their deviations from these values."""
    delays: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: Dataset,
        orders: tuple[int, ...],
        holds: tuple[Hold, ...],
        time_scale: float,
        guesses: Sequence[float] = (),
        least_rate: float = 0.0,
    ) -> "Signals":
        """The smoother's bandwidth is at least `least_rate`, or brief responses would pass for noise."""
        times = tuple(record.time for record in data.records)
        derivatives = tuple(
            np.concatenate(
                smoothed(times, [r.outputs[:, o] for r in data.records], order, None, least_rate)[0]
            )
            for o, order in enumerate(orders)
        )
        polynomials = input_polynomials(data.records, holds)
        return cls(orders, holds, time_scale, times, derivatives, polynomials, tuple(guesses))

    @property
    def first_rows(self) -> list[int]:
        return np.cumsum([0, *map(len, self.times[:-1])]).tolist()

    def column(self, term: Expr) -> np.ndarray:
        term = whole_powers(guarded(term), dict(enumerate(self.guesses)))
        with np.errstate(all="ignore"):
            return np.broadcast_to(evaluate(term, self._signal), len(self.polynomials))

    def range(self, term: Expr) -> tuple[float, float]:
        values = self.column(term)
        return float(values.min()), float(values.max())

    def size(self, term: Expr) -> float:
        """The term's standard deviation; for one that hardly varies, its magnitude; never zero."""
        values = self.column(term)
        with np.errstate(all="ignore"):
            spread, level = float(np.std(values)), abs(float(values[0]))
        return spread if not spread <= 1e-9 * level else level or 1.0

    def averaged(self, values: np.ndarray, rows: int) -> np.ndarray:
        """Overlapping triangular averages, `rows` apart, within each record: the weak form of an equation."""
        if rows <= 1:
            return values
        averages = []
        for piece in np.split(values, self.first_rows[1:]):
            blocks = piece[: len(piece) // rows * rows].reshape(-1, rows)
            rising = (np.arange(rows) + 0.5) / rows**2
            averages.append(blocks[:-1] @ rising + blocks[1:] @ rising[::-1])
        return np.concatenate(averages)

    def _signal(self, variable: Variable) -> np.ndarray | float:
        if variable.role is Role.PARAMETER:
            return self.guesses[variable.index]
        if variable.role is Role.OUTPUT:
            values = self.derivatives[variable.index][:, variable.shift]
        else:
            values = self._input(variable.index, variable.shift)
            if delay := self.delays.get(variable.index):
                values = self._by_record(values, lambda piece, time: np.interp(time - delay, time, piece))
        return values - self.centres.get(variable, 0.0)

    def _input(self, index: int, order: int) -> np.ndarray:
        if order and self.holds[index] == "zero":  # Impulses, spread over the neighbouring samples.
            return self._by_record(self._input(index, order - 1), _spread_slope)
        if self.holds[index] == "impulse":
            return self._by_record(
                self.polynomials[:, index, 0], lambda areas, t: _spread_slope(areas.cumsum(), t)
            )
        return sampled_derivative(self.polynomials, index, order)

    def _by_record(self, values: np.ndarray, change: Callable[[np.ndarray, np.ndarray], Any]) -> np.ndarray:
        return np.concatenate(list(map(change, np.split(values, self.first_rows[1:]), self.times)))


def _spread_slope(values: np.ndarray, time: np.ndarray) -> np.ndarray:
    widths = np.gradient(time)
    return np.divide(np.gradient(values), widths, out=np.zeros(len(values)), where=widths > 0)
