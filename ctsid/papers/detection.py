"""Structure detection: the quantile test of Algorithm 2, and the pools and BIC search of Algorithm 3."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from ctsid.engine.simulator import Solver
from ctsid.numerics.pools import cha_srihari, excludes_zero
from ctsid.numerics.population import Population
from ctsid.papers.abc.proposals import Box
from ctsid.papers.estimation import Estimation
from ctsid.papers.priors import Candidates
from ctsid.results.terms import TermTest
from ctsid.work import keyed_rng

VARIANCE_LIMIT = 1.0
"""The paper's β."""


class Pools(Struct, frozen=True, eq=False):
    kept: np.ndarray
    """The paper's M₁, as a mask over the family's parameters."""
    queue: tuple[int, ...] = ()
    """Pool 2, in the order in which to try it."""
    tests: tuple[TermTest, ...] = ()
    draws: np.ndarray | None = None


def pool(
    candidates: Candidates, prior: Box, population: Population, variance_limit: float, seed: int
) -> Pools:
    """Judge the optional terms by the superset's population. With no limit, all stand in pool 1."""
    free = candidates.required | candidates.optional
    indices, columns = np.flatnonzero(candidates.optional), candidates.optional[free]
    terms = Population(population.particles[:, columns], population.log_weights)
    half_widths = (prior.high - prior.low)[columns] / 2
    # A bound of the user's can take a prior off centre.
    centred = Population(terms.particles - (prior.high + prior.low)[columns] / 2, terms.log_weights)
    moved = cha_srihari(centred, half_widths)
    sensitive, significant = np.diag(terms.covariance) <= variance_limit, excludes_zero(terms)
    kept = candidates.required.copy()
    kept[indices[sensitive & significant]] = True
    queue = indices[~sensitive][np.argsort(-moved[~sensitive], kind="stable")]
    figures = (*terms.quantiles(0.05, 0.95), half_widths, 2 - sensitive, significant, moved)
    rows = zip(
        candidates.family.names(candidates.optional), *(each.tolist() for each in figures), strict=True
    )
    draws = terms.particles[terms.resampled_indices(keyed_rng(seed, "superset draws"), len(terms.particles))]
    return Pools(kept, tuple(queue.tolist()), tuple(TermTest(*row) for row in rows), draws)


def bic_search(
    first: Estimation, queue: Sequence[int], estimate: Callable[[np.ndarray, str, Solver], Estimation]
) -> tuple[Estimation, ...]:
    """As printed: `first`, then one more term each time, up to the first that does not lower BIC."""
    tried = [first]
    for index in queue:
        last = tried[-1]
        free = last.free.copy()
        free[index] = True
        tried.append(estimate(free, f"model-{len(tried)}", last.solver))
        if not tried[-1].bic < last.bic:
            break
    return tuple(tried)


def last_passed(tried: Sequence[Estimation]) -> Estimation:
    """Algorithm 3 as printed would return the model that failed the test."""
    return min(tried, key=lambda estimation: estimation.bic)
