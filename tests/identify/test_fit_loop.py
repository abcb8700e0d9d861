"""A fit ends where SciPy's does, whether its loop simulates directly or asks the objective."""

import numpy as np
import pytest
from msgspec import structs
from scipy.optimize import minimize
from scipy.signal import lfilter

from ctsid.inference import fit_loop
from ctsid.inference.fitting import optimised
from ctsid.inference.objective import Objective
from ctsid.model.equations import Form
from ctsid.proposers.annealing import observed, with_matched_noise
from ctsid.proposers.equations.starts import stable_guess
from ctsid.proposers.settings import Settings
from ctsid.proposers.study import Study
from tests.selection.records import dataset, steps


def posed(experiments, outputs, disturbed):
    rng, records = np.random.default_rng(experiments), []
    for _ in range(experiments):
        u = steps(rng, 80)
        y = np.column_stack([lfilter([0, 0.3], [1, -pole], u) for pole in (0.8, 0.5)[:outputs]])
        y += 0.02 * rng.normal(size=y.shape) + 0.01 * disturbed * rng.normal(size=y.shape).cumsum(axis=0)
        y[rng.random(y.shape) < 0.1] = np.nan
        records.append((u, y))
    study = Study(dataset(*records), Settings())
    signals = study.signals(Form((1,) * outputs, ("zero",)), study.training, 1 / study.time_scale)
    objective = study.objective(study.equations(signals, study.training), study.training)
    guess = stable_guess(objective.family)
    return objective, with_matched_noise(objective, observed(objective, guess, 1.0) if disturbed else guess)


@pytest.mark.parametrize("shape", [(1, 1, False), (3, 2, False), (2, 1, True), (45, 1, False)], ids=str)
def test_both_ways_take_the_same_steps(shape, monkeypatch):
    objective, guess = posed(*shape)
    varied = guess.free.copy()
    varied[-1] = shape[0] != 3
    with monkeypatch.context() as patch:
        patch.setattr(Objective, "quadratic", None)
        patch.setattr(Objective, "values", None)
        direct, errors = optimised(objective, guess, varied, 1e-6, 3)
    monkeypatch.setattr(fit_loop, "is_small", lambda *_: False)
    asked, asked_errors = optimised(objective, guess, varied, 1e-6, 3)
    assert direct.theta == pytest.approx(asked.theta, rel=1e-4, abs=1e-7) and np.any(
        asked.theta != guess.theta
    )
    assert direct.deviance == pytest.approx(asked.deviance, abs=1e-3)
    assert errors == pytest.approx(asked_errors, rel=1e-4) and direct.simulations == asked.simulations


def test_scipy_finds_nothing_better():
    objective, guess = posed(2, 1, False)
    fit = optimised(objective, guess, guess.free, 1e-8, 100)[0]

    def value(step):
        return objective.values(objective.coordinates.moved(fit.theta, step[None], fit.free), fit)[0]

    still = np.zeros(fit.free.sum())
    assert minimize(value, still, method="Powell").fun > value(still) - 1e-4


def test_it_gives_up_only_where_the_bar_is_out_of_reach():
    objective, guess = posed(1, 1, False)
    whole, one = (optimised(objective, guess, guess.free, 1e-6, iterations)[0] for iterations in (30, 1))
    near, far = (
        optimised(objective, guess, guess.free, 1e-6, 30, bar)[0] for bar in (whole.deviance + 50, -1e9)
    )
    assert whole.deviance < one.deviance - 1
    assert (near.deviance, far.deviance) == (whole.deviance, one.deviance)


def test_a_start_that_diverges_stays_as_it_is():
    objective, guess = posed(1, 1, False)
    wild = structs.replace(
        guess, theta=np.where(objective.family.of_kind("term") & guess.free, 1e3, guess.theta)
    )
    fit = optimised(objective, wild, wild.free, 1e-3)[0]
    assert fit.deviance == np.inf and np.array_equal(fit.theta, wild.theta)
