"""From a fitted parameter vector to the result that users read. Every ODE method ends here."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ctsid.expr.equations import Equation, Estimate
from ctsid.expr.expressions import ZERO, Variable, evaluate
from ctsid.expr.printing import to_text
from ctsid.forms.pricing import HELD_OUT_SHARE
from ctsid.inference.fitting import descended
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import NOISE_MODEL, PROCESS_NOISE, Family, Kind
from ctsid.numerics.colour import autoregression
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.population import Population
from ctsid.numerics.scores import fit_figures
from ctsid.results.document import document_of
from ctsid.results.ode import FreeRun, NoiseSummary, OdeResult
from ctsid.results.verdicts import FAILURES, Finding, accuracy, what_is_left
from ctsid.search.rivals import Rival
from ctsid.work import keyed_rng

_ROWS_PER_PARAMETER_TO_HOLD_OUT = 15
_NOISE_QUANTILES = 512


class Conclusion(NamedTuple):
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
    shorter: Fit | None = None
    """The fit without the held-out rows, if the method has it already."""


def described(conclusion: Conclusion, method: str, seed: int, **findings: Any) -> OdeResult:
    """`findings` are the result's other fields."""
    objective, fit, population, tests = conclusion[:4]
    family, spreads = objective.family, np.array(objective.family.spreads)
    errors, share = objective.errors_of(objective.free_run(fit)), None
    quantiles = _quantiles(objective, fit, errors)
    with np.errstate(over="ignore"):
        lost = conclusion.unstable or not np.all(np.nanmean(errors**2, axis=0) < spreads**2 / 2)
    # Where a disturbance does most of the moving, a right model's free run is poor too.
    if lost and objective.is_disturbed(fit) and (conclusion.unstable or not conclusion.approximate):
        errors = objective.errors_of(objective.predictions(fit))
        share = 1 - float(np.max(np.nanmean(errors**2, axis=0) / spreads**2))
        quantiles = _quantiles(objective, fit, errors) if conclusion.unstable else quantiles
    # The paper's methods have no optimiser to refit with, so they are scored on the rows that they saw.
    free_run = _free_run(objective, fit, method == "auto" and share is None, conclusion.shorter)
    summed_up = accuracy(free_run.fits, share)
    failed = method == "auto" and summed_up.code in FAILURES
    estimates = _estimates(family, fit, None if failed else conclusion.marginals or population)

    def of_kind(*kinds: Kind, bare: bool = True) -> tuple[Estimate, ...]:
        rows = (estimates[i] for i in np.flatnonzero(family.of_kind(*kinds)).tolist() if i in estimates)
        return tuple(structs.replace(r, name=r.name.partition("(")[2][:-1]) if bare else r for r in rows)

    equations = tuple(
        Equation(
            side.lhs,
            tuple(
                structs.replace(estimates[i], name=to_text(t, family.vocabulary))
                for i, t in side.terms
                if i in estimates
            ),
            None if side.known == ZERO else to_text(side.known, family.vocabulary),
        )
        for side in family.sides
    )
    centres = zip(family.vocabulary.inputs, family.input_centres, strict=True)
    noise, disturbances = (
        _noise(objective, fit, population, conclusion.shape),
        of_kind(*PROCESS_NOISE, bare=False),
    )
    coloured = any(each.autoregression for each in noise)
    verdict = (
        summed_up,
        what_is_left(
            tests, conclusion.approximate, coloured, bool(disturbances) or family.states_process_noise
        ),
    )
    rivals = tuple(
        (rival.probability, document_of(rival.objective.family, rival.fit, rival.draws, quantiles))
        for rival in conclusion.rivals
    )
    return OdeResult(
        method=method,
        document=structs.replace(
            document_of(family, fit, _draws(fit, population, seed), quantiles), rivals=rivals
        ),
        equations=equations,
        parameters=of_kind("named", bare=False),
        offsets=(*of_kind("offset"), *(Estimate(name, *[centre] * 3) for name, centre in centres if centre)),
        delays=of_kind("delay"),
        initial_states=of_kind("initial"),
        noise=noise,
        disturbances=disturbances,
        free_run=free_run,
        residual_tests=tests,
        verdict=" ".join(finding.text for finding in verdict),
        warnings=tuple(finding.text for finding in conclusion.warnings),
        codes=tuple(finding.code for finding in (*verdict, *conclusion.warnings)),
        **findings,
    )


