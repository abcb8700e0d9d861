"""A fitted differential equation, and its response to new inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs
from scipy.special import ndtri

from ctsid.analysis.dynamics import DRAWS, SAMPLED_ROWS, Dynamics, Region
from ctsid.analysis.fitted import EquationTree
from ctsid.analysis.intervals import require_level
from ctsid.analysis.levels import Levels, by_name
from ctsid.analysis.windows import regrouped
from ctsid.data.experiments import completed
from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.data.survey import split_at_gaps
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.expr.expressions import (
    ONE,
    Expr,
    Number,
    Role,
    Variable,
    add,
    evaluate,
    negate,
    substitute,
    summands,
)
from ctsid.expr.vocabulary import Vocabulary
from ctsid.inference.fitting import descended
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import NOISE_MODEL, Family
from ctsid.model.state_space import Sensor, StateSpace
from ctsid.numerics.bands import Bands, central_interval
from ctsid.numerics.priors import LARGEST, Prior
from ctsid.numerics.quadratics import covariance, covariance_root
from ctsid.work import keyed_rng

_TOLERANCE = 1e-7
_LEAST_STEPS, _LEAST_STEPS_WITH_SWITCHES = 4, 64
"""One trajectory is cheap, so it may chase even the slow convergence across a switch."""
_BAND_DRAWS = 512


class Start(NamedTuple):
    """A record, with its own parameters fitted to its first rows."""

    whole: Objective
    fit: Fit
    head: Objective | None
    """Those rows. None if there was nothing to fit."""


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
    given: Mapping[str, float] = field(default_factory=dict)
    """The `readings`, by name, that every new record is to begin with."""

    @cached_property
    def state_space(self) -> StateSpace:
        """The plant with every estimate filled in. Its inputs lag the measured ones by `delays`."""
        return self.family.space.noise_free.with_values(dict(enumerate(self.fit.theta.tolist())))

    @property
    def delays(self) -> np.ndarray:
        return values_at_rest(self.family.space.delays, self.fit.theta)

    @property
    def initial_state(self) -> np.ndarray:
        """Where the first training record began."""
        return values_at_rest(self.family.space.initial, self.fit.theta)

    @property
    def offsets(self) -> np.ndarray:
        """What each output reads when all states and inputs are zero."""
        return values_at_rest(self.family.space.outputs, self.fit.theta)

    @cached_property
    def readings(self) -> tuple[Expr, ...]:
        """The states as users give and read them. An equation's are its outputs as measured, and their rates.

        Each is the solver's state, plus any offset or any jump that an input's step gives it.
        """
        space = self.family.space
        readings: list[Expr] = [Variable(Role.STATE, index) for index in range(len(space.drift))]
        for output, chain in zip(
            space.outputs, self.family.chains if self.family.orders else (), strict=False
        ):
            readings[chain[0] : chain[-1] + 1] = output, *space.drift[chain[0] : chain[-1]]
        return tuple(readings)

    def starting_at(self, initial: Levels) -> "OdeModel":
        """The model whose free runs have these states at their first row."""
        given = by_name("state", initial, self.family.state_names)
        for name, value in given.items():
            if abs(value) >= LARGEST:
                raise InputError(f"The state {name} must start below {LARGEST:g} in size, not at {value:g}.")
        for limit in self.state_space.limits:
            name = self.family.state_names[limit.state]
            ends = (Number(np.nan) if end is None else end for end in (limit.low, limit.high))
            low, high = values_at_rest(list(ends), self.fit.theta)
            if name in given and (given[name] < low or given[name] > high):
                raise InputError(f"The state {name} cannot start at {given[name]:g}, beyond its limit.")
        rivals = tuple((probability, replace(rival, given=given)) for probability, rival in self.rivals)
        return replace(self, given=given, rivals=rivals) if given else self

    @property
    def holds(self) -> tuple[Hold, ...]:
        return self.family.holds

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
        started = (self.started(record, warmup) for record in self.timed(data))
        return [whole.free_run(structs.replace(fit, solver=self._accurate)) for whole, fit, _ in started]

    def training_run(self, training: Dataset) -> list[np.ndarray]:
        """The free run on the training records, from the initial states that were fitted to them."""
        objective = objective_of(self.family, training.records)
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
        objective = objective_of(self.family, training.records)
        respond = objective.predictions if self.family.space.disturbed else objective.free_run
        return objective.samples.by_record(objective.errors_of(respond(self.fit)))

    def dynamics(self, training: Dataset) -> Dynamics:
        family, space = self.family, self.family.space.noise_free
        objective, stride = objective_of(family, training.records), training.rows // SAMPLED_ROWS + 1
        windows = objective.simulator(self.fit.free, self.fit.solver).windows(
            self.fit.theta[None], Keep.STATES
        )
        states = np.concatenate([kept[-rows.start % stride :: stride, :, 0].copy() for rows, kept in windows])
        region = Region.of(training, states, objective.samples.polynomials[::stride, : len(family.holds), 0])
        if any(self.impulses):
            # At an operating point, a train of impulses stands for a steady flow.
            flows = (
                objective.samples.polynomials[:, : len(family.holds), 0].sum(axis=0)
                / objective.samples.intervals.sum()
            )
            region = region.steady(np.array(self.impulses), flows)
        guess = region.states.mean(axis=0) if len(region.states) else self.initial_state
        means = np.nanmean(objective.samples.measured, axis=0) - self.offsets
        for chain, mean in zip(family.chains, means, strict=True):
            guess[list(chain)] = [mean, *[0.0] * len(chain)][: len(chain)]
        scales = [parameter.prior.unit for parameter in family.parameters if parameter.kind == "initial"]
        return Dynamics(
            rates=space.drift,
            outputs=space.outputs,
            readings=self.readings,
            delays=space.delays,
            limits=space.limits,
            discrete=False,
            thetas=np.vstack([self.fit.theta, self.thetas(DRAWS * self.uncertain)]),
            state_names=family.state_names,
            output_names=training.output_names,
            input_names=(*training.input_names, *self.vocabulary.derived),
            sources=family.wiring.sources(len(family.holds)),
            guess=guess,
            scales=np.array(scales[: len(guess)]),
            region=region,
        )

    def initial_states(self, data: Dataset, warmup: int) -> np.ndarray:
        """(records, states): where `simulate` is at each first row, before any impulse there."""
        states = []
        for whole, fit, _ in (self.started(record, warmup) for record in self.timed(data)):
            first = whole.samples.head(1)
            struck = np.array([hold == "impulse" for hold in first.holds], dtype=bool)[:, None]
            calm = replace(whole, samples=structs.replace(first, polynomials=first.polynomials * ~struck))
            if first.time[0]:
                simulator = calm.simulator_of(whole.family.space.noise_free, self._accurate)
                states.append(simulator.along(fit.theta, Keep.STATES)[0])
            else:
                states.append(values_at_rest(whole.family.space.initial, fit.theta))
        return np.array(states)

    def bands(self, data: Dataset, warmup: int, level: float = 0.9) -> Bands:
        """Credible and predictive bands, for doubt about the state, the values and the terms."""
        require_level(level)
        edges = [self._band_edges(record, warmup, level) for record in self.timed(data)]
        return Bands(level, *zip(*edges, strict=True))

    def require_measurable(self, outputs: np.ndarray) -> None:
        if self.logarithmic and np.any(outputs <= 0):
            raise InputError(
                "This model has log-normal noise, so the outputs that it reads must be positive."
            )

    def started(self, record: Record, warmup: int) -> Start:
        """With no warm-up sample, the state is the one fitted to the first training record."""
        outputs = np.where(np.arange(len(record))[:, None] < warmup, record.outputs, np.nan)
        self.require_measurable(outputs)
        family, fit = self._with_given(*self._for_one_record(outputs, float(record.time[0])), record)
        whole = objective_of(family, [structs.replace(record, outputs=outputs)])
        observed, states = np.flatnonzero(whole.samples.observed.any(axis=1)), own_parameters(family)
        if not (len(observed) and states.any()):
            return Start(whole, fit, None)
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
        return Start(whole, fit, replace(head, family=family))

    def _for_one_record(self, outputs: np.ndarray, begins: float) -> tuple[Family, Fit]:
        """The family's free own parameters are those that the warm-up is to determine."""
        family, wiring, shared = self.family, self.family.wiring, self.family.space.shared
        first = family.first_initials
        theta, free = self.fit.theta[: first[-1] + 1].copy(), self.fit.free[: first[-1] + 1]
        # What the file states for its `start` holds, unless inputs that nobody saw may have acted since.
        lead = np.inf if wiring.start is None else (begins - wiring.start) * bool(family.holds)
        stands = lead <= wiring.longest_lead and not (self.given and begins != wiring.start)
        if not stands and (self.given or not np.isnan(outputs).all()):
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

    def _with_given(self, family: Family, fit: Fit, record: Record) -> tuple[Family, Fit]:
        if not self.given:
            return family, fit
        first = family.wiring.polynomials(record, family.holds)[0, :, 0].tolist()
        initial, theta, held = list(family.space.initial), fit.theta.copy(), self._held
        for state, place in enumerate(np.flatnonzero(family.of_kind("initial")).tolist()):
            if held[place]:
                rest = (
                    part for part in summands(self.readings[state]) if part != Variable(Role.STATE, state)
                )
                shift = substitute(
                    add(*rest), lambda v: Number(first[v.index]) if v.role is Role.INPUT else v
                )
                initial[state] = add(Variable(Role.PARAMETER, place), negate(shift))
                theta[place] = self.given[family.state_names[state]]
        held = held[: len(theta)]
        family = structs.replace(family, space=structs.replace(family.space, initial=tuple(initial)))
        return family.where(held, lambda _: {"status": "fixed"}), Fit(theta, fit.free & ~held, fit.solver)

    @property
    def _held(self) -> np.ndarray:
        """The parameters that hold the `given` states."""
        held, names = np.zeros(len(self.fit.theta), dtype=bool), self.family.state_names
        held[self.family.first_initials] = [n in self.given for n in names]
        return held

    def thetas(self, count: int) -> np.ndarray:
        """(count, parameters), from the posterior."""
        draws = self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)]
        return filled(self.fit.theta, self.fit.free, draws)

    def thetas_for(self, start: Start, count: int, rng: np.random.Generator) -> np.ndarray:
        """The same for a new record: each draw has own parameters that agree with that record's start."""
        thetas = self.thetas(count)[:, : len(start.fit.theta)]
        thetas = np.where(self._held[: thetas.shape[1]], start.fit.theta, thetas)
        if start.head is not None and count:
            thetas[:, own_parameters(start.whole.family)] = _state_draws(start.head, start.fit, thetas, rng)
        return thetas

    def shares(self, draws: int) -> "list[tuple[OdeModel, int]]":
        """This structure and its rivals, each with its part of so many draws. This one always comes first."""
        rivals = [(rival, count) for chance, rival in self.rivals if (count := round(chance * draws))]
        return [(self, max(draws - sum(count for _, count in rivals), 0)), *rivals]

    def _band_edges(self, record: Record, warmup: int, level: float) -> list[np.ndarray]:
        rng = keyed_rng("bands")
        runs = [model._drawn_runs(record, warmup, n, rng) for model, n in self.shares(_BAND_DRAWS) if n]
        (sizes, shapes), windows, first = self._noise(record, warmup, rng.permutation(_BAND_DRAWS)), [], 0
        for parts in zip(*runs, strict=True):
            clean = np.concatenate(parts, axis=2)[:, :, :_BAND_DRAWS]
            noise, first = sizes[first : first + len(clean), :, None] * shapes, first + len(clean)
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
        whole, fit, _ = self.started(record, warmup)
        meters = structs.replace(space.noise_free, sensors=tuple(Sensor(s.noise, ONE) for s in space.sensors))
        sizes = whole.simulator_of(meters, fit.solver).along(fit.theta, Keep.OUTPUTS)
        return np.where(stated, sizes, 1.0), np.where(
            stated[:, None], ndtri((ranks + 0.5) / len(ranks)), residuals
        )

    def _drawn_runs(
        self, record: Record, warmup: int, count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """(rows, outputs, draws), in stretches of one length whatever the model."""
        start = self.started(record, warmup)
        runs = start.whole.free_runs(self.thetas_for(start, count, rng), start.fit)
        yield from regrouped(outputs for _, outputs in runs)

    def timed(self, data: Dataset) -> tuple[Record, ...]:
        if not data.timed:
            raise InputError("A differential equation needs time: give a time channel or a sample time.")
        return self.completed(data).records


@np.errstate(all="ignore")
def values_at_rest(expressions: Sequence[Expr], theta: np.ndarray) -> np.ndarray:
    """With all states and inputs at zero."""
    values = [evaluate(e, lambda v: theta[v.index] if v.role is Role.PARAMETER else 0.0) for e in expressions]
    return np.array(values, dtype=float)


def objective_of(family: Family, records: Sequence[Record]) -> Objective:
    return Objective(family, Samples.of(records, family.holds, family.wiring))


def own_parameters(family: Family) -> np.ndarray:
    return family.having("free") & (np.arange(len(family.parameters)) >= family.space.shared)


def _state_draws(head: Objective, fit: Fit, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each draw of the parameters, a state that agrees with the warm-up, to first order."""
    states = own_parameters(head.family)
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
