"""Where a fitted differential equation begins on a new record: as given, or as its first rows say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.analysis.units import (
    NewUnit,
    as_new_units,
    as_typical_unit,
    as_unit,
    is_fleet,
    population_priors,
    unit_of,
    unknown_of,
)
from ctsid.data.records import Record
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.expr.expressions import (
    Number,
    Role,
    Variable,
    add,
    negate,
    substitute,
    summands,
)
from ctsid.inference.fitting import optimised
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import NOISE_MODEL, Family
from ctsid.model.state_space import values_at_rest
from ctsid.numerics.priors import Prior
from ctsid.numerics.quadratics import covariance, covariance_root

_FREEDOM = 2.0
"""Of Student's noise in a robust warm-up, which is too short to tell its own."""
_FIRST_SAMPLES = 5


class RecordStart(NamedTuple):
    """A record, with its own parameters fitted to its first rows."""

    whole: Objective
    fit: Fit
    head: Objective | None
    """Those rows. None if there was nothing to fit."""
    unit: int | None = 0
    """The fitted experiment whose own parameters it has. None for a new one that must not have any's."""
    new_unit: NewUnit | None = None
    """In a fleet."""


@dataclass(frozen=True, eq=False)
class Starter:
    """The fields are those of an `OdeModel`."""

    family: Family
    fit: Fit
    residual_quantiles: np.ndarray
    given: Mapping[str, float]
    robust: bool

    def require_measurable(self, outputs: np.ndarray) -> None:
        if np.any((outputs <= 0) & self.family.space.log_outputs):
            raise InputError(
                "This model has log-normal noise, so the outputs that it reads must be positive."
            )

    def started(self, record: Record, warmup: int) -> RecordStart:
        """With no warm-up sample, the state is the one fitted to that experiment, or else to the first."""
        outputs = np.where(np.arange(len(record))[:, None] < warmup, record.outputs, np.nan)
        self.require_measurable(outputs)
        unit = unit_of(self.family, record)
        unit = 0 if unit is None and not len(unknown_of(self.family, self.fit, record)) else unit
        family, fit = self._with_given(*self._for_one_record(outputs, record, unit), record)
        whole = objective_of(family, [structs.replace(record, outputs=outputs)])
        observed, states = np.flatnonzero(whole.samples.observed.any(axis=1)), own_parameters(family)
        if not (len(observed) and states.any()):
            return RecordStart(whole, fit, None, unit)
        if unit is None and is_fleet(family):
            head = Objective(family, whole.samples.head(observed[-1] + 1))
            space = structs.replace(family.space, shape=self.family.space.shape)
            if new := NewUnit.of(replace(head, family=structs.replace(family, space=space)), fit):
                fit = structs.replace(fit, theta=np.append(fit.theta[: space.shared], new.mode()))
                return RecordStart(whole, fit, head, unit, new)
        # In free run and under white noise, since it is the free run that should agree with the warm-up.
        noises, extras = family.of_kind("noise"), family.of_kind(*NOISE_MODEL) & ~family.of_kind("noise")
        space = structs.replace(
            family.space_without(extras & ~family.of_kind("memory")).undisturbed, shape="gaussian"
        )
        if self.robust:
            space = structs.replace(space, shape="student", freedom=Number(_FREEDOM))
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
            white = optimised(head, white, varied, 1e-4, 30)[0]
        fit = structs.replace(fit, theta=np.where(states, white.theta, fit.theta))
        return RecordStart(whole, fit, replace(head, family=family), unit)

    def _for_one_record(self, outputs: np.ndarray, record: Record, unit: int | None) -> tuple[Family, Fit]:
        """The family's free own parameters are those that the warm-up is to determine."""
        family, wiring, shared = self.family, self.family.wiring, self.family.space.shared
        first, begins = family.first_initials, float(record.time[0])
        free, fitted = as_unit(family, self.fit.free, unit or 0), unit_of(family, record) is not None
        theta = (
            as_typical_unit(family, self.fit.theta) if unit is None else as_unit(family, self.fit.theta, unit)
        )
        # What the file states for its `start` holds, unless inputs that nobody saw may have acted since.
        timed = wiring.start is not None or family.space.rest
        lead = (begins - (wiring.start or 0.0)) * bool(family.holds) if timed else np.inf
        stands = lead <= wiring.longest_lead and not (self.given and begins != wiring.start)
        if not stands and (self.given or not np.isnan(outputs).all()):
            wiring = structs.replace(wiring, start=None)
        known = {
            index: record.constants[name]
            for index, name in enumerate(family.vocabulary.parameters)
            if record.constants and name in record.constants and index >= shared and not free[index]
        }
        theta[list(known)] = list(known.values())
        stated = values_at_rest(family.space.initial, theta) - theta[first]
        offsets = values_at_rest(family.space.outputs, theta)
        for chain, column, offset in zip(family.chains, outputs.T, offsets, strict=True):
            seen, own = column[~np.isnan(column)], list(chain)
            if chain and len(seen) and not (stands or family.space.rest):
                # The first sample may itself be a gross error, which the prior would then be centred on.
                level = np.median(seen[:_FIRST_SAMPLES]) if self.robust else seen[0]
                theta[first[own]] = [level - offset, *[0.0] * (len(chain) - 1)] - stated[own]
        by_record = self.fit.theta[shared:].reshape(-1, len(theta) - shared)
        for index, label in known.items():
            name = family.vocabulary.parameters[index]
            if name in wiring.groups and label not in (labels := by_record[:, index - shared]):
                listed = ", ".join(f"{each:g}" for each in np.unique(labels))
                raise InputError(f"The data has {name} = {label:g}, and the model knows only {listed}.")
        unsure = np.isin(np.arange(len(theta)), first) & (free | (not stands))
        # What the file fixes at another value for each experiment is unknown for a new one.
        unsure[shared:] |= ~free[shared:] & (np.ptp(by_record, axis=0) > 0) & (not fitted)
        unsure[list(known)] = False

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
        # A unit that was fitted keeps its values, and a new one's come from the population if there is one.
        own = single.of_kind("named") & (np.arange(len(theta)) >= shared)
        single = single.where(own & fitted, lambda _: {"status": "fixed"}).where(unsure, unknown)
        priors = population_priors(family, theta)
        return single.where(np.isin(np.arange(len(theta)), [*priors]), lambda i: {"prior": priors[i]}), Fit(
            theta, free, self.fit.solver
        )

    def _with_given(self, family: Family, fit: Fit, record: Record) -> tuple[Family, Fit]:
        if not self.given:
            return family, fit
        first = family.wiring.polynomials([record], family.holds)[0, :, 0].tolist()
        initial, theta, held = list(family.space.initial), fit.theta.copy(), self._held
        for state, place in enumerate(np.flatnonzero(family.of_kind("initial")).tolist()):
            if held[place]:
                rest = (
                    part
                    for part in summands(self.family.readings[state])
                    if part != Variable(Role.STATE, state)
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

    def adapted(self, thetas: np.ndarray, start: RecordStart, rng: np.random.Generator) -> np.ndarray:
        """Posterior draws, each with own parameters that agree with the new record's start."""
        family, unit = start.whole.family, start.unit
        thetas = (
            as_new_units(self.family, thetas, rng) if unit is None else as_unit(self.family, thetas, unit)
        )
        # What a column gives the new record replaces the first training record's value.
        given = family.of_kind("named") & ~start.fit.free & ~own_parameters(family)
        thetas = np.where(given | self._held[: thetas.shape[1]], start.fit.theta, thetas)
        if start.new_unit and len(thetas):
            thetas[:, family.space.shared :] = start.new_unit.drawn(thetas, rng)
        elif start.head is not None and len(thetas):
            thetas[:, own_parameters(family)] = _state_draws(start.head, start.fit, thetas, rng)
        return thetas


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
    whole = quadratic.curvature.dense()
    curvature, coupling = whole[own][:, own], whole[~own][:, own]
    shifts = (thetas - fit.theta)[:, varied & ~states] / units[varied & ~states]
    scatter = rng.standard_normal((len(thetas), len(curvature))) @ covariance_root(curvature).T
    steps = scatter - shifts @ coupling @ covariance(curvature)
    return head.coordinates.moved(fit.theta, steps, states)[:, states]
