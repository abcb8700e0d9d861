"""The first stage: a family for each order and form, with its priors and a fitted first guess."""

import math
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from ctsid.data.holds import Hold
from ctsid.engine.simulator import Solver
from ctsid.errors import CtsidError
from ctsid.expr.expressions import ONE, Role, Variable
from ctsid.inference.fitting import fitted
from ctsid.inference.objective import Fit, Objective
from ctsid.model.equations import Form, operating_point
from ctsid.model.family import Family
from ctsid.numerics.priors import Prior
from ctsid.search.annealing import annealed, observed, with_matched_noise
from ctsid.search.dead_times import likely_delays
from ctsid.search.study import Study
from ctsid.search.tuning import TUNING
from ctsid.work import Work, keyed_rng


class Start(Struct, frozen=True, eq=False):
    """Fits belong to the study's first excerpt, and the best comes first."""

    family: Family
    fits: tuple[Fit, ...]


def estimate_priors(study: Study, work: Work) -> tuple[Start, ...]:
    if study.settings.model:
        starts = [_from_model_file(study, holds, work) for holds in study.holds]
    else:
        starts = [start for form in study.forms for start in from_equations(study, form, work)]
    viable = tuple(start for start in starts if start.fits)
    if not viable:
        raise CtsidError(
            "Every first guess diverges on this data. For a model file, check the equations' signs and give "
            "guesses nearer the truth."
        )
    return viable


def from_equations(study: Study, form: Form, work: Work) -> list[Start]:
    """In raw variables and, far from zero, in deviations too."""
    work.progress(order=max(form.orders))
    raw, starts = study.signals(form, study.excerpts[0], 1 / study.time_scale), []
    point = {} if study.known.speaks_of_raw_variables else operating_point(study.clean)
    for signals in [raw, replace(raw, centres=point)] if point else [raw]:
        family = study.equations(signals, study.excerpts[0])
        guesses, delays = [_stable_guess(family)], family.of_kind("delay")
        theta = guesses[0].theta.copy()
        theta[delays] = likely_delays(family, signals)
        if (shifted := theta != guesses[0].theta).any():
            guesses.append(structs.replace(guesses[0], theta=theta, free=guesses[0].free | shifted))
        starts.append(_started(study.objective(family, study.excerpts[0]), guesses, work))
    return starts


def _stable_guess(family: Family) -> Fit:
    """Linear, with all poles at the data's own rate: wrong, but it cannot diverge."""
    theta, free = family.values(), family.having("free")
    for output, (side, order) in enumerate(zip(family.sides, family.orders, strict=True)):
        for index, term in side.terms:
            signal = isinstance(term, Variable) and not (term.role is Role.INPUT and term.shift)
            if (signal or term == ONE) and family.parameters[index].status != "fixed":
                free[index] = True
                if isinstance(term, Variable) and (term.role, term.index) == (Role.OUTPUT, output):
                    theta[index] = -math.comb(order, term.shift) * family.time_scale ** (term.shift - order)
    # An order that is too high sends its spare pole towards infinity, and the stiff solver would follow it.
    return Fit(theta, free, Solver(methods=("explicit",)))


def _started(objective: Objective, guesses: list[Fit], work: Work) -> Start:
    fits = (fit for fit in work.map(_first_fit, objective, guesses) if math.isfinite(fit.deviance))
    return Start(objective.family, tuple(sorted(fits, key=lambda fit: fit.deviance)))


def _first_fit(objective: Objective, guess: Fit) -> Fit:
    near = annealed(objective, guess, [TUNING.first_bandwidth])
    return fitted(objective, with_matched_noise(objective, near), 1e-3 * objective.rows)


def _from_model_file(study: Study, holds: tuple[Hold, ...], work: Work) -> Start:
    """No regression can help where states are hidden, so the starts are the best of many draws."""

    def sized_at(theta: np.ndarray) -> Objective:
        family = study.physics(holds, _state_sizes(unsized, theta))
        return study.objective(family, study.excerpts[0])

    unsized = study.objective(study.physics(holds), study.excerpts[0])
    objective = sized_at(unsized.family.values())
    start = _started(objective, _scattered(objective, keyed_rng(study.settings.seed, "guesses")), work)
    if not start.fits:
        return start
    return Start(_with_scaled_candidates(sized_at(start.fits[0].theta), start.fits[0]), start.fits)


def _state_sizes(objective: Objective, theta: np.ndarray) -> list[float]:
    """The change of each state that moves some output by its own spread within a few time scales."""
    family, samples = objective.family, objective.samples
    own = np.flatnonzero(family.of_kind("initial"))[: len(family.state_names)]
    steps, thetas = 1e-6 * family.priors.unit[own], np.tile(theta, (1 + len(own), 1))
    thetas[1 + np.arange(len(own)), own] += steps
    rows = min(max(np.sum(samples.time[: samples.edges[1]] < 3 * family.time_scale), 4), samples.edges[1])
    runs = objective.free_runs(thetas, Fit(theta, family.having("free"), Solver(1e-6)))
    outputs = np.concatenate([kept for span, kept in runs if span.start < rows])[:rows]
    with np.errstate(all="ignore"):
        effects = np.abs(outputs[:, :, 1:] - outputs[:, :, :1]) / np.nanstd(samples.measured, axis=0)[:, None]
        sizes = steps / np.nan_to_num(effects).max(axis=(0, 1))
    return np.where(np.isfinite(sizes) & (sizes > 0), sizes, family.priors.unit[own]).tolist()


def _scattered(objective: Objective, rng: np.random.Generator) -> list[Fit]:
    """The user's guess, and the best of many draws around it, some near and some orders of magnitude off."""
    family, priors = objective.family, objective.family.priors
    guess = observed(objective, Fit(family.values(), family.having("free"), Solver()), TUNING.annealing[0])
    normals = rng.standard_normal((TUNING.guesses, len(guess.theta)))
    reach = np.geomspace(0.3, 4, TUNING.guesses)[:, None]
    named = family.of_kind("named") & (guess.theta != 0)
    draws = np.where(named, guess.theta * np.exp(reach * normals), guess.theta + 0.1 * priors.unit * normals)
    drawn = guess.free & family.of_kind("named", "initial")
    draws = np.where(drawn, np.clip(draws, priors.low, priors.high), guess.theta)
    best = np.argsort(objective.values(draws, guess))[: TUNING.guesses_fitted - 1]
    return [guess, *(structs.replace(guess, theta=draws[index]) for index in best)]


def _with_scaled_candidates(objective: Objective, fit: Fit) -> Family:
    """Each candidate's prior scale becomes the coefficient that would move the output by its own size."""
    family = objective.family
    candidates, held = (
        family.of_kind("term") & family.priors.broad,
        observed(objective, fit, TUNING.annealing[0]),
    )
    quadratic = objective.quadratic(held, candidates) if candidates.any() else None
    if quadratic is None:
        return family
    energies = np.zeros(len(candidates))
    energies[candidates] = quadratic.parts[0].diagonal()[1:]
    energies *= np.mean(held.theta[family.of_kind("noise")] / family.spreads) ** 2 / objective.rows

    def rescaled(index: int) -> dict[str, Prior]:
        prior = family.parameters[index].prior
        return {"prior": structs.replace(prior, scale=2 * prior.scale / math.sqrt(energies[index]))}

    return family.where(energies > 0, rescaled)
