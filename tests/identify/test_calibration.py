"""Simulation-based calibration, in brief. `benchmarks/calibration.py` is the full measure."""

import pytest
from scipy import stats

from benchmarks.calibration import CASES, calibrated
from ctsid.inference.posterior import Posterior

SEEDS = range(20)


def passes(found):
    """The parameters of a record err together, so only the records count as independent."""
    least = stats.binom(len(SEEDS), 0.9).ppf(0.005) / len(SEEDS)
    return found.held.mean() >= least and found.p_value > 0.005


@pytest.mark.parametrize("name", ["arrhenius", "oscillator", "process_noise"])
def test_truths_from_the_prior_have_uniform_ranks(name):
    found = calibrated(CASES[name], SEEDS, particles=300)
    assert passes(found)
    assert not found.unconverged


def test_control_a_sampler_that_is_too_sure_fails(monkeypatch):
    honest = Posterior.__call__
    monkeypatch.setattr(Posterior, "__call__", lambda self, points: 9 * honest(self, points))
    # Its own checks would send such a posterior the long way, from the prior.
    monkeypatch.setattr("ctsid.inference.sampling._MOST_GLOBAL_PARAMETERS", 0)
    assert not passes(calibrated(CASES["oscillator"], SEEDS, particles=300))
