"""The chosen differential equation's estimate and posterior, on all the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.errors import CtsidError
from ctsid.inference.fitting import optimised, refine_tolerance
from ctsid.inference.laplace import (
    DEAR_FOR_BLACK_BOXES,
    is_beyond_sampling,
    is_dear,
    laplace_holds,
    laplace_sample,
    rough_sample,
)
from ctsid.inference.noise_shapes import with_shape
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.posterior import Mode
from ctsid.inference.sampling import (
    Asked,
    allowed_simulations,
    along_a_bent_ridge,
    distinct_modes,
    sample_posterior,
)
from ctsid.model.family import Family
from ctsid.numerics.population import Population, Sample, log_sum_exp
from ctsid.numerics.tempering import Budget
from ctsid.proposers.annealing import with_matched_noise
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.gains import inflation_of, least_gain, least_gain_on_long_records
from ctsid.proposers.study import Study
from ctsid.selection.tuning import TUNING
from ctsid.work import Work


class Estimated(NamedTuple):
    objective: Objective
    """On the data without its spikes, which is what the checks see."""
    fit: Fit
    sample: Sample
    log_evidence: float
    """Of this one structure."""
    outliers: int
    """The screened samples, unless the model predicts them all."""
    marginals: Population
    """For the intervals. Only its columns mean anything."""


def completed(family: Family, fit: Fit) -> Fit:
    """A start from rest may have sharpened the choice of terms, but the estimates do not rely on it."""
    return Fit(fit.theta, (fit.free | family.having("free")) & ~family.idle(fit.free), fit.solver)


def estimate(study: Study, winner: OdeCandidate, starts: Sequence[Start], work: Work) -> Estimated:
    objective = study.objective(winner.objective.family, study.clean)
    modes = _modes(objective, winner, starts, study.is_long, work)
    outliers = study.spikes if modes and _spikes_stand_out(study, modes[0]) else 0
    if not (shaped := _shaped(study, modes, outliers, winner.form == "equation")):
        raise CtsidError("The best model that was found diverges on the whole record.")
    sample = _sample(study, winner, shaped, work)
    marginals = sample.population
    if winner.explains and winner.form != "equation":
        sample, marginals = along_a_bent_ridge(shaped[0], sample, (study.settings.seed, "ridge"))
    evidence = sample.log_evidence if shaped is modes else None
    if evidence is None:
        evidence = log_sum_exp(np.array([mode.log_evidence for mode in modes]))
    family = shaped[0].posterior.objective.family
    checked = Objective(family, objective.samples)
    return Estimated(checked, _point(shaped, sample), sample, evidence, outliers, marginals)


def _modes(
    objective: Objective, winner: OdeCandidate, starts: Sequence[Start], long: bool, work: Work
) -> list[Mode]:
    """The heaviest first. A model file's first guesses may have found others."""
    family, guess = objective.family, completed(objective.family, winner.fit)
    inflation = 1.0 if winner.explains else inflation_of(objective, guess)
    if winner.form == "equation":
        fit = refine_tolerance(objective, guess, TUNING.final_gain * inflation, inflation, TUNING.iterations)
    elif long:
        # It has been fitted to an excerpt and then to all rows, and would only creep along its ridges.
        gain = least_gain_on_long_records(objective, guess)
        fit = refine_tolerance(objective, guess, gain, gain, TUNING.passes)
    else:
        fit = refine_tolerance(objective, guess, least_gain(objective, guess), inflation, TUNING.iterations)
    guesses = []
    physical = family.of_kind("named", "table", "initial")
    for start in (each for each in starts if each.family.label == family.label and not family.orders):
        for first in start.fits:
            theta = fit.theta.copy()
            theta[physical] = first.theta[start.family.of_kind("named", "table", "initial")]
            guesses.append(structs.replace(fit, theta=np.where(fit.free, theta, fit.theta)))
    fits = [fit, *work.map(_optimised, objective, guesses)]
    # A global fit's estimate is the optimum that its starts were counted at.
    return distinct_modes(objective, fits, TUNING.decisive / 2, led=any(each.agreement for each in starts))