def _draws(fit: Fit, population: Population | None, seed: int) -> np.ndarray:
    if population is None:
        return fit.theta[fit.free][None]
    return population.particles[
        population.resampled_indices(keyed_rng(seed, "draws"), len(population.particles))
    ]


def _quantiles(objective: Objective, fit: Fit, errors: np.ndarray) -> np.ndarray:
    if not np.all(np.abs(errors[objective.samples.observed]) < 1e100):
        return np.full((1, errors.shape[1]), np.nan)
    levels, rows = (np.arange(_NOISE_QUANTILES) + 0.5) / _NOISE_QUANTILES, objective.rows
    # Fitting leaves the residuals a little smaller than the noise.
    return np.nanquantile(errors, levels, axis=0) * np.sqrt(rows / max(rows - fit.free.sum(), 1))


def _noise(
    objective: Objective, fit: Fit, population: Population | None, shape: str
) -> tuple[NoiseSummary, ...]:
    """From the posterior's mean, since the mode understates the noise by what the other parameters absorb."""
    family, theta = objective.family, fit.theta.copy()
    theta[fit.free] = theta[fit.free] if population is None else population.mean
    sizes = theta[family.of_kind("noise")]
    if any(family.stated_noises):
        sizes = np.where(
            family.stated_noises, np.sqrt(np.nanmean(objective.innovations(fit)[0] ** 2, axis=0)), sizes
        )
    summaries = []
    for name, size, stated, lags in zip(
        family.vocabulary.outputs,
        sizes,
        family.stated_noises,
        theta[family.of_kind("colour")].reshape(len(sizes), -1),
        strict=True,
    ):
        coefficients = autoregression(lags)
        summaries.append(
            NoiseSummary(
                name, shape, float(size / np.sqrt(np.prod(1 - lags**2))), tuple(coefficients.tolist()), stated
            )
        )
    return tuple(summaries)


def _estimates(family: Family, fit: Fit, population: Population | None) -> dict[int, Estimate]:
    """By index, for each parameter that is part of the model."""
    stated = family.having("fixed") & ~family.absent(fit.free) & ~family.idle(fit.free)
    estimates = {
        i: Estimate(family.parameters[i].name, *[float(fit.theta[i])] * 3)
        for i in np.flatnonzero(stated).tolist()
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
    if family.orders or not stated:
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


def _free_run(objective: Objective, fit: Fit, may_refit: bool, ready: Fit | None) -> FreeRun:
    samples = objective.samples
    scored = samples.progress >= 1 - HELD_OUT_SHARE
    shorter = objective.hiding(scored)
    enough = _ROWS_PER_PARAMETER_TO_HOLD_OUT * fit.free.sum() / len(samples.counts)
    counts = shorter.samples.counts
    held_out = bool(ready or (may_refit and counts.min() >= enough and np.all(counts < samples.counts)))
    if held_out:
        fit = ready or descended(shorter, fit, fit.free & ~objective.family.of_kind(*NOISE_MODEL), 0.01)[0]
    rows = scored if held_out else slice(None)
    figures = fit_figures(
        [samples.measured[rows]], [objective.free_run(fit)[rows]], objective.family.vocabulary.outputs
    )
    # Against the whole record's variance, since the rows scored may be flat, as after a step.
    pairs = zip(figures, np.nanvar(samples.measured, axis=0).tolist(), strict=True)
    shares = (
        structs.replace(f, r2=None if f.rmse is None else 1 - f.rmse**2 / variance) for f, variance in pairs
    )
    return FreeRun(tuple(shares), held_out)
