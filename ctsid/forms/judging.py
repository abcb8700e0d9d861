"""Any form of model, fitted without the hidden rows: its merit, and whether it is safe to use."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset, Record
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.expr.expressions import Expr, Role, Variable, evaluate
from ctsid.forms.building import Wiring, built
from ctsid.forms.plant import Plant
from ctsid.forms.pricing import PARAMETER_PRICE, Merit, folds, hidden_rows, independent_rows, steps_without
from ctsid.inference.diagnosis import patternless, residual_tests
from ctsid.inference.fitting import descended, fitted
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.safety import is_safe
from ctsid.model.family import NOISE_MODEL
from ctsid.model.noise import Observation
from ctsid.numerics.quadratics import covariance

_GAIN = 0.006
"""For each parameter, on the independent rows. A fit that went on for less would only fit the misfit."""
_SETTLING = 4
_FIRST_SOLVER = Solver(methods=("explicit",))


class Trial(Struct, frozen=True, eq=False):
    """A plant that has been fitted, without the hidden rows."""

    plant: Plant
    solver: Solver
    merit: Merit


def scaled_errors(objective: Objective, fit: Fit) -> np.ndarray:
    """(outputs, rows) in free run: NaN where unobserved, and infinite where it diverges."""
    errors = objective.errors_of(objective.free_run(fit)) / objective.family.spreads
    return np.where(objective.samples.observed & np.isnan(errors), np.inf, errors).T


def merit_of(objective: Objective, fit: Fit) -> Merit:
    """For a fit that has not seen the hidden rows."""
    family, hidden = objective.family, hidden_rows(objective.samples)
    parameters = np.sum(fit.free & ~family.of_kind("initial", *NOISE_MODEL)) + len(family.state_names)
    fitting, errors, optimism = objective.hiding(hidden), scaled_errors(objective, fit), math.inf
    if quadratic := fitting.quadratic(
        fit, fit.free & ~family.of_kind(*NOISE_MODEL), folds(objective.samples)
    ):
        parts = [(part[0, 1:], part[1:, 1:]) for part in quadratic.parts]
        steps = zip(steps_without(quadratic.curvature, parts), parts, strict=False)
        optimism = max(sum(step @ (2 * slope + own @ step) for step, (slope, own) in steps) / fitting.rows, 0)
    with np.errstate(over="ignore"):
        crossed = np.nanmean(errors[:, ~hidden] ** 2, axis=1) * (1 + optimism)
    return Merit.of(crossed, errors, hidden, int(parameters))


def inflation_of(objective: Objective, fit: Fit) -> float:
    """The rows for each independent one."""
    errors = np.clip(np.nan_to_num(objective.innovations(fit)[0] / objective.family.spreads), -1e50, 1e50)
    return objective.rows / float(independent_rows(errors.T).sum())


def least_gain(objective: Objective, fit: Fit) -> float:
    return _GAIN * int(fit.free[: objective.family.space.shared].sum()) * inflation_of(objective, fit)


def refitted(objective: Objective, fit: Fit, iterations: int, varied: np.ndarray | None = None) -> Fit:
    """From the noise that the start leaves. By default, all the free parameters vary."""
    family, theta = objective.family, fit.theta.copy()
    errors = objective.innovations(fit)[0]
    if not np.all(np.abs(errors[objective.samples.observed]) < 1e50):
        return structs.replace(fit, deviance=math.inf)
    if not objective.is_disturbed(fit):
        theta[family.of_kind("noise")] = np.sqrt(np.nanmean(errors**2, axis=0))
    start = structs.replace(fit, theta=theta)
    if varied is None:
        return fitted(objective, start, least_gain(objective, fit), iterations)
    return descended(objective, start, varied, least_gain(objective, fit), iterations)[0]


@dataclass(frozen=True, eq=False)
class Bench:
    """The data on which plants are fitted and compared."""

    data: Dataset
    time_scale: float

    @cached_property
    def _samples(self) -> dict[tuple[str, ...], Samples]:
        return {}

    def posed(self, plant: Plant, solver: Solver) -> tuple[Objective, Fit, list[str]]:
        """With the plant's name for each parameter."""
        family, keys = built(plant, Observation(self.data, self.time_scale, False))
        if plant.holds not in self._samples:
            self._samples[plant.holds] = Samples.of(self.data.records, plant.holds)
        objective = Objective(family, self._samples[plant.holds])
        return objective, Fit(family.values(), family.having("free"), solver), keys

    def tried(
        self, plant: Plant, iterations: int = 25, settling: bool = False, solver: Solver = _FIRST_SOLVER
    ) -> Trial:
        """While `settling`, the filters first adapt to functions that have been changed."""
        objective, fit, keys = self.posed(plant, solver)
        fitting = objective.hiding(hidden_rows(objective.samples))
        if settling:
            own = {prefix + name for prefix, part in plant.parts() if prefix for name in part}
            linear = fit.free & ~np.isin(keys, list(own))
            for varied in (linear & ~objective.family.priors.logarithmic, linear):
                fit = refitted(fitting, fit, _SETTLING, varied)
        fit = refitted(fitting, fit, iterations)
        return Trial(
            _with_values(plant, dict(zip(keys, fit.theta, strict=True))), fit.solver, merit_of(objective, fit)
        )

    def is_safe(self, trial: Trial) -> bool:
        """A linear model's modes are stable by construction."""
        return not trial.plant.functions or is_safe(*self.posed(trial.plant, trial.solver)[:2])

    def fits(self, trial: Trial) -> bool:
        """Whether it leaves no pattern for another function to explain."""
        objective, fit, _ = self.posed(trial.plant, trial.solver)
        return patternless(residual_tests(objective.hiding(hidden_rows(objective.samples)), fit))

    def signals(self, trial: Trial) -> "Signals":
        return Signals(Wiring(trial.plant, self.data), *self.posed(trial.plant, trial.solver)[:2])

    def simplified(self, trial: Trial) -> Plant:
        """Without the coefficients that are not worth their price, by backward elimination to first order."""
        objective, fit, keys = self.posed(trial.plant, trial.solver)
        family, fitting = objective.family, objective.hiding(hidden_rows(objective.samples))
        fit = refitted(fitting, fit, 1)
        if (quadratic := fitting.quadratic(fit, fit.free)) is None:
            return trial.plant
        units, spread = objective.coordinates.units(fit.theta)[fit.free], covariance(quadratic.curvature)
        corners = np.array(["_bend" in key for key in keys])
        spare = (family.priors.broad & ~corners & ~family.of_kind("initial", *NOISE_MODEL))[fit.free]
        values, steps, gone = fit.theta[fit.free] / units, np.zeros(len(units)), set()
        price = PARAMETER_PRICE * inflation_of(fitting, fit)
        while spare.any():
            losses = np.where(spare, (values + steps) ** 2 / np.maximum(spread.diagonal(), 1e-300), np.inf)
            least = int(np.argmin(losses))
            if losses[least] > price:
                break
            shares = spread[least] / spread[least, least]
            # A long step along a ridge would leave the region in which the first order holds.
            step, spare[least] = -shares * (values + steps)[least], False
            if np.abs(steps + step).max() < 1:
                steps, spread = steps + step, spread - np.outer(shares, spread[least])
                gone.add(keys[np.flatnonzero(fit.free)[least]])
        theta = objective.coordinates.moved(fit.theta, steps, fit.free)
        plant = _with_values(trial.plant, dict(zip(keys, theta, strict=True)))
        return plant.changed(lambda name, parameter: None if name in gone else parameter)


