"""The linear model's predictions of other structures, and the paper's pool tests."""

import numpy as np
import pytest

from ctsid.inference.objective import Fit
from ctsid.numerics.pools import cha_srihari, excludes_zero
from ctsid.numerics.population import Population
from ctsid.proposers.equations.beam import scored
from ctsid.proposers.equations.losses import Evidence
from ctsid.proposers.equations.moves import Linearisation
from ctsid.proposers.equations.starts import estimate_priors
from ctsid.proposers.settings import Settings
from ctsid.proposers.study import Study
from ctsid.work import Work
from tests.identify.helpers import CUBIC_LAG


def test_predicted_scores_of_adds_drops_and_swaps_match_refits():
    study = Study(CUBIC_LAG.record(0), Settings(order=(1,)))
    [start] = estimate_priors(study, Work())
    family, objective = start.family, study.objective(start.family, study.data)
    names = [parameter.name for parameter in family.parameters]
    truth = np.array([CUBIC_LAG.terms.get(name, 0.0) for name in names])
    free = (truth != 0) | family.having("free") | (np.array(names) == "y*u")
    best = scored(objective, Evidence(), Fit(truth + family.values(), free, start.fits[0].solver))
    linear, changes = Linearisation.about(objective, Evidence(), best.fit), set()
    for predicted, mask in linear.neighbours(best.fit.key, 20, 99):
        changes.add(int(mask.sum() - free.sum()))
        refit = scored(objective, Evidence(), linear.guess(mask.tobytes()))
        assert refit.score - best.score == pytest.approx(predicted, abs=1.5)
    assert changes == {-1, 0, 1}


def test_the_quantile_test_respects_weights():
    particles = np.linspace(-1, 1, 201)[:, None]
    assert not excludes_zero(Population.equal(particles))[0]
    assert excludes_zero(Population(particles, 10 * particles[:, 0]))[0]


def test_cha_srihari_is_zero_for_the_prior_and_largest_for_a_corner():
    particles = np.column_stack([np.linspace(-2, 2, 8001), np.zeros(8001), np.full(8001, 2.0)])
    assert cha_srihari(Population.equal(particles), np.full(3, 2.0)) == pytest.approx([0, 1, 2], abs=1e-3)
