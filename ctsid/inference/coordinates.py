"""How a step δ of a fitter moves each parameter.

A coefficient moves by δ times its prior's unit. A positive quantity is multiplied by e^δ, so that products
of such lie along straight ridges. A noise's size is multiplied by √(1 + 2δ), since the likelihood is most
nearly quadratic in variances.
"""

from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ctsid.model.family import Family
from ctsid.numerics.priors import Laws
from ctsid.tracing.calling import traced_briefly
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Value

_MOST_SHRINKING, _MOST_GROWTH = 0.1, 30.0
"""The factors by which one step may change a positive quantity."""
_LEAST_BEND = 0.5
_NOISE_SHARE = 1e-14
"""Of its prior that a noise's size feels in a fit. The whole would pin a small one down."""


class Axes(NamedTuple):
    """Formulas for all parameters as arrays, or for one in a traced loop. `on` is NumPy or `Loops`."""

    low: Any
    high: Any
    unit: Any
    centre: Any
    bend: Any
    """In its logarithm, even a flat prior bends."""
    positive: Any
    by_variance: Any
    signed: Any
    """Whether it is a named parameter of either sign."""

    def per_step(self, on: Any, value: Any) -> Any:
        return on.where(self.positive, value, self.unit)

    def nudge(self, on: Any, value: Any, share: Any) -> Any:
        """The change that gives a derivative."""
        size = share * on.where(self.positive, value, self.unit + abs(value - self.centre))
        return on.where(value + size > self.high, -size, size)

    def penalty(self, on: Any, value: Any, of_prior: Any, counts: Any) -> Any:
        counts = counts & ~self.by_variance
        return on.where(counts, of_prior - 2.0 * on.log(on.where(counts & self.positive, value, 1.0)), 0.0)

    def prior_terms(self, on: Any, value: Any, slope: Any, curvature: Any) -> tuple[Any, Any]:
        stretch = self.per_step(on, value) / self.unit
        return slope * stretch - on.where(self.positive, 1.0, 0.0), curvature * stretch * stretch + self.bend

    def in_a_fit(self, on: Any, slope: Any, curvature: Any) -> tuple[Any, Any]:
        share = on.where(self.by_variance, _NOISE_SHARE, 1.0)
        return slope * share, curvature * share