def _with_values(plant: Plant, values: dict[str, float]) -> Plant:
    return plant.changed(lambda name, parameter: structs.replace(parameter, value=float(values[name])))


class Signals:
    """The course of any expression along a plant's free run."""

    def __init__(self, wiring: Wiring, objective: Objective, fit: Fit) -> None:
        self.wiring, self.samples, self._theta = wiring, objective.samples, fit.theta
        self.errors = objective.errors_of(objective.free_run(fit))
        self._states = objective.simulator(fit.free, fit.solver).along(fit.theta, Keep.STATES)
        self._inputs = self.samples.polynomials[:, :, 0].copy()
        times = self.samples.by_record(self.samples.time)
        for column, delay in zip(self._inputs.T, objective.family.space.delays, strict=True):
            lag = self.of(delay)[0]
            for time, values in zip(times, self.samples.by_record(column), strict=True):
                values[:] = np.interp(time - lag, time, values) if lag else values

    def of(self, expr: Expr) -> np.ndarray:
        def value(variable: Variable) -> np.ndarray:
            table = {Role.STATE: self._states, Role.INPUT: self._inputs, Role.PARAMETER: self._theta}
            return table[variable.role][..., variable.index]

        return np.broadcast_to(evaluate(expr, value), len(self.samples))

    def records(self, inputs: np.ndarray, outputs: np.ndarray) -> list[Record]:
        parts = map(self.samples.by_record, (self.samples.time, inputs, outputs))
        return [Record(*each) for each in zip(*parts, strict=True)]
