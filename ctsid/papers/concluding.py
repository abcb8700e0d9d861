"""The paper's last stage: the Bayes factors between the orders, and the winner's result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.data.records import Dataset
from ctsid.errors import CtsidError
from ctsid.estimation.conclusion import Selected
from ctsid.estimation.describing import Fitted, described
from ctsid.inference.objective import Fit
from ctsid.inference.residuals import residual_tests
from ctsid.model.family import Family, order_label
from ctsid.numerics.population import log_sum_exp
from ctsid.numerics.priors import Prior
from ctsid.papers.abc.rejection import Round
from ctsid.papers.abc.sampler import compare_models
from ctsid.papers.detection import Pools, last_passed
from ctsid.papers.estimation import Estimation, Estimator, plan_of
from ctsid.papers.options import searches_freely
from ctsid.papers.posteriors import sampled
from ctsid.papers.priors import Candidates, piled_at_bounds
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.study import Study
from ctsid.results.ode import OdeResult
from ctsid.results.terms import Selection, Structure
from ctsid.results.verdicts import Finding
from ctsid.selection.choice import select
from ctsid.work import Work


class Finalist(NamedTuple):
    """All that the earlier stages found for one order."""

    candidates: Candidates
    superset: Estimation | None
    pools: Pools
    path: tuple[Estimation, ...]

    @property
    def viable(self) -> bool:
        return bool(self.path) and self.chosen.bic < math.inf

    @property
    def chosen(self) -> Estimation:
        return last_passed([each for each in self.path if each.sample] or self.path)


def conclude(study: Study, excerpt: Dataset, finalists: Sequence[Finalist], work: Work) -> OdeResult:
    # dCTM reports its equation even if that diverges.
    rivals = [finalist for finalist in finalists if finalist.viable] or [finalists[0]]
    rounds = _last_rounds(study, excerpt, rivals, work)
    chances = _chances(rivals, rounds)
    winner = rivals[int(np.argmax(chances))]
    spent: list[Estimation | Round] = [*rounds]
    spent += [each for finalist in finalists for each in (finalist.superset, *finalist.path) if each]
    estimator, final = Estimator(study, winner.candidates, study.data, work), winner.chosen
    if final.sample and excerpt is not study.data:
        spent.append(final := sampled(estimator, final.free, "all-rows", final))
        if final.bic == math.inf:
            raise CtsidError(
                f"The model chosen on the first {excerpt.rows:,} rows diverges on the whole data. "
                "Name its terms with --terms, or use the default method."
            )

    objective = replace(estimator.objective, family=_with_priors(winner.candidates, final))
    fit = estimator.with_noise(Fit(final.theta, final.free, final.solver))
    names = [order_label(rival.candidates.family.orders) for rival in rivals]
    population = final.sample.population if final.sample else None
    superset = None if searches_freely(study.settings) else winner.superset
    warnings = [*_warnings(winner.candidates, superset, final), *_order_warnings(finalists, rivals, rounds)]
    return described(
        Fitted(objective, fit, population, residual_tests(objective, fit), estimator.shape, warnings),
        study,
        Selected(select([OdeCandidate("equation", objective, fit, 1, 0.0, True)]), (), False),
        posterior=final.sample,
        order_probabilities={order_label(each.candidates.family.orders): 0.0 for each in finalists}
        | dict(zip(names, chances, strict=True)),
        log_evidence={
            name: each.log_evidence if len(each) else None for name, each in zip(names, rounds, strict=False)
        },
        selection=_selection(winner),
        simulations=sum(each.simulations for each in spent),
        diverged=sum(each.diverged for each in spent),
    )


def _last_rounds(study: Study, excerpt: Dataset, rivals: Sequence[Finalist], work: Work) -> list[Round]:
    """Empty where there is only one order, or no sample."""
    models = [
        (
            Estimator(study, rival.candidates, excerpt, work).distance(chosen.free, chosen.solver),
            chosen.prior,
            chosen.sample,
        )
        for rival in rivals
        if (chosen := rival.chosen).sample and chosen.prior
    ]
    key = (study.settings.seed, "bayes-factor")
    return compare_models(models, plan_of(study.settings), key, work) if len(models) > 1 else []


def _chances(rivals: Sequence[Finalist], rounds: Sequence[Round]) -> list[float]:
    """The orders' probabilities: by Bayes factor, or by BIC where no draw was accepted."""
    if len(rivals) == 1:
        return [1.0]
    if any(map(len, rounds)):
        weights = np.array([each.log_evidence for each in rounds])
    else:
        weights = np.array([-rival.chosen.bic / 2 for rival in rivals])
    return list(map(float, np.exp(weights - log_sum_exp(weights))))


def _with_priors(candidates: Candidates, final: Estimation) -> Family:
    """The family with the priors that the coefficients really had."""
    family, box = candidates.family, final.prior
    if box is None:
        return family
    ranges = zip(np.flatnonzero(final.free).tolist(), box.low.tolist(), box.high.tolist(), strict=True)
    return family.changed(
        {
            index: structs.replace(family.parameters[index], prior=Prior.uniform(low, high))
            for index, low, high in ranges
            if family.parameters[index].kind == "term"
        }
    )


def _selection(winner: Finalist) -> Selection:
    family = winner.candidates.family
    terms = family.of_kind("term")
    return Selection(
        superset=winner.pools.tests,
        superset_draws=winner.pools.draws,
        path=tuple(
            Structure(family.names(each.free & terms), each.bic)
            for each in winner.path
            if each.bic < math.inf
        ),
    )


def _warnings(candidates: Candidates, superset: Estimation | None, final: Estimation) -> Iterator[Finding]:
    for where, estimation in (("the superset", superset), ("the final model", final)):
        if estimation is None or (sample := estimation.sample) is None or estimation.prior is None:
            continue
        if estimation.pilot_share < 1:
            yield Finding(
                "narrowed_pilot",
                f"On {where}, nearly every draw from the prior diverged, so the sampler started from the "
                f"middle {estimation.pilot_share:.2g} of each range. Its intervals may be too narrow.",
            )
        if not sample.converged:
            yield Finding(
                "unconverged",
                f"On {where}, the sampler {sample.stop_reason}, so its population may misstate the "
                "posterior. Fewer candidates or narrower bounds help.",
            )
        pressed = piled_at_bounds(candidates, estimation.free, estimation.prior, sample.population)
        if piled := candidates.family.names(pressed):
            yield Finding(
                "at_bound",
                f"On {where}, the posterior piles up at the prior's bound for {', '.join(piled)}, so the "
                "truth may lie beyond it. Give a wider range with --bound NAME=LOW:HIGH, or use the default "
                "method.",
            )


def _order_warnings(
    finalists: Sequence[Finalist], rivals: Sequence[Finalist], rounds: Sequence[Round]
) -> Iterator[Finding]:
    for finalist in finalists:
        if not any(finalist is rival for rival in rivals):
            order = order_label(finalist.candidates.family.orders)
            yield Finding(
                "order_diverged", f"Order {order} was not compared, because its simulations diverge."
            )
    if rounds and not any(map(len, rounds)):
        yield Finding(
            "order_by_bic", "The last round accepted no draw of any order, so BIC chose the order instead."
        )
