"""The last stage: each order's posterior and evidence."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.errors import CtsidError
from ctsid.inference.fitting import confirmed, descended
from ctsid.inference.laplace import is_dear, laplace_holds, laplace_sample
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.posterior import Mode, with_shape
from ctsid.inference.sampling import Asked, distinct_modes, sample_posterior
from ctsid.model.family import STRUCTURE, order_label
from ctsid.numerics.population import Sample, log_sum_exp
from ctsid.numerics.tempering import Budget
from ctsid.search.alternatives import Alternatives
from ctsid.search.annealing import with_matched_noise
from ctsid.search.beam import Ranking
from ctsid.search.criteria import Criterion, Evidence, FreeRun, family_cost
from ctsid.search.selection import Selected
from ctsid.search.starts import Start
from ctsid.search.study import Study
from ctsid.search.tuning import TUNING
from ctsid.work import Work

_APPROXIMATE_BUDGET = Budget(generations=5, sweeps=4)
"""An approximation's intervals come mostly from their widening, so its posterior merits less work."""
_FINAL_GAIN = 1e-3


class Contender:
    """One family's best structure, fitted closely to the whole data."""

    def __init__(
        self, study: Study, criterion: Criterion, ranking: Ranking, starts: Sequence[Start], work: Work
    ) -> None:
        self.study, self.criterion, self.ranking = study, criterion, ranking
        self.objective = objective = study.objective(ranking.family, study.clean)
        fit, inflation = self.completed(ranking.best.fit), criterion.inflation(objective)
        fits = [confirmed(objective, fit, _FINAL_GAIN * inflation, inflation)]
        # A model file's first guesses may have found other modes.
        firsts = (s.fits for s in starts if s.family.label == ranking.family.label and not s.family.orders)
        physical = fit.free & ranking.family.of_kind("named", "initial")
        thetas = [np.where(physical, first.theta, fits[0].theta) for first in next(firsts, ())]
        fits += work.map(_descended, objective, [structs.replace(fits[0], theta=theta) for theta in thetas])
        self.modes = distinct_modes(objective, fits, TUNING.hopeless)
        """On the data without spikes, which all contenders can be compared on. The heaviest comes first."""
        self.fit = self.modes[0].posterior.fit if self.modes else fits[0]
        self.sample: Sample | None = None

    def completed(self, fit: Fit) -> Fit:
        """A start from rest may have sharpened the choice of terms, but the estimates do not rely on it."""
        family = self.ranking.family
        return Fit(fit.theta, (fit.free | family.having("free")) & ~family.idle(fit.free), fit.solver)

    @cached_property
    def shaped(self) -> list[Mode]:
        """The modes under the noise's own shape, and with the spikes."""
        study, objective = self.study, self.objective
        if study.shape == "gaussian" and not study.spikes:
            return self.modes
        # A spike would kick the filter's state, so there it stays out.
        if not objective.is_disturbed(self.fit):
            objective = replace(objective, samples=study.objective(objective.family, study.data).samples)
        modes = (
            Mode.at(*with_shape(objective, mode.posterior.fit, study.shape, _FINAL_GAIN))
            for mode in self.modes
        )
        return list(filter(None, modes))

    @cached_property
    def alternatives(self) -> Alternatives:
        return Alternatives.around(
            self.study.objective(self.ranking.family, self.study.excerpts[-1]), self.criterion, self.ranking
        )

    @property
    def log_weight(self) -> float:
        """The whole family's log evidence: the best structure's, times its prior, over its share."""
        family = self.ranking.family
        evidence = self.sample.log_evidence if self.sample and self.shaped is self.modes else None
        if evidence is None:
            evidence = log_sum_exp(np.array([-math.inf, *(mode.log_evidence for mode in self.modes)]))
        log_prior = -(family.costs()[self.fit.free].sum() + family_cost(family)) / 2
        share = max(self.alternatives.probabilities[0], 1e-3) if family.selects_terms else 1.0
        return float(evidence + log_prior - math.log(share))

    def draw(self, work: Work) -> None:
        if not self.shaped:
            raise CtsidError("The best model that was found diverges on the whole record.")
        settings, exact = self.study.settings, isinstance(self.criterion, Evidence)
        budget = Budget() if exact else _APPROXIMATE_BUDGET
        asked = Asked(settings.particles, settings.generations)
        key = (settings.seed, "posterior", self.ranking.family.label)
        mode, *others = self.shaped
        if not (others or any(asked)) and is_dear(mode) and (not exact or laplace_holds(mode, key)):
            self.sample = laplace_sample(mode, budget.particles, key)
        else:
            self.sample = sample_posterior(self.shaped, budget, asked, exact, key, work)

    @property
    def estimate(self) -> Fit:
        """The heaviest mode or, where the noise's shape makes that ill-defined, the posterior's mean."""
        fit = self.shaped[0].posterior.fit
        if self.study.shape == "gaussian" or self.sample is None or len(self.shaped) > 1:
            return fit
        theta = fit.theta.copy()
        theta[fit.free] = self.sample.population.mean
        # On a curved ridge the mean lies off the ridge.
        values = self.shaped[0].posterior.objective.values(np.array([theta, fit.theta]), fit)
        return structs.replace(fit, theta=theta) if values[0] < values[1] + fit.free.sum() else fit

    def names(self, mask: np.ndarray) -> tuple[str, ...]:
        family = self.ranking.family
        return family.names(
            mask & (family.of_kind("term") | family.having("optional") & family.of_kind(*STRUCTURE))
        )


