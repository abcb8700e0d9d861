"""From a fitted parameter vector to the result that users read. Every ODE method ends here."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ctsid.estimation.averaging import Rival
from ctsid.estimation.calibration import error_quantiles
from ctsid.estimation.conclusion import Checks, Selected, against_the_whole_record, conclude, judgements
from ctsid.expr.equations import Equation, Estimate
from ctsid.expr.expressions import ZERO, Role, Variable, evaluate, variables
from ctsid.expr.printing import to_text
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import PROCESS_NOISE, Family, Kind
from ctsid.model.shown_terms import as_term
from ctsid.numerics.bands import Bend
from ctsid.numerics.colour import autoregression, innovation_share
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.population import Population
from ctsid.numerics.scores import FitFigures, fit_figures
from ctsid.proposers.readings import Reading
from ctsid.proposers.study import Study
from ctsid.results.document import ModelDocument, document_of, model_of
from ctsid.results.ode import OdeResult
from ctsid.results.ode_record import FreeRun, NoiseSummary
from ctsid.results.verdicts import FAILURES, Finding
from ctsid.work import keyed_rng


class Fitted(NamedTuple):
    """What a method hands over. `fit.theta` is the point estimate."""

    objective: Objective
    fit: Fit
    population: Population | None
    """It gives the model's draws and, unless there are separate `marginals`, the intervals."""
    tests: Correlations
    shape: str
    warnings: Sequence[Finding]
    marginals: Population | None = None
    approximate: bool = False
    unstable: bool = False
    rivals: Sequence[Rival] = ()
    held_out: tuple[FitFigures, ...] = ()
    bends: Sequence[Bend] = ()


def described(fitted: Fitted, study: Study, selected: Selected, **fields: Any) -> OdeResult:
    """`fields` are the result's others. A paper's method withholds no interval."""
    objective, fit, population, tests = fitted[:4]
    family, seed = objective.family, study.settings.seed
    noise = _noise(objective, fit, population, fitted.shape)
    free_run, checks = _checks(fitted, noise)
    failed = [own.code in FAILURES and study.settings.method == "auto" for own, _ in judgements(checks)]
    estimates = _estimates(family, fit, fitted.marginals or population)
    for index in _acting_only_on(family, fit, failed) & estimates.keys():
        estimates[index] = Estimate(estimates[index].name, estimates[index].estimate, None, None)

    def of_kind(*kinds: Kind, bare: bool = True) -> tuple[Estimate, ...]:
        rows = (estimates[i] for i in np.flatnonzero(family.of_kind(*kinds)).tolist() if i in estimates)
        return tuple(structs.replace(r, name=r.name.partition("(")[2][:-1]) if bare else r for r in rows)

    written = family.written
    computed = ((s.lhs, "" if s.known == ZERO else to_text(s.known, family.vocabulary)) for s in family.sides)
    equations = tuple(
        Equation(
            lhs,
            tuple(as_term(estimates[i], t, family, fit.theta) for i, t in side.terms if i in estimates),
            known or None,
        )
        for side, (lhs, known) in zip(family.sides, written.equations if written else computed, strict=True)
    )
    centres = zip(family.vocabulary.inputs, family.input_centres, strict=True)

    def stored(model: Rival) -> ModelDocument:
        own, wiring = (
            model.objective,
            structs.replace(model.objective.family.wiring, leads=study.reading.leads),
        )
        # An unstable model has no free run whose errors would mean anything.
        errors = own.errors_of((own.predictions if fitted.unstable else own.free_run)(model.fit))
        errors = np.where(own.samples.observed & np.isnan(errors), np.inf, errors)
        errors[own.samples.censored] = np.nan
        quantiles = error_quantiles(errors, int(np.sum(model.fit.free[: own.family.space.shared])))
        return document_of(structs.replace(own.family, wiring=wiring), model.fit, model.draws, quantiles)

    document = structs.replace(
        stored(Rival(1.0, objective, fit, _draws(fit, population, seed))),
        rivals=tuple((rival.probability, stored(rival)) for rival in fitted.rivals),
    )
    return OdeResult(
        method=study.settings.method,
        document=document,
        equations=equations,
        definitions=written.assignments() if written else (),
        parameters=of_kind("named", "table", "typical", "spread", bare=False),
        offsets=(
            *of_kind("offset"),
            *(Estimate(name, centre, centre, centre) for name, centre in centres if centre),
        ),
        delays=of_kind("delay"),
        initial_states=of_kind("initial"),
        noise=noise,
        noisy_inputs=_noisy_inputs(study),
        disturbances=of_kind(*PROCESS_NOISE, bare=False),
        free_run=free_run,
        residual_tests=tests,
        **conclude(model_of(document), study.data, checks, fitted.warnings, selected)._asdict(),
        **fields,
    )


