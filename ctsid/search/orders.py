"""The last stage: each order's posterior and evidence."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.inference.fitting import confirmed
from ctsid.inference.objective import Fit
from ctsid.inference.posterior import Posterior, sample_posterior, with_shape
from ctsid.model.family import STRUCTURE, order_label
from ctsid.numerics.population import Sample, log_sum_exp
from ctsid.numerics.tempering import Budget
from ctsid.search.alternatives import Alternatives
from ctsid.search.beam import Ranking
from ctsid.search.criteria import Criterion, Evidence, FreeRun, family_cost
from ctsid.search.selection import Selected
from ctsid.search.study import Study
from ctsid.search.tuning import TUNING
from ctsid.work import Work

_APPROXIMATE_BUDGET = Budget(generations=12, sweeps=8)
"""An approximation's intervals come mostly from their widening, so its posterior merits less work."""
_FINAL_GAIN = 1e-3


class Contender:
    """One family's best structure, fitted closely to the whole data."""

    def __init__(self, study: Study, criterion: Criterion, ranking: Ranking) -> None:
        self.study, self.criterion, self.ranking = study, criterion, ranking
        family, best = ranking.family, ranking.best.fit
        self.objective = objective = study.objective(family, study.clean)
        # A start from rest may have sharpened the choice of terms, but the estimates do not rely on it.
        free = (best.free | family.having("free")) & ~family.idle(best.free)
        inflation = criterion.inflation(objective)
        self.fit = confirmed(
            objective, Fit(best.theta, free, best.solver), _FINAL_GAIN * inflation, inflation
        )
        self.sample: Sample | None = None

    @cached_property
    def posterior(self) -> Posterior:
        study, objective = self.study, self.objective
        # A spike would kick the filter's state, so there it stays out.
        if study.spikes and not objective.simulator(self.fit.free, self.fit.solver).space.disturbed:
            objective = replace(objective, samples=study.objective(objective.family, study.data).samples)
        return Posterior(*with_shape(objective, self.fit, study.shape, _FINAL_GAIN))

    @cached_property
    def alternatives(self) -> Alternatives:
        return Alternatives.around(self.objective, self.criterion, self.ranking)

    @cached_property
    def laplace_evidence(self) -> float:
        """On the data without spikes, which all contenders can be compared on."""
        return (
            Posterior(self.objective, self.fit).laplace()[1]
            if math.isfinite(self.fit.deviance)
            else -math.inf
        )

    @property
    def log_weight(self) -> float:
        """The whole family's log evidence: the best structure's, times its prior, over its share."""
        family, sampled = self.ranking.family, self.sample and self.study.shape == "gaussian"
        evidence = self.sample.log_evidence if sampled and self.sample else None
        log_prior = -(family.costs()[self.fit.free].sum() + family_cost(family)) / 2
        share = max(self.alternatives.probabilities[0], 1e-3) if family.selects_terms else 1.0
        return float((self.laplace_evidence if evidence is None else evidence) + log_prior - math.log(share))

    def draw(self, work: Work) -> None:
        settings = self.study.settings
        usual = Budget() if isinstance(self.criterion, Evidence) else _APPROXIMATE_BUDGET
        budget = Budget(
            settings.particles or usual.particles, settings.generations or usual.generations, usual.sweeps
        )
        key = (settings.seed, "posterior", self.ranking.family.label)
        self.sample = sample_posterior(self.posterior, self.posterior.laplace()[0], budget, key, work)

    @property
    def estimate(self) -> Fit:
        """The posterior's mode or, where the noise's shape makes that ill-defined, its mean."""
        fit = self.posterior.fit
        if self.study.shape == "gaussian" or self.sample is None:
            return fit
        return structs.replace(fit, theta=self.posterior.thetas(self.sample.population.mean[None])[0])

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


def select_order(study: Study, selected: Selected, work: Work) -> Decision:
    rankings = selected.rankings
    if selected.approximate:
        contenders, evidence = [Contender(study, FreeRun(), rankings[0])], {}
        contenders[0].draw(work)
        weights = {order_label(each.family.orders): -each.best.score / 2 for each in reversed(rankings)}
    else:
        near = [each for each in rankings if each.best.score < rankings[0].best.score + 2 * TUNING.hopeless]
        contenders = _by_order([Contender(study, Evidence(), ranking) for ranking in near])
        bar = contenders[0].log_weight - TUNING.hopeless
        for contender in contenders:
            if contender is contenders[0] or contender.log_weight > bar:
                contender.draw(work)
        contenders = sorted(_by_order(contenders), key=lambda contender: contender.sample is None)
        weights = evidence = {order_label(each.ranking.family.orders): each.log_weight for each in contenders}
    total = log_sum_exp(np.array(list(weights.values())))
    return Decision(
        contenders, evidence, {order: math.exp(weight - total) for order, weight in weights.items()}
    )


def _by_order(contenders: list[Contender]) -> list[Contender]:
    ranked = sorted(contenders, key=lambda each: each.log_weight) if len(contenders) > 1 else contenders
    best = {order_label(each.ranking.family.orders): each for each in ranked}
    return [each for each in reversed(ranked) if each in best.values()]
