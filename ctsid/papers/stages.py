"""The paper's methods as the job's five stages."""

import math
from functools import partial

from msgspec import structs

from ctsid.data.survey import growing_excerpts
from ctsid.errors import CtsidError
from ctsid.papers.concluding import Finalist, conclude
from ctsid.papers.detection import VARIANCE_LIMIT, Pools, bic_search, pool
from ctsid.papers.estimation import Estimation, Estimator
from ctsid.papers.options import searches_freely
from ctsid.papers.posteriors import sampled
from ctsid.papers.priors import Candidates, estimate_priors
from ctsid.papers.searching import searched
from ctsid.proposers.study import Study
from ctsid.results.ode import OdeResult
from ctsid.work import Stages, Work


def run(stages: Stages, study: Study) -> OdeResult:
    """Terms and order are chosen on the start of long data; ABC then estimates the winner on all of it."""
    excerpt = growing_excerpts(study.data, study.time_scale)[0]
    orders = stages.run(
        "prior estimation",
        tuple[Candidates, ...],
        lambda work: tuple(
            estimate_priors(study, excerpt, form) for form in study.forms if form.holds == study.holds[0]
        ),
    )

    def estimators(work: Work) -> list[Estimator]:
        return [Estimator(study, candidates, excerpt, work) for candidates in orders]

    supersets = stages.run(
        "ABC-SMC on the superset",
        tuple[Estimation | None, ...],
        lambda work: tuple(map(_superset, estimators(work))),
    )
    pools = stages.run(
        "pooling", tuple[Pools, ...], lambda work: tuple(map(partial(_pools, study), orders, supersets))
    )
    paths = stages.run(
        "BIC search",
        tuple[tuple[Estimation, ...], ...],
        lambda work: tuple(map(_search, estimators(work), supersets, pools)),
    )
    finalists = list(map(Finalist, orders, supersets, pools, paths))
    if study.settings.method != "dctm" and not any(finalist.viable for finalist in finalists):
        raise CtsidError(
            "The simulations diverge nearly everywhere in the paper's priors. Narrow them with --bound, "
            "offer fewer candidates, or use the default method."
        )
    return stages.step("order selection", partial(conclude, study, excerpt, finalists))


def _superset(estimator: Estimator) -> Estimation | None:
    candidates = estimator.candidates
    if estimator.study.settings.method == "dctm" or not candidates.optional.any():
        return None
    decisive = not searches_freely(estimator.study.settings)
    return sampled(estimator, candidates.required | candidates.optional, "superset", decisive=decisive)


def _pools(study: Study, candidates: Candidates, superset: Estimation | None) -> Pools:
    settings = study.settings
    if settings.method == "dctm":
        return Pools(candidates.regressed)
    if superset is None or superset.sample is None or superset.prior is None or superset.bic == math.inf:
        return Pools(candidates.required)
    limit = math.inf if settings.method == "one-stage" else settings.variance_limit or VARIANCE_LIMIT
    return pool(candidates, superset.prior, superset.sample.population, limit, settings.seed)


def _search(estimator: Estimator, superset: Estimation | None, pools: Pools) -> tuple[Estimation, ...]:
    settings = estimator.study.settings
    if settings.method == "dctm":
        return (estimator.by_regression(pools.kept),)
    if superset and superset.bic == math.inf:
        return ()
    if superset is None or not searches_freely(settings):
        first = sampled(estimator, pools.kept, "model-0", superset)
        return bic_search(first, pools.queue, estimator.by_abc)
    *steps, last = estimator.work.checkpoint(
        f"{estimator.candidates.label}-path",
        tuple[Estimation, ...],
        partial(searched, estimator, superset, pools),
    )
    final = sampled(estimator, last.free, "chosen", last)
    return (*steps, structs.replace(final, simulations=final.simulations + last.simulations))