@np.errstate(all="ignore")
def _checks(fitted: Fitted, noise: Sequence[NoiseSummary]) -> tuple[FreeRun, Checks]:
    objective, fit, family = fitted.objective, fitted.fit, fitted.objective.family
    measured, disturbed = objective.samples.exact, objective.is_disturbed(fit)
    whole = fit_figures([measured], [objective.free_run(fit)], family.vocabulary.outputs)
    figures = against_the_whole_record(fitted.held_out, whole, measured)
    one_step: list[float | None] = [None] * len(figures)
    if disturbed:
        errors = objective.errors_of(objective.predictions(fit)) / family.spreads
        one_step = np.nan_to_num(1 - np.nanmean(errors**2, axis=0)).tolist()
    growing = bool(fit.free[family.of_kind("growth")].any())
    kinds = {
        "a disturbance and sensor noise": disturbed,
        "coloured noise": any(each.autoregression for each in noise),
        "noise that grows with the signal": growing,
    }
    words = next((words for words, present in kinds.items() if present), "")
    checks = Checks(
        figures, one_step, fitted.tests, words, fitted.approximate, fitted.unstable, growing, fitted.bends
    )
    return FreeRun(figures, bool(fitted.held_out)), checks


def _acting_only_on(family: Family, fit: Fit, outputs: Sequence[bool]) -> set[int]:
    """The free parameters that reach none but these outputs."""
    if not any(outputs):
        return set()
    space, others = family.space_without(family.absent(fit.free)), set[Variable]()
    pending = [
        e
        for sensor, own in zip(space.sensors, outputs, strict=True)
        if not own
        for e in (sensor.value, sensor.noise, *sensor.colour)
    ]
    while pending:
        for variable in set(variables(pending.pop())) - others:
            others.add(variable)
            if variable.role is Role.STATE:
                state = variable.index
                pending += [space.drift[state], space.initial[state], *space.diffusion[state : state + 1]]
                pending += [space.rest.drift[state], space.rest.guess[state]] if space.rest else []
                pending += [
                    e for load in space.loads if load.state == state for e in (load.size, load.memory)
                ]
                jumps = (event for event in space.events if state in event.states)
                pending += [e for event in jumps for e in (event.condition, *event.values)]
                pending += [e for end in space.limits if end.state == state for e in (end.low, end.high) if e]
            elif variable.role is Role.INPUT:
                pending += space.delays[variable.index : variable.index + 1]
    each = int(family.first_initials[-1]) + 1 - space.shared
    first_records = (
        i if i < space.shared else space.shared + (i - space.shared) % each for i in range(len(fit.free))
    )
    reached = [Variable(Role.PARAMETER, index) in others for index in first_records]
    return set(np.flatnonzero(fit.free & ~np.array(reached)).tolist())


def _noisy_inputs(study: Study) -> dict[str, float]:
    if not any(study.reading.denoisers):
        return {}
    logged, acting = (own.completed.all_inputs for own in (study.read_as(Reading()), study))
    names = zip(study.data.input_names, study.reading.denoisers, strict=False)
    return {name: float(np.nanstd((logged - acting)[:, n])) for n, (name, kind) in enumerate(names) if kind}


