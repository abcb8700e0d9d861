"""A model of either kind as plain equations, with its draws and the region that its data covered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctsid.analysis.jets import Jet, coefficients, expanded
from ctsid.data.records import Dataset
from ctsid.expr.expressions import Expr, Role, Variable
from ctsid.model.state_space import Limit

DRAWS = 199
SAMPLED_ROWS = 4096


class Points(NamedTuple):
    """A batch of operating points, each with its parameters. Every array has a row for each."""

    states: np.ndarray
    inputs: np.ndarray
    thetas: np.ndarray

    def take(self, rows: Any) -> "Points":
        return Points(*(part[rows] for part in self))


class Region(NamedTuple):
    """Where the training data lay."""

    states: np.ndarray
    inputs: np.ndarray
    """At a sample of the rows."""
    input_means: np.ndarray
    input_range: np.ndarray
    output_range: np.ndarray
    """(2, channels)."""
    span: float
    """The longest record's duration."""

    @classmethod
    def of(cls, data: Dataset, states: np.ndarray, inputs: np.ndarray) -> "Region":
        driven, measured = (
            np.concatenate([getattr(r, kind) for r in data.records]) for kind in ("inputs", "outputs")
        )
        ranges = (np.array([np.nanmin(each, axis=0), np.nanmax(each, axis=0)]) for each in (driven, measured))
        whole = np.isfinite(states).all(axis=1) & np.isfinite(inputs).all(axis=1)
        span = max(float(record.time[-1] - record.time[0]) for record in data.records)
        return cls(states[whole], inputs[whole], np.nanmean(driven, axis=0), next(ranges), next(ranges), span)

    def steady(self, which: np.ndarray, levels: np.ndarray) -> "Region":
        """With some inputs taken to have stayed at these levels, and to range from zero to twice that."""
        return self._replace(
            inputs=np.where(which, levels, self.inputs),
            input_means=np.where(which, levels, self.input_means),
            input_range=np.where(which, np.sort([0 * levels, 2 * levels], axis=0), self.input_range),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Dynamics:
    """x' = rates and y = outputs or, if discrete, x[k] = rates, where the states are the outputs.

    A variable's shift is an order of derivative, or a lag.
    """

    rates: tuple[Expr, ...]
    outputs: tuple[Expr, ...]
    readings: tuple[Expr, ...]
    """The states as users give and read them."""
    delays: tuple[Expr, ...]
    limits: tuple[Limit, ...] = ()
    discrete: bool
    dt: float | None = None
    thetas: np.ndarray
    """The estimate, then any posterior draws."""
    state_names: tuple[str, ...]
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    """The channels, then the paths with their own dead times."""
    sources: tuple[int | None, ...]
    """The channel that each input carries. None is the time."""
    guess: np.ndarray
    """Where the search for an equilibrium starts, unless the user says."""
    scales: np.ndarray
    region: Region
    jumps: bool = False
    """Whether the model has events too."""

    @property
    def channels(self) -> tuple[str, ...]:
        return self.input_names[: len(self.region.input_means)]

    def level(self, variable: Variable, at: Points) -> Any:
        """With the signals held still."""
        if variable.role is Role.PARAMETER:
            return at.thetas[:, variable.index]
        if variable.shift and not self.discrete:
            return np.zeros(1)
        return (at.states if variable.role is Role.STATE else at.inputs)[:, variable.index]

    def values(self, expressions: Sequence[Expr], at: Points) -> np.ndarray:
        """(points, expressions)."""
        return coefficients(expanded(expressions, lambda v: {0: self.level(v, at)}), 0, (len(at.states),)).T

    def slopes(self, expressions: Sequence[Expr], at: Points, role: Role, shift: int | None) -> np.ndarray:
        """(points, expressions, states or inputs), at one shift, or with all of them moving together."""
        unit = np.eye((at.states if role is Role.STATE else at.inputs).shape[1])

        def leaf(v: Variable) -> Jet:
            moves = v.role is role and shift in (None, v.shift)
            return {0: self.level(v, at)} | ({1: unit[v.index, :, None]} if moves else {})

        return coefficients(expanded(expressions, leaf), 1, (len(unit), len(at.states))).transpose(2, 0, 1)

    def change(self, at: Points) -> np.ndarray:
        """(points, states): zero at an equilibrium."""
        return self.values(self.rates, at) - at.states * self.discrete

    def change_slopes(self, at: Points) -> np.ndarray:
        return self.slopes(self.rates, at, Role.STATE, None) - np.eye(len(self.rates)) * self.discrete

    def reading(self, wanted: np.ndarray, at: Points) -> Points:
        """The points with the states that read as `wanted`."""
        return at._replace(states=at.states + wanted - self.values(self.readings, at))

    def beyond_limits(self, at: Points) -> np.ndarray:
        """(points, states)."""
        beyond = np.zeros(at.states.shape, dtype=bool)
        for limit in self.limits:
            for end, passes in ((limit.low, np.less), (limit.high, np.greater)):
                if end is not None:
                    beyond[:, limit.state] |= passes(at.states[:, limit.state], self.values([end], at)[:, 0])
        return beyond
