"""Fitting a block model, and the course of its signals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset, Record
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.expr.expressions import Expr, Role, Variable, evaluate
from ctsid.inference.dynamics import can_run_away
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.residuals import explains
from ctsid.model.family import NOISE_MODEL
from ctsid.model.noise import Observation
from ctsid.numerics.quadratics import covariance
from ctsid.proposers.blocks.building import BlockDiagram, built
from ctsid.proposers.blocks.model import BlockModel, function_name
from ctsid.proposers.candidate import sizes_of
from ctsid.proposers.gains import inflation_of, refitted
from ctsid.proposers.noise_models import first_guesses, has_noise_model
from ctsid.selection.criterion import LEAST_PRICE, Complexity, Score, best_of

_SETTLING, _NOISE_ITERATIONS = 4, 15
_FIRST_SOLVER = Solver(methods=("explicit",))


class FittedBlocks(Struct, frozen=True, eq=False):
    plant: BlockModel
    solver: Solver
    score: Score
    """One row ahead under its noise model. Without one, that is in free run."""
    simulations: int = 0


@dataclass(frozen=True, eq=False)
class BlockFitter:
    """The data on which plants are fitted."""

    data: Dataset
    time_scale: float
    feedback: bool = False
    """Whether the inputs respond to the outputs. A direct gain would then be the controller's."""
    orders: tuple[int, ...] = ()
    """Those that the user allows. Empty for any."""

    def allows(self, plant: BlockModel) -> bool:
        return not self.orders or plant.order in self.orders

    @cached_property
    def _samples(self) -> dict[tuple[str, ...], Samples]:
        return {}

    def posed(self, plant: BlockModel, solver: Solver) -> tuple[Objective, Fit, list[str]]:
        """With the plant's name for each parameter."""
        family, theta, free, keys = built(plant, Observation(self.data, self.time_scale, False))
        if plant.holds not in self._samples:
            self._samples[plant.holds] = Samples.of(self.data.records, plant.holds)
        return Objective(family, self._samples[plant.holds]), Fit(theta, free, solver), keys

    def tried(
        self, plant: BlockModel, iterations: int = 25, settling: bool = False, solver: Solver = _FIRST_SOLVER
    ) -> FittedBlocks:
        """While `settling`, the filters first adapt to functions that have been changed."""
        if self.feedback:
            # A product of an input reaches the outputs at once too.
            outputs, functions = len(self.data.output_names), enumerate(plant.functions)
            products = (function_name(n) for n, each in functions if max(each.factors, default=0) >= outputs)
            direct = {"direct", *(f"{name}_direct" for name in products)}
            plant = plant.changed(lambda name, each: None if name.partition("[")[0] in direct else each)
        objective, fit, keys = self.posed(plant, solver)
        if settling:
            own = {prefix + name for prefix, part in plant.parts() if prefix for name in part}
            linear = fit.free & ~np.isin(keys, list(own))
            for varied in (linear & ~objective.family.priors.logarithmic, linear):
                fit = refitted(objective, fit, _SETTLING, varied)
        return _scored(plant, objective, refitted(objective, fit, iterations), keys)

    def with_noise_model(
        self, fitted: FittedBlocks, process_noise: bool, colour: bool
    ) -> FittedBlocks | None:
        """The one with the best score, of the kinds that are allowed."""
        objective, fit, keys = self.posed(fitted.plant, fitted.solver)
        guesses = first_guesses(objective, fit, process_noise, colour)
        fits = [
            _scored(fitted.plant, objective, refitted(objective, guess, _NOISE_ITERATIONS), keys)
            for guess in guesses
        ]
        return best_of(fits, lambda each: each.score) if fits else None

    def is_bounded(self, fitted: FittedBlocks) -> bool:
        """A linear model's modes are stable by construction."""
        return not fitted.plant.functions or not can_run_away(*self.posed(fitted.plant, fitted.solver)[:2])

    def fits(self, fitted: FittedBlocks) -> bool:
        """Whether it leaves no pattern for another function to explain."""
        return explains(*self.posed(fitted.plant, fitted.solver)[:2])

    def signals(self, fitted: FittedBlocks) -> "Trajectories":
        return Trajectories(
            BlockDiagram(fitted.plant, self.data), *self.posed(fitted.plant, fitted.solver)[:2]
        )

    def simplified(self, fitted: FittedBlocks) -> BlockModel:
        """Without the coefficients that are not worth their price, by backward elimination to first order."""
        objective, fit, keys = self.posed(fitted.plant, fitted.solver)
        family, fit = objective.family, refitted(objective, fit, 1)
        if (quadratic := objective.quadratic(fit, fit.free)) is None:
            return fitted.plant
        core, following = quadratic.curvature.eliminated()
        shared = fit.free & (np.cumsum(fit.free) <= len(core))
        units, spread = objective.coordinates.units(fit.theta)[shared], covariance(core)
        # These shape a function. A limit at zero is still a limit, and a slope that is left out is one.
        corners = np.array(["_bend" in key or key.endswith(("_low", "_high", "_slope")) for key in keys])
        spare = (family.priors.broad & ~corners & ~family.of_kind("initial", *NOISE_MODEL))[shared]
        values, steps, gone = fit.theta[shared] / units, np.zeros(len(units)), set()
        price = LEAST_PRICE * inflation_of(objective, fit)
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
        steps = np.append(steps, following.flat_edges @ steps) if following else steps
        theta = objective.coordinates.moved(fit.theta, steps, fit.free)
        plant = _with_values(fitted.plant, dict(zip(keys, theta, strict=True)))
        return plant.changed(lambda name, parameter: None if name in gone else parameter)


def _scored(plant: BlockModel, objective: Objective, fit: Fit, keys: list[str]) -> FittedBlocks:
    """The plant takes the fit's values, and its noise model."""
    family = objective.family
    common = {name: each for name, each in plant.common.items() if each.kind not in NOISE_MODEL}
    if has_noise_model(family, fit):
        common |= {
            keys[i]: family.parameters[i] for i in np.flatnonzero(fit.free & family.of_kind(*NOISE_MODEL))
        }
    plant = _with_values(structs.replace(plant, common=common), dict(zip(keys, fit.theta, strict=True)))
    errors, weights = objective.innovations(fit)
    errors = np.where(objective.samples.observed & np.isnan(errors), np.inf, errors) / family.spreads
    parameters = int(fit.free[: family.space.shared].sum()) + len(family.state_names)
    score = Score.of(errors, Complexity(parameters, plant.cost), sizes_of(weights))
    return FittedBlocks(plant, fit.solver, score, fit.simulations)


def _with_values(plant: BlockModel, values: dict[str, float]) -> BlockModel:
    return plant.changed(lambda name, parameter: structs.replace(parameter, value=float(values[name])))


class Trajectories:
    """The course of any expression along a plant's free run."""

    def __init__(self, diagram: BlockDiagram, objective: Objective, fit: Fit) -> None:
        self.diagram, self.samples, self._theta = diagram, objective.samples, fit.theta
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