def _draws(fit: Fit, population: Population | None, seed: int) -> np.ndarray:
    if population is None:
        return fit.theta[fit.free][None]
    return population.particles[
        population.resampled_indices(keyed_rng(seed, "draws"), len(population.particles))
    ]


def _noise(
    objective: Objective, fit: Fit, population: Population | None, shape: str
) -> tuple[NoiseSummary, ...]:
    """From the posterior's mean, since the mode understates the noise by what the other parameters absorb."""
    family, theta = objective.family, fit.theta.copy()
    theta[fit.free] = theta[fit.free] if population is None else population.mean
    sizes = theta[family.of_kind("noise")]
    if any(family.varying_noises):
        sizes = np.where(
            family.varying_noises, np.sqrt(np.nanmean(objective.innovations(fit)[0] ** 2, axis=0)), sizes
        )
    summaries = []
    for name, sensor, size, stated, varies, lags in zip(
        family.vocabulary.outputs,
        family.space.sensors,
        sizes,
        family.stated_noises,
        family.varying_noises,
        theta[family.of_kind("colour")].reshape(len(sizes), -1),
        strict=True,
    ):
        coefficients = autoregression(lags)
        summaries.append(
            NoiseSummary(
                name,
                sensor.distribution or shape,
                float(size / innovation_share(lags)),
                tuple(coefficients.tolist()),
                stated,
                varies and not stated,
            )
        )
    return tuple(summaries)


def _estimates(family: Family, fit: Fit, population: Population | None) -> dict[int, Estimate]:
    """By index, for each parameter that is part of the model."""
    stated = family.having("fixed") & ~family.absent(fit.free) & ~family.idle(fit.free)
    estimates = {
        i: Estimate(family.parameters[i].name, value, value, value)
        for i, value in zip(np.flatnonzero(stated).tolist(), fit.theta[stated].tolist(), strict=True)
    }
    own = fit.theta[fit.free]
    figures = [own.tolist(), *[[None] * len(own)] * 2]
    if population is not None:
        # A mode at a bound, or on the edge of a skewed posterior, would otherwise lie outside its interval.
        low, high = population.quantiles(0.05, 0.95)
        figures[1:] = [
            column.tolist() for column in (np.minimum(low, own), np.maximum(high, own), population.mean)
        ]
    rows = zip(np.flatnonzero(fit.free).tolist(), family.names(fit.free), *figures, strict=True)
    return (
        estimates
        | {index: Estimate(*fields) for index, *fields in rows}
        | _stated_starts(family, fit, population)
    )


def _stated_starts(family: Family, fit: Fit, population: Population | None) -> dict[int, Estimate]:
    """The initial states that are expressions, each at the index of the parameter that is added to it."""
    stated = {
        state: expr for state, expr in enumerate(family.space.initial) if not isinstance(expr, Variable)
    }
    if family.orders or family.space.rest or not stated:
        return {}
    draws = fit.theta[None] if population is None else filled(fit.theta, fit.free, population.particles)
    thetas, estimates = np.vstack([fit.theta, draws]), {}
    by_record = np.flatnonzero(family.of_kind("initial")).reshape(-1, len(family.state_names))
    for indices, (state, expr) in product(by_record, stated.items()):
        shift = indices[0] - by_record[0, 0]
        values = evaluate(expr, lambda v: thetas[:, v.index + shift * (v.index >= family.space.shared)])  # noqa: B023
        weighted = Population(values[1:, None], np.zeros(1) if population is None else population.log_weights)
        low, high = (float(end[0]) for end in weighted.quantiles(0.05, 0.95))
        own, index = float(values[0]), int(indices[state])
        estimates[index] = Estimate(family.parameters[index].name, own, min(low, own), max(high, own))
    return estimates