class Decision(NamedTuple):
    contenders: list[Contender]
    """The best of each order, the winner first."""
    log_evidence: dict[str, float]
    """By order. Empty for an approximation."""
    probabilities: dict[str, float]


def select_order(study: Study, selected: Selected, starts: Sequence[Start], work: Work) -> Decision:
    rankings = selected.rankings
    if selected.independent_rows:
        contenders, evidence = (
            [Contender(study, FreeRun(selected.independent_rows), rankings[0], starts, work)],
            {},
        )
        contenders[0].draw(work)
        weights = {order_label(each.family.orders): -each.best.score / 2 for each in reversed(rankings)}
    else:
        least = rankings[0].best.score
        near = [each for each in rankings if each.best.score < least + 2 * TUNING.hopeless]
        calm = _without_disturbance(study, rankings[0])
        near += [each for each in calm if each.best.score < least + 4 * TUNING.hopeless]
        contenders = _by_order([Contender(study, Evidence(), ranking, starts, work) for ranking in near])
        bar = contenders[0].log_weight - TUNING.hopeless
        for contender in contenders:
            if contender is contenders[0] or (contender.log_weight > bar and contender.shaped):
                contender.draw(work)
        contenders = sorted(_by_order(contenders), key=lambda contender: contender.sample is None)
        weights = evidence = {order_label(each.ranking.family.orders): each.log_weight for each in contenders}
    total = log_sum_exp(np.array(list(weights.values())))
    return Decision(
        contenders, evidence, {order: math.exp(weight - total) for order, weight in weights.items()}
    )


def _without_disturbance(study: Study, ranking: Ranking) -> list[Ranking]:
    """The rival that has no process noise. On few rows, Schwarz's rule is too rough to rule it out."""
    objective = study.objective(ranking.family, study.excerpts[-1])
    calm = tuple(each for each in ranking.structures if not objective.is_disturbed(each.fit))
    return [structs.replace(ranking, structures=calm)] if calm and calm[0] is not ranking.best else []


def _descended(objective: Objective, guess: Fit) -> Fit:
    return descended(objective, with_matched_noise(objective, guess), guess.free, _FINAL_GAIN, 40)[0]


def _by_order(contenders: list[Contender]) -> list[Contender]:
    ranked = sorted(contenders, key=lambda each: each.log_weight) if len(contenders) > 1 else contenders
    best = {order_label(each.ranking.family.orders): each for each in ranked}
    return [each for each in reversed(ranked) if each in best.values()]