def _optimised(objective: Objective, guess: Fit) -> Fit:
    return optimised(
        objective, with_matched_noise(objective, guess), guess.free, TUNING.final_gain, TUNING.iterations
    )[0]


@np.errstate(all="ignore")
def _spikes_stand_out(study: Study, mode: Mode) -> bool:
    """The screen knows no model, so it may take a sharp corner of the response for a spike."""
    if not study.spikes:
        return False
    objective = mode.posterior.objective
    logged = study.objective(objective.family, study.data)
    errors = logged.errors_of(objective.predictions(mode.posterior.fit))
    if any(objective.family.varying_noises):
        errors *= np.sqrt(logged.innovations(mode.posterior.fit)[1])
    usual = np.nanstd(np.where(objective.samples.observed, errors, np.nan), axis=0)
    screened = logged.samples.observed & ~objective.samples.observed
    return not np.all((np.abs(errors) < TUNING.gross * usual)[screened])


def _shaped(study: Study, modes: list[Mode], outliers: int, with_spikes: bool) -> list[Mode]:
    """The modes under the noise's own shape and, if that can bear them, with the spikes."""
    shape = study.shape if (outliers and with_spikes) or study.settings.noise else "gaussian"
    if not modes or (shape == "gaussian" and not (study.spikes and with_spikes)):
        return modes
    objective = modes[0].posterior.objective
    # A spike would kick the filter's state, so there it stays out.
    if with_spikes and not objective.is_disturbed(modes[0].posterior.fit):
        objective = replace(objective, samples=study.objective(objective.family, study.data).samples)
    shaped = (Mode.at(*with_shape(objective, mode.posterior.fit, shape, TUNING.final_gain)) for mode in modes)
    return list(filter(None, shaped))


def _sample(study: Study, winner: OdeCandidate, modes: list[Mode], work: Work) -> Sample:
    settings, (mode, *others) = study.settings, modes
    asked, key = (
        Asked(settings.particles, settings.generations),
        (settings.seed, "posterior", winner.objective.family.label),
    )
    exact = winner.explains
    # An approximation's intervals come mostly from their widening, and few read a black box's.
    thorough = exact and winner.form == "equation" and settings.effort != "quick"
    budget = (
        Budget()
        if thorough
        else Budget(generations=TUNING.brief_generations, sweeps=TUNING.brief_generations)
    )
    if settings.effort != "thorough":
        budget = budget._replace(simulations=allowed_simulations(mode))
    if winner.form == "equation":
        black_box = winner.objective.family.selects_terms and not exact
        dear = is_dear(mode, DEAR_FOR_BLACK_BOXES) if black_box else is_dear(mode)
        by_laplace = not (others or any(asked)) and dear and (not exact or laplace_holds(mode, key))
        if not (by_laplace or any(asked)) and is_beyond_sampling(mode):
            return rough_sample(mode, budget.particles, key, "there are too many parameters to sample")
    else:
        by_laplace = (
            is_dear(mode, DEAR_FOR_BLACK_BOXES) or mode.posterior.fit.free.sum() > TUNING.most_sampled
        )
    limited = bool(winner.objective.family.orders and winner.objective.family.space.limits)
    if by_laplace:
        return laplace_sample(mode, asked.within(budget).particles, key)
    return sample_posterior(modes, budget, asked, thorough and not limited, key, work)


def _point(modes: list[Mode], sample: Sample) -> Fit:
    """The heaviest mode or, where the noise's shape makes that ill-defined, the posterior's mean."""
    objective, fit = modes[0].posterior.objective, modes[0].posterior.fit
    if objective.family.space.shape == "gaussian" or len(modes) > 1:
        return fit
    theta = fit.theta.copy()
    theta[fit.free] = sample.population.mean
    # On a curved ridge the mean lies off the ridge.
    at_mean, at_mode = objective.values(np.array([theta, fit.theta]), fit)
    return (
        structs.replace(fit, theta=theta)
        if math.isfinite(at_mean) and at_mean < at_mode + fit.free.sum()
        else fit
    )
