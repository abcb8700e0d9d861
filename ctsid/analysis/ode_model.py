"""A fitted differential equation, and its response to new inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from ctsid.analysis.cut_offs import can_be_cut_off, cut_off_rows
from ctsid.analysis.dynamics import DRAWS, SAMPLED_ROWS, Dynamics, Region
from ctsid.analysis.fitted import EquationTree
from ctsid.analysis.intervals import require_level
from ctsid.analysis.levels import Levels, by_name
from ctsid.analysis.measuring import with_measurements
from ctsid.analysis.starting import RecordStart, Starter, objective_of
from ctsid.analysis.units import numbered, unit_note
from ctsid.analysis.windows import regrouped
from ctsid.data.experiments import completed
from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.data.survey import long_enough, split_at_gaps
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.expr.expressions import (
    Expr,
    Number,
    Role,
    Variable,
)
from ctsid.expr.vocabulary import Vocabulary
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import Family
from ctsid.model.fleet import Variation
from ctsid.model.state_space import NoiseShape, StateSpace, values_at_rest
from ctsid.numerics.bands import Bands, central_interval
from ctsid.numerics.priors import LARGEST
from ctsid.work import keyed_rng

_TOLERANCE = 1e-7
_LEAST_STEPS, _LEAST_STEPS_WITH_SWITCHES = 4, 64
"""One trajectory is cheap, so it may chase even the slow convergence across a switch."""
_BAND_DRAWS = 512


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
    """The family's `readings`, by name, that every new record is to begin with."""
    rival_of: NoiseShape | None = None
    """For a rival, the shape of the winner's noise."""
    what_if: Mapping[int, float] = field(default_factory=dict)
    """By index, other values for free runs. The real plant made the warm-up, so that keeps the fit's."""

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
        family, space = self.family, self.family.space
        if not space.rest:
            return values_at_rest(space.initial, self.fit.theta)
        time, *inputs = family.wiring.first_inputs
        first = Record(np.array([time]), np.array([inputs]), np.full((1, len(space.sensors)), np.nan))
        return self._at_first_row(
            objective_of(family, [first]), self.fit.theta[: family.first_initials[-1] + 1]
        )

    @property
    def offsets(self) -> np.ndarray:
        """What each output reads when all states and inputs are zero."""
        return values_at_rest(self.family.space.outputs, self.fit.theta)

    @cached_property
    def starter(self) -> Starter:
        return Starter(self.family, self.fit, self.residual_quantiles, self.given, self.robust)

    @property
    def robust(self) -> bool:
        """Whether a warm-up may hold gross errors. That is up to the sensors, so rivals agree on it."""
        return (self.rival_of or self.family.space.shape) in ("student", "laplace")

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
        # A rival of another form has other states, and so cannot start there.
        rivals = tuple(
            (probability, replace(rival, given=given))
            for probability, rival in self.rivals
            if given.keys() & {*rival.family.state_names}
            and rival.family.stationary == self.family.stationary
        )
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
        started = (self.starter.started(record, warmup) for record in self.timed(data))
        return [whole.free_run(self._to_run(fit)) for whole, fit, *_ in started]

    def _to_run(self, started: Fit) -> Fit:
        return structs.replace(started, theta=self._changed(started.theta), solver=self._accurate)

    def _changed(self, thetas: np.ndarray) -> np.ndarray:
        changed = thetas.copy()
        changed[..., list(self.what_if)] = list(self.what_if.values())
        return changed

    def cut_offs(self, data: Dataset, warmup: int) -> dict[str, np.ndarray]:
        """For one record: each root or logarithm, and the rows in which `simulate` cuts it off at zero."""
        if not can_be_cut_off(self.family):
            return {}
        whole, fit, *_ = self.starter.started(self.timed(data)[0], warmup)
        return dict(cut_off_rows(whole, self._to_run(fit)))

    def unit_notes(self, data: Dataset, warmup: int) -> list[str]:
        """For one record."""
        return list(unit_note(self.family, self.fit, data.records[0], warmup))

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
                tuple(family.unsigned(term) for _, term in side.terms),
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
        family = self.family
        outputs = {
            chain[0]: Variable(Role.OUTPUT, n) for n, chain in enumerate(family.chains) if family.orders
        }
        return tuple(
            (smaller, larger)
            for limit in family.space.limits
            for state in [outputs.get(limit.state, Variable(Role.STATE, limit.state))]
            for smaller, larger in ((limit.low, state), (state, limit.high))
            if smaller is not None and larger is not None
        )

    @property
    def uncertain(self) -> bool:
        return len(self.draws) > 1

    @property
    def log_outputs(self) -> tuple[bool, ...]:
        return self.family.space.log_outputs

    def experiments(self, data: Dataset) -> Dataset:
        data = self.completed(data)
        if self.family.wiring.whole:
            return numbered(self.family, data, data)
        return split_at_gaps(long_enough(data), self.impulses, rests_too=self.family.wiring.cut_in_rests)

    @property
    def impulses(self) -> list[bool]:
        return [hold == "impulse" for hold in self.family.holds]

    def completed(self, data: Dataset) -> Dataset:
        return completed(data, self.impulses, self.log_outputs)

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
        thetas, variation = (
            np.vstack([self.fit.theta, self.thetas(DRAWS * self.uncertain)]),
            Variation.of(family),
        )
        thetas[:, variation.own] = thetas[:, variation.typical]
        return Dynamics(
            rates=space.drift,
            outputs=space.outputs,
            readings=self.family.readings,
            delays=space.delays,
            limits=space.limits,
            discrete=False,
            thetas=thetas,
            state_names=family.state_names,
            output_names=training.output_names,
            input_names=(*training.input_names, *self.vocabulary.derived),
            sources=family.wiring.sources(len(family.holds)),
            guess=guess,
            scales=np.array(scales[: len(guess)]),
            region=region,
            jumps=bool(space.events),
        )

    def initial_states(self, data: Dataset, warmup: int) -> np.ndarray:
        """(records, states): where `simulate` is at each first row, before any impulse there."""
        started = (self.starter.started(record, warmup) for record in self.timed(data))
        return np.array([self._at_first_row(whole, fit.theta) for whole, fit, *_ in started])

    def _at_first_row(self, whole: Objective, theta: np.ndarray) -> np.ndarray:
        first, space = whole.samples.head(1), structs.replace(whole.family.space.noise_free, steady_rows=None)
        if not (first.time[0] or space.rest):
            return values_at_rest(space.initial, theta)
        struck = np.array([hold == "impulse" for hold in first.holds], dtype=bool)[:, None]
        calm = replace(whole, samples=structs.replace(first, polynomials=first.polynomials * ~struck))
        return calm.simulator_of(space, self._accurate).along(theta, Keep.STATES)[0]

    def bands(self, data: Dataset, warmup: int, level: float = 0.9) -> Bands:
        """Credible and predictive bands, for doubt about the state, the values and the terms."""
        require_level(level)
        edges = [self._band_edges(record, warmup, level) for record in self.timed(data)]
        return Bands(level, *zip(*edges, strict=True))

    def thetas(self, count: int) -> np.ndarray:
        """(count, parameters), from the posterior."""
        draws = self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)]
        return filled(self.fit.theta, self.fit.free, draws)

    def thetas_for(self, start: RecordStart, count: int, rng: np.random.Generator) -> np.ndarray:
        """The same for a new record: each draw has own parameters that agree with that record's start."""
        return self._changed(self.starter.adapted(self.thetas(count), start, rng))

    def shares(self, draws: int) -> "list[tuple[OdeModel, int]]":
        """This structure and its rivals, each with its part of so many draws. This one always comes first."""
        rivals = [
            (replace(rival, rival_of=self.family.space.shape), count)
            for chance, rival in self.rivals
            if (count := round(chance * draws))
        ]
        return [(self, max(draws - sum(count for _, count in rivals), 0)), *rivals]

    def responses(self, data: Dataset, draws: int) -> np.ndarray:
        rng, [record], runs = keyed_rng("responses"), self.timed(data), []
        for model, count in self.shares(draws):
            if count:
                start = model.starter.started(structs.replace(record, number=0), 0)
                windows = start.whole.free_runs(model.thetas_for(start, count, rng), start.fit)
                runs.append(np.concatenate([outputs for _, outputs in windows]))
        return np.concatenate(runs, axis=2)

    def _band_edges(self, record: Record, warmup: int, level: float) -> list[np.ndarray]:
        rng, windows = keyed_rng("bands"), []
        runs = [model._drawn_runs(record, warmup, n, rng) for model, n in self.shares(_BAND_DRAWS) if n]
        for parts in zip(*runs, strict=True):
            both = (np.concatenate(own, axis=2) for own in zip(*parts, strict=True))
            windows.append([edge for values in both for edge in central_interval(values, level, 2)])
        return [np.concatenate(parts) for parts in zip(*windows, strict=True)]

    def _drawn_runs(
        self, record: Record, warmup: int, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Clean outputs and measurements, (rows, outputs, draws), in stretches as long for any model."""
        start = self.starter.started(record, warmup)
        thetas = self.thetas_for(start, count, rng)
        clean = regrouped(outputs for _, outputs in start.whole.free_runs(thetas, start.fit))
        return with_measurements(clean, start, thetas, self.residual_quantiles, warmup, rng)

    def timed(self, data: Dataset) -> tuple[Record, ...]:
        if not data.timed:
            raise InputError("A differential equation needs time: give a time channel or a sample time.")
        return self.completed(data).records
