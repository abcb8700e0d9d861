"""The polished mode and the default BIC search, from pools that are made to be wrong."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from ctsid.engine.simulator import Solver
from ctsid.inference.objective import Fit, filled
from ctsid.papers.detection import Pools
from ctsid.papers.estimation import Estimator
from ctsid.papers.posteriors import sampled
from ctsid.papers.priors import estimate_priors
from ctsid.papers.searching import _Search, searched
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.proposers.settings import Settings
from ctsid.proposers.study import Study
from ctsid.work import Work

DATA = paper_record(1, 20)
TRUE = set(PAPER_TERMS)


def estimator_with(**settings):
    study = Study(DATA, Settings(method="two-stage", order=(2,), **settings))
    return Estimator(study, estimate_priors(study, DATA, study.forms[0]), DATA, Work())


@pytest.fixture(scope="module")
def path_from():
    # Where a true term is missing, nearly any other helps. This one cannot.
    estimator = estimator_with(bound={"u'^3": (-1e-15, 1e-15)})
    candidates = estimator.candidates
    names = [parameter.name for parameter in candidates.family.parameters]
    superset = estimator.by_regression(candidates.required | candidates.optional)

    def path(kept, queue=()):
        pools = Pools(candidates.required | np.isin(names, list(kept)), tuple(map(names.index, queue)))
        steps = searched(estimator, superset, pools)
        return [set(candidates.family.names(step.free & candidates.optional)) for step in steps]

    return path


@pytest.fixture
def from_the_pools_alone(monkeypatch):
    monkeypatch.setattr(_Search, "_other_starts", lambda _: ())


@pytest.mark.usefixtures("from_the_pools_alone")
@pytest.mark.parametrize(
    "kept",
    [TRUE | {"y^2", "u*u'"}, TRUE - {"y'^2"}, TRUE - {"y*u"} | {"y*u^2"}],
    ids=["prunes", "retries a discarded term", "swaps"],
)
def test_the_search_mends_pool_one(path_from, kept):
    path = path_from(kept)
    assert path[0] == kept and path[-1] == TRUE


@pytest.mark.usefixtures("from_the_pools_alone")
def test_the_search_goes_through_pool_two_in_order_and_past_a_failure(path_from, monkeypatch):
    monkeypatch.setattr(_Search, "_descent", lambda *_: ())
    kept = TRUE - {"y", "u"}
    assert path_from(kept, ["y", "u"]) == [kept, kept | {"y"}, TRUE]
    assert path_from(TRUE - {"y'^2"}, ["u'^3", "y'^2", "u'"]) == [TRUE - {"y'^2"}, TRUE]


def test_empty_pools_are_no_obstacle(path_from):
    path = path_from(set())
    assert path[0] == set() and path[-1] == TRUE


def test_the_estimate_is_the_least_squares_optimum_which_no_particle_reaches():
    estimator = estimator_with(terms=(", ".join(TRUE),))
    free, objective = estimator.candidates.required, estimator.objective

    def errors(particle):
        theta = filled(objective.family.values(), free, particle[None])[0]
        return objective.errors_of(objective.free_run(Fit(theta, free, Solver())))[:, 0]

    optimum = least_squares(errors, [PAPER_TERMS.get(name, 0.0) for name in objective.family.names(free)])
    estimation = sampled(estimator, free, "model")
    particles = estimation.sample.population.particles
    sums = [np.sum(errors(each) ** 2) for each in (estimation.theta[free], *particles)]
    polished, *others = objective.rows * np.log(np.array(sums) / (2 * optimum.cost))
    assert abs(polished) < 0.1 and min(others) > 0.5
    assert max(others) == pytest.approx(free.sum() + 2, rel=0.1)
    assert np.all((particles.min(axis=0) > estimation.prior.low)[:6])