class Coordinates:
    def __init__(self, family: Family) -> None:
        self._priors = priors = family.priors
        self.coupled = bool(family.of_kind("table").any())
        self.by_variance = family.of_kind("noise", "growth", "disturbance", "load")
        named = family.of_kind("named")
        # Under a prior that is stated to be flat, the best fit must be the likelihood's own.
        flat = np.array([parameter.prior.family == "uniform" for parameter in family.parameters], dtype=bool)
        self.positive = positive = (
            named & ~flat & (priors.low >= 0) & (family.values() > 0) | priors.logarithmic | self.by_variance
        )
        # Just inside the bounds, so that a value of either sign survives the way to its logarithm and back.
        low, high = (
            bound * (1 + side * np.sign(bound) * 1e-12)
            for bound, side in ((priors.low, 1), (priors.high, -1))
        )
        bend, signed = _LEAST_BEND * (positive & ~priors.logarithmic), named & ~positive
        self.axes = Axes(low, high, priors.unit, priors.centre, bend, positive, self.by_variance, signed)
        self.table = np.column_stack([*self.axes, *priors.laws])
        """For `Coordinate`."""

    def within_bounds(self, theta: np.ndarray, varied: np.ndarray) -> np.ndarray:
        return np.where(varied, np.clip(theta, self.axes.low, self.axes.high), theta)

    def units(self, theta: np.ndarray) -> np.ndarray:
        """Each parameter's derivative by its δ."""
        return self.axes.per_step(np, theta)

    def prior_terms(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and a positive curvature of minus the log prior, by each δ."""
        return self.axes.prior_terms(np, theta, *self._priors.slope_and_curvature(theta))

    def add_prior_coupling(self, matrix: np.ndarray, theta: np.ndarray, varied: np.ndarray) -> None:
        """The rest of that curvature, to a matrix of the `varied` parameters or of the shared among them."""
        if self.coupled:
            tied, coupling = self._priors.coupling(theta)
            own, stretch = varied[tied], (self.units(theta) / self.axes.unit)[tied]
            places = np.cumsum(varied)[tied[own]] - 1
            matrix[np.ix_(places, places)] += (coupling * np.outer(stretch, stretch))[np.ix_(own, own)]

    def moved(self, theta: np.ndarray, steps: np.ndarray, varied: np.ndarray) -> np.ndarray:
        """(..., parameters) from (..., varied parameters), within the bounds."""
        thetas = np.empty((*steps.shape[:-1], len(theta)))
        flat = np.asarray(steps, float).reshape(thetas.size // len(theta), steps.shape[-1])
        _move(self.table, theta, varied.nonzero()[0], flat, thetas.reshape(-1, len(theta)))
        return thetas

    def limits(self, theta: np.ndarray, varied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest step."""
        places = varied.nonzero()[0]
        _fill_limits(self.table, theta, places, limits := np.empty((2, len(places))))
        return limits[0], limits[1]

    def steps_to(self, theta: np.ndarray, target: np.ndarray) -> np.ndarray:
        steps = np.empty(target.shape)
        _fill_steps(self.table, theta, target.reshape(-1, len(theta)), steps.reshape(-1, len(theta)))
        return steps


class Coordinate:
    """One parameter's, within a traced loop. Its prior has no ties."""

    def __init__(self, loops: Loops, table: Table, theta: Table, place: Value) -> None:
        columns = (table[place, column] for column in count())

        def row(numbers: int, flags: int) -> list[Value]:
            return [*islice(columns, numbers), *(each > 0.0 for each in islice(columns, flags))]

        self._loops, self._value, self._axis, self._law = (
            loops,
            theta[place],
            Axes(*row(5, 3)),
            Laws(*row(3, 4)),
        )

    def unit(self) -> Value:
        return self._axis.per_step(self._loops, self._value)

    def nudge(self, share: Value) -> Value:
        return self._axis.nudge(self._loops, self._value, share)

    def penalty(self, counts: Value) -> Value:
        z = self._law.departure(self._loops, self._value)
        return self._axis.penalty(self._loops, self._value, self._law.penalty(self._loops, z, z), counts)

    def fitted_terms(self) -> tuple[Value, Value]:
        loops, law, z = self._loops, self._law, self._law.departure(self._loops, self._value)
        terms = law.in_units(loops, z, *law.pull_and_weight(loops, z))
        return self._axis.in_a_fit(loops, *self._axis.prior_terms(loops, self._value, *terms))

    def step_to(self, target: Value) -> Value:
        loops, axis, ratio = self._loops, self._axis, target / self._value
        step = loops.scalar_cell((target - self._value) / axis.unit)
        with loops.when(axis.positive):
            step.value = loops.where(axis.by_variance, (ratio * ratio - 1.0) * 0.5, loops.log(ratio))
        return step.value

    def limits(self) -> tuple[Value, Value]:
        loops, axis = self._loops, self._axis
        low = loops.where(axis.positive, loops.at_least(_MOST_SHRINKING * self._value, axis.low), axis.low)
        grown = loops.at_most(_MOST_GROWTH * self._value, axis.high)
        return self.step_to(low), self.step_to(
            loops.where(axis.positive & ~axis.by_variance, grown, axis.high)
        )

    def after(self, step: Value) -> Value:
        loops, axis = self._loops, self._axis
        value = loops.scalar_cell(self._value + step * axis.unit)
        with loops.when(axis.positive):
            factor = loops.where(axis.by_variance, loops.sqrt(1.0 + 2.0 * step), loops.exp(step))
            value.value = self._value * factor
        return self._within_bounds(value.value)

    def by_ratio(self, trial: Value) -> Value:
        """The trial again, but a named parameter of either sign moves as a positive one does."""
        loops, value = self._loops, self._loops.scalar_cell(trial)
        with loops.when(self._axis.signed & (abs(self._value) > 0.0) & ~trial.equals(self._value)):
            factor = loops.at_most(
                loops.at_least(loops.exp(trial / self._value - 1.0), _MOST_SHRINKING), _MOST_GROWTH
            )
            value.value = self._within_bounds(self._value * factor)
        return value.value

    def _within_bounds(self, value: Value) -> Value:
        return self._loops.at_most(self._loops.at_least(value, self._axis.low), self._axis.high)


def move(loops: Loops, table: Table, theta: Table, places: Table, steps: Table, thetas: Table) -> None:
    for trial in loops.range(steps.length):
        for place in loops.range(theta.length):
            thetas[trial, place] = theta[place]
    for column in loops.range(places.length):
        own = Coordinate(loops, table, theta, place := places[column])
        low, high = own.limits()
        for trial in loops.range(steps.length):
            thetas[trial, place] = own.after(loops.at_most(loops.at_least(steps[trial, column], low), high))


def fill_limits(loops: Loops, table: Table, theta: Table, places: Table, limits: Table) -> None:
    for column in loops.range(places.length):
        limits[0, column], limits[1, column] = Coordinate(loops, table, theta, places[column]).limits()


@traced_briefly
def _fill_steps(loops: Loops, table: Table, theta: Table, targets: Table, steps: Table) -> None:
    for place in loops.range(theta.length):
        own = Coordinate(loops, table, theta, place)
        for row in loops.range(targets.length):
            steps[row, place] = own.step_to(targets[row, place])


_move, _fill_limits = traced_briefly(move), traced_briefly(fill_limits)
