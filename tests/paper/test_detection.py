"""Algorithms 2 and 3 on made-up populations, and the priors that they start from."""

import math

import numpy as np
import pytest

from ctsid.engine.simulator import Solver
from ctsid.numerics.population import Population
from ctsid.papers.detection import bic_search, last_passed, pool
from ctsid.papers.estimation import Estimation, Estimator
from ctsid.papers.priors import estimate_priors
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.proposers.settings import Settings
from ctsid.proposers.study import Study
from ctsid.work import Work

DATA = paper_record(0, 20)
TRUE_TERMS = (", ".join(PAPER_TERMS),)


def prepared(data=DATA, **settings):
    study = Study(data, Settings(method="two-stage", order=(2,), **settings))
    return study, estimate_priors(study, data, study.forms[0])


def test_the_prior_spans_twice_the_regressions_estimate_and_holds_the_truth():
    _, candidates = prepared(terms=TRUE_TERMS)
    free = candidates.required
    names, prior = candidates.family.names(free), candidates.prior(free)
    assert names[6:] == ("initial(y)", "initial(y')")
    gamma = candidates.gamma(free)[free][:6]
    assert gamma == pytest.approx([PAPER_TERMS[name] for name in names[:6]], rel=0.35)
    assert prior.high[:6] == pytest.approx(2 * np.abs(gamma)) and prior.low[:6] == pytest.approx(
        -prior.high[:6]
    )


def test_the_users_ranges_prevail():
    _, candidates = prepared(
        terms=TRUE_TERMS,
        bound={"y": (-50.0, 40.0), "y'": (None, 0.0), "u": (30.0, None), "delay(u)": (0.0, 3.0)},
        prior={"u^3": "uniform(1, 9)"},
    )
    prior = candidates.prior(candidates.required)
    ranges = dict(
        zip(
            candidates.family.names(candidates.required),
            zip(prior.low, prior.high, strict=True),
            strict=True,
        )
    )
    assert [ranges[name] for name in ("y", "u", "u^3", "delay(u)")] == [(-50, 40), (30, 60), (1, 9), (0, 3)]
    assert -8 < ranges["y'"][0] < -4 and ranges["y'"][1] == 0
    assert "offset(y)" not in ranges


def test_pools_go_by_variance_then_by_quantiles_or_by_distance_from_the_prior():
    _, candidates = prepared(degree=1, bound=dict.fromkeys(["1", "y", "y'", "u", "u'"], (-10.0, 10.0)))
    family, rng = candidates.family, np.random.default_rng(0)
    laws = {"1": (-0.5, 0.5), "y": (1, 2), "y'": (-10, 10), "u": (5, 10), "u'": (-1, 9)}
    names = family.names(free := candidates.required | candidates.optional)
    population = Population.equal(np.column_stack([rng.uniform(*laws.get(n, (0, 1)), 2000) for n in names]))

    def outcome(population, limit):
        pools = pool(candidates, candidates.prior(free), population, limit, seed=0)
        kept = set(family.names(pools.kept & candidates.optional))
        return kept, [family.parameters[index].name for index in pools.queue]

    assert outcome(population, 1.0) == ({"y"}, ["u", "u'", "y'"])
    assert outcome(population, 5.0) == ({"y", "u"}, ["u'", "y'"])
    assert outcome(population, math.inf) == ({"y", "u"}, [])
    tilted = Population(population.particles, population.particles[:, names.index("u'")] / 2)
    assert outcome(tilted, math.inf) == ({"y", "u", "u'"}, [])


def test_the_search_stops_at_the_first_failure_and_leaves_that_term_out():
    gains = np.array([-50.0, 3.0, -9.0, -80.0])

    def estimate(free, name, solver):
        return Estimation(free, free * 1.0, gains @ free, solver)

    tried = bic_search(estimate(np.zeros(4, dtype=bool), "", Solver()), [2, 0, 1, 3], estimate)
    assert [each.bic for each in tried] == [0, -9, -59, -56]
    assert last_passed(tried).free.tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("name", "norm"),
    [
        ("l2", lambda e: np.sum(e**2)),
        ("l1", lambda e: np.sum(np.abs(e))),
        ("linf", lambda e: np.max(np.abs(e))),
    ],
)
def test_distances_are_the_papers_norms_of_the_simulation_error(name, norm):
    study, candidates = prepared(terms=TRUE_TERMS, distance=name)
    truth = [PAPER_TERMS.get(own, 0.0) for own in candidates.family.names(candidates.required)]
    noise = DATA.records[0].outputs - paper_record(0, math.inf).records[0].outputs
    distance = Estimator(study, candidates, DATA, Work()).distance(candidates.required, Solver())
    particles = np.array([truth, np.multiply(truth, 0.5)])
    assert distance(particles, 1.1 * norm(noise))[0] == pytest.approx([norm(noise), math.inf], rel=1e-3)
