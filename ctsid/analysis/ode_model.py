"""A fitted differential equation, and its response to new inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs
from scipy.special import ndtri

from ctsid.analysis import linearising
from ctsid.analysis.fitted import EquationTree
from ctsid.analysis.linear import Linear
from ctsid.analysis.linearising import Levels
from ctsid.data.experiments import completed
from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.data.survey import split_at_gaps
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.expr.expressions import ONE, Expr, Role, Variable, evaluate
from ctsid.expr.vocabulary import Vocabulary
from ctsid.inference.fitting import descended
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import NOISE_MODEL, Family
from ctsid.model.state_space import Sensor, StateSpace
from ctsid.numerics.bands import Bands, central_interval
from ctsid.numerics.priors import Prior
from ctsid.numerics.quadratics import covariance, covariance_root
from ctsid.work import keyed_rng

_TOLERANCE = 1e-7
_LEAST_STEPS, _LEAST_STEPS_WITH_SWITCHES = 4, 64
"""One trajectory is cheap, so it may chase even the slow convergence across a switch."""
_BAND_DRAWS = 512
_BAND_ROWS = 1024


@dataclass(frozen=True, eq=False)
class OdeModel:
    """The family holds the chosen structure alone."""

    family: Family
    fit: Fit
    draws: np.ndarray
    """(draws, free parameters): equally weighted, from the posterior."""
    residual_quantiles: np.ndarray
    """(quantiles, outputs) of the training residuals at even levels: the noise, whatever its shape."""
    rivals: "tuple[tuple[float, OdeModel], ...]" = ()
    """Other structures that the bands allow for, each with its probability."""

    @cached_property
    def state_space(self) -> StateSpace:
        """The plant with every estimate filled in. Its inputs lag the measured ones by `delays`."""
        return self.family.space.noise_free.with_values(dict(enumerate(self.fit.theta.tolist())))

    @property
    def delays(self) -> np.ndarray:
        return self._values(self.family.space.delays, self.fit.theta)

    @property
    def initial_state(self) -> np.ndarray:
        """Where the first training record began."""
        return self._values(self.family.space.initial, self.fit.theta)

    @property
    def offsets(self) -> np.ndarray:
        """What each output reads when all states and inputs are zero."""
        return self._values(self.family.space.outputs, self.fit.theta)

    @property
    def hold(self) -> Hold | dict[str, Hold]:
        """One for all inputs, or each one's by name where they differ."""
        holds = self.family.holds or ("cubic",)
        return (
            holds[0] if len(set(holds)) == 1 else dict(zip(self.family.vocabulary.inputs, holds, strict=True))
        )

    @cached_property
    def _accurate(self) -> Solver:
        least = _LEAST_STEPS_WITH_SWITCHES if self.family.space.switches else _LEAST_STEPS
        return Solver(min(_TOLERANCE, self.fit.solver.tolerance), max(least, self.fit.solver.least_steps))

    def simulate(self, data: Dataset, warmup: int) -> list[np.ndarray]:
        """Each record's free-run outputs, (rows, outputs). Only the first `warmup` outputs are read."""
        started = (self._started(record, warmup) for record in self._timed(data))
        return [whole.free_run(structs.replace(fit, solver=self._accurate)) for whole, fit, _ in started]

    def training_run(self, training: Dataset) -> list[np.ndarray]:
        """The free run on the training records, from the initial states that were fitted to them."""
        objective = _objective(self.family, training.records)
        return objective.samples.by_record(objective.free_run(self.fit))

    @property
    def vocabulary(self) -> Vocabulary:
        return self.family.vocabulary

    @cached_property
    def trees(self) -> tuple[EquationTree, ...]:
        """An output that is just the state of the same name needs no equation of its own."""
        family, named = self.family, self.vocabulary.by_name()
        sides = [
            EquationTree(
                Variable(Role.OUTPUT, i, family.orders[i]) if family.orders else Variable(Role.STATE, i, 1),
                side.known,
                tuple(term for _, term in side.terms),
            )
            for i, side in enumerate(family.sides)
        ]
        measurements = () if family.orders else family.space_without(family.of_kind("offset")).outputs
        return *sides, *(
            EquationTree(Variable(Role.OUTPUT, output), expr)
            for output, expr in enumerate(measurements)
            if expr != named[self.vocabulary.outputs[output]]
        )

    @property
    def inequalities(self) -> tuple[tuple[Expr, Expr], ...]:
        return tuple(
            (smaller, larger)
            for limit in self.family.space.limits
            for state in [Variable(Role.STATE, limit.state)]
            for smaller, larger in ((limit.low, state), (state, limit.high))
            if smaller is not None and larger is not None
        )

    @property
    def uncertain(self) -> bool:
        return len(self.draws) > 1

    @property
    def logarithmic(self) -> bool:
        return self.family.space.logarithmic

    def experiments(self, data: Dataset) -> Dataset:
        data = self.completed(data)
        return data if self.family.wiring.whole else split_at_gaps(data, self.impulses)

    @property
    def impulses(self) -> list[bool]:
        return [hold == "impulse" for hold in self.family.holds]

    def completed(self, data: Dataset) -> Dataset:
        return completed(data, self.impulses, self.logarithmic)

    def training_warmup(self, record: Record) -> int:
        return len(record)

    def residuals(self, training: Dataset) -> list[np.ndarray]:
        objective = _objective(self.family, training.records)
        respond = objective.predictions if self.family.space.disturbed else objective.free_run
        return objective.samples.by_record(objective.errors_of(respond(self.fit)))

    def linearise(self, training: Dataset, inputs: Levels, near: Levels) -> Linear:
        family, guess = self.family, self.initial_state
        for chain, mean in zip(family.chains, linearising.output_means(training) - self.offsets, strict=True):
            guess[list(chain)] = [mean, *[0.0] * len(chain)][: len(chain)]
        scales = [parameter.prior.unit for parameter in family.parameters if parameter.kind == "initial"]
        states = linearising.States(family.state_names, guess, np.array(scales[: len(guess)]))
        derived = dict(zip(self.vocabulary.derived, family.wiring.derived, strict=True))
        return linearising.continuous(self.state_space, states, self.delays, training, inputs, near, derived)

    def initial_states(self, data: Dataset, warmup: int) -> np.ndarray:
        """(records, states): where `simulate` is at each first row, before any impulse there."""
        states = []
        for whole, fit, _ in (self._started(record, warmup) for record in self._timed(data)):
            first = whole.samples.head(1)
            struck = np.array([hold == "impulse" for hold in first.holds], dtype=bool)[:, None]
            calm = replace(whole, samples=structs.replace(first, polynomials=first.polynomials * ~struck))
            if first.time[0]:
                simulator = calm.simulator_of(whole.family.space.noise_free, self._accurate)
                states.append(simulator.along(fit.theta, Keep.STATES)[0])
            else:
                states.append(self._values(self.family.space.initial, fit.theta))
        return np.array(states)

    def bands(self, data: Dataset, warmup: int, level: float = 0.9) -> Bands:
        """Credible and predictive bands, for doubt about the state, the values and the terms."""
        if not 0 < level < 1:
            raise InputError(f"A band's level lies between 0 and 1, such as 0.9, not {level}.")
        edges = [self._band_edges(record, warmup, level) for record in self._timed(data)]
        return Bands(level, *zip(*edges, strict=True))

    def _values(self, expressions: tuple[Expr, ...], theta: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = [
                evaluate(e, lambda v: theta[v.index] if v.role is Role.PARAMETER else 0.0)
                for e in expressions
            ]
        return np.array(values, dtype=float)

    def _started(self, record: Record, warmup: int) -> tuple[Objective, Fit, Objective | None]:
        """The record's objective and fit, with the state fitted to the warm-up; and the warm-up's objective.

        With no warm-up sample, the state is the one fitted to the first training record.
        """
        outputs = np.where(np.arange(len(record))[:, None] < warmup, record.outputs, np.nan)
        if self.family.space.logarithmic and np.any(outputs <= 0):
            raise InputError("This model has log-normal noise, so the warm-up outputs must be positive.")
        family, fit = self._for_one_record(outputs, float(record.time[0]))
        whole = _objective(family, [structs.replace(record, outputs=outputs)])
        observed, states = np.flatnonzero(whole.samples.observed.any(axis=1)), _own(family)
        if not (len(observed) and states.any()):
            return whole, fit, None
        # In free run and under white noise, since it is the free run that should agree with the warm-up.
        noises, extras = family.of_kind("noise"), family.of_kind(*NOISE_MODEL) & ~family.of_kind("noise")
        space = structs.replace(
            family.space_without(extras & ~family.of_kind("memory")).undisturbed, shape="gaussian"
        )
        theta, errors = fit.theta.copy(), np.nan_to_num(self.residual_quantiles.std(axis=0))
        theta[noises] = np.where(family.stated_noises, 1.0, errors + theta[noises] / 10)
        # Hidden states could follow a short warm-up's every wiggle, and its rows are far from independent.
        theta[noises] *= 1 + family.stationary
        adjusted = noises & fit.free & (not family.stationary)
        white = Fit(theta, fit.free | states, structs.replace(fit.solver, methods=Solver().methods))
        # Ever longer beginnings, so that an oscillation is not locked on to in the wrong cycle.
        for rows in sorted({observed[:count][-1] + 1 for count in (8, 32, 256, len(observed))}):
            head = Objective(structs.replace(family, space=space), whole.samples.head(rows))
            # The warm-up's own error is far below a whole record's if that is mostly drift.
            varied = states | (adjusted if head.rows > 2 * states.sum() else False)
            white = descended(head, white, varied, 1e-4, 30)[0]
        fit = structs.replace(fit, theta=np.where(states, white.theta, fit.theta))
        return whole, fit, replace(head, family=family)

    def _for_one_record(self, outputs: np.ndarray, begins: float) -> tuple[Family, Fit]:
        """The family's free own parameters are those that the warm-up is to determine."""
        family, wiring, shared = self.family, self.family.wiring, self.family.space.shared
        first = np.flatnonzero(family.of_kind("initial"))[: len(family.state_names)]
        theta, free = self.fit.theta[: first[-1] + 1].copy(), self.fit.free[: first[-1] + 1]
        # What the file states for its `start` holds, unless inputs that nobody saw may have acted since.
        lead = np.inf if wiring.start is None else (begins - wiring.start) * bool(family.holds)
        stands = lead <= wiring.longest_lead
        if not (stands or np.isnan(outputs).all()):
            wiring = structs.replace(wiring, start=None)
        stated = self.initial_state - theta[first]
        for chain, column, offset in zip(family.chains, outputs.T, self.offsets, strict=True):
            seen, own = column[~np.isnan(column)], list(chain)
            if chain and len(seen) and not stands:
                theta[first[own]] = [seen[0] - offset, *[0.0] * (len(chain) - 1)] - stated[own]
        by_record = self.fit.theta[shared:].reshape(-1, len(theta) - shared)
        unsure = np.isin(np.arange(len(theta)), first) & (free | (not stands))
        # What the file fixes at another value for each experiment is unknown for a new one.
        unsure[shared:] |= ~free[shared:] & (np.ptp(by_record, axis=0) > 0)

        def unknown(index: int) -> dict[str, object]:
            """What was known of the training record's start says nothing about this one's."""
            old, value = family.parameters[index].prior, float(theta[index])
            if index in first and family.stationary:
                old = Prior(old.centre, old.scale, "normal")
            elif index in first:
                size = max(old.unit, abs(value) * (old.family != "broad"), abs(stated[index - first[0]]))
                old = Prior(value, size)
            elif by_record[:, index - shared].min() > 0:
                old = Prior.parse(f"lognormal({value}, 1)")
            return {"prior": old, "status": "free"}

        space = structs.replace(family.space, shape="gaussian")
        single = structs.replace(
            family, space=space, parameters=family.parameters[: len(theta)], wiring=wiring
        )
        return single.where(unsure, unknown), Fit(theta, free, self.fit.solver)

    def _band_edges(self, record: Record, warmup: int, level: float) -> list[np.ndarray]:
        rng, counts = keyed_rng("bands"), [round(probability * _BAND_DRAWS) for probability, _ in self.rivals]
        models = zip(
            (self, *(rival for _, rival in self.rivals)), (_BAND_DRAWS - sum(counts), *counts), strict=True
        )
        runs = [model._drawn_runs(record, warmup, count, rng) for model, count in models if count > 0]
        (sizes, shapes), windows = self._noise(record, warmup, rng.permutation(_BAND_DRAWS)), []
        for first, parts in zip(range(0, len(record), _BAND_ROWS), zip(*runs, strict=True), strict=True):
            clean = np.concatenate(parts, axis=2)[:, :, :_BAND_DRAWS]
            noise = sizes[first : first + _BAND_ROWS, :, None] * shapes
            noisy = clean * np.exp(noise) if self.family.space.logarithmic else clean + noise
            windows.append([edge for values in (clean, noisy) for edge in central_interval(values, level, 2)])
        return [np.concatenate(parts) for parts in zip(*windows, strict=True)]

    def _noise(self, record: Record, warmup: int, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sizes, (rows, outputs), and the draws that they multiply, (outputs, draws)."""
        levels = np.linspace(0, len(self.residual_quantiles) - 1, len(ranks)).astype(int)
        residuals, space = self.residual_quantiles[levels[ranks]].T, self.family.space
        # With process noise, a free run's errors are not the sensor's.
        stated = np.array(self.family.stated_noises) & (not space.disturbed)
        if not stated.any():
            return np.ones(record.outputs.shape), residuals
        whole, fit, _ = self._started(record, warmup)
        meters = structs.replace(space.noise_free, sensors=tuple(Sensor(s.noise, ONE) for s in space.sensors))
        sizes = whole.simulator_of(meters, fit.solver).along(fit.theta, Keep.OUTPUTS)
        return np.where(stated, sizes, 1.0), np.where(
            stated[:, None], ndtri((ranks + 0.5) / len(ranks)), residuals
        )

    def _drawn_runs(
        self, record: Record, warmup: int, count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """(rows, outputs, draws), in stretches of one length whatever the model."""
        whole, fit, head = self._started(record, warmup)
        draws = self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)]
        thetas = filled(self.fit.theta, self.fit.free, draws)[:, : len(fit.theta)]
        if head is not None:
            thetas[:, _own(whole.family)] = _state_draws(head, fit, thetas, rng)
        held = np.empty((0, record.outputs.shape[1], count))
        for rows, outputs in whole.free_runs(thetas, fit):
            held = np.concatenate([held, outputs])
            while len(held) >= (1 if rows.stop == len(record) else _BAND_ROWS):
                yield held[:_BAND_ROWS]
                held = held[_BAND_ROWS:]

    def _timed(self, data: Dataset) -> tuple[Record, ...]:
        if not data.timed:
            raise InputError("A differential equation needs time: give a time channel or a sample time.")
        return self.completed(data).records


def _objective(family: Family, records: Sequence[Record]) -> Objective:
    return Objective(family, Samples.of(records, family.holds, family.wiring))


def _own(family: Family) -> np.ndarray:
    return family.having("free") & (np.arange(len(family.parameters)) >= family.space.shared)


def _state_draws(head: Objective, fit: Fit, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each draw of the parameters, a state that agrees with the warm-up, to first order."""
    states = _own(head.family)
    varied = (fit.free & ~head.family.of_kind(*NOISE_MODEL)) | states
    quadratic = head.quadratic(fit, varied)
    if quadratic is None:
        return fit.theta[states]
    own, units = states[varied], head.coordinates.units(fit.theta)
    curvature, coupling = quadratic.curvature[own][:, own], quadratic.curvature[~own][:, own]
    shifts = (thetas - fit.theta)[:, varied & ~states] / units[varied & ~states]
    scatter = rng.standard_normal((len(thetas), len(curvature))) @ covariance_root(curvature).T
    steps = scatter - shifts @ coupling @ covariance(curvature)
    return head.coordinates.moved(fit.theta, steps, states)[:, states]
