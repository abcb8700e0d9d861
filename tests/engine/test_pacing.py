"""Pulses and oscillations that a model states in the time, against integrals in closed form."""

import numpy as np
import pytest
from scipy.special import erf

from ctsid.data.records import Record
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Solver
from ctsid.model.wiring import Wiring

TIME = 0.25 * np.arange(80)


@pytest.fixture
def integrals(space):
    """(rows, particles): the integral of a rate in which u is the time, for each value of a."""

    def integrate(rate, values, time=TIME, precision="float64", **solver):
        record = Record(time, np.empty((len(time), 0)), np.zeros((len(time), 1)))
        samples = Samples.of([record], [], Wiring((None,)))
        own = space(rate, "0", shared=1)
        simulator = Simulator(own, samples, np.ones(1), np.ones(1), Solver(**solver), precision)
        windows = simulator.windows(np.array(values, dtype=float)[:, None], Keep.OUTPUTS)
        return np.concatenate([kept[:, 0] for _, kept in windows])

    return integrate


def box(t, a):
    return 100 * np.clip(t - a, 0, 0.02)


BOX = "50*(sign(u - a) - sign(u - a - 0.02))"
PULSES = {
    BOX: box,
    "1e3*max(0, 1 - abs(u - a)/1e-3)": lambda t, a: 1.0 * (t > a),
    "1e4*exp(-((u - a)/1e-4)^2)": lambda t, a: np.sqrt(np.pi) / 2 * (1 + erf((t - a) / 1e-4)),
    "50*(tanh((u - a)/1e-4) - tanh((u - a - 0.02)/1e-4))": box,
    "1e3/(1 + ((u - a)/1e-3)^2)": lambda t, a: np.arctan((t - a) / 1e-3) + np.arctan(a / 1e-3),
    "1e4*2^(-((u - a)/1e-4)^2)": lambda t, a: np.sqrt(np.pi / np.log(2)) * (t > a),
}


@pytest.mark.parametrize("rate", PULSES)
def test_a_pulse_between_samples_counts_wherever_it_lies(integrals, rate):
    starts = np.array([10.03, 10.04, 3.141, 15.9, 0.07])
    assert integrals(rate, starts) == pytest.approx(PULSES[rate](TIME[:, None], starts), abs=2e-3)


def test_a_smooth_pulse_follows_the_tolerance(integrals):
    rate = "1e4*exp(-((u - a)/1e-4)^2)"
    assert integrals(rate, [10.03], tolerance=1e-7)[-1] == pytest.approx(np.sqrt(np.pi), abs=1e-6)


def test_a_corner_on_a_sample_is_no_different(integrals, method):
    starts = np.array([10.0, 9.98, 0.0, 10.03])
    assert integrals(BOX, starts, methods=(method,)) == pytest.approx(box(TIME[:, None], starts), abs=1e-6)


def test_a_pulse_in_single_precision_or_long_after_the_epoch(integrals):
    assert integrals(BOX, [10.03], precision="float32")[:, 0] == pytest.approx(box(TIME, 10.03), abs=2e-3)
    assert integrals(BOX, [1.7e9 + 10.03], 1.7e9 + TIME)[:, 0] == pytest.approx(box(TIME, 10.03), abs=2e-3)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-7])
def test_an_oscillation_in_step_with_the_samples_is_followed(integrals, method, tolerance):
    # At the first frequency, every stage of a whole step meets a crest.
    rates = np.array([16 * np.pi, 333.0, 1500.0 if method == "explicit" else 100.0])
    found = integrals("a*cos(a*u)", rates, tolerance=tolerance, methods=(method,))
    assert found == pytest.approx(np.sin(np.outer(TIME, rates)), abs=30 * tolerance)


def test_a_train_of_narrow_pulses(integrals):
    cycles, duty = 50, np.arccos(0.999) / np.pi
    found = integrals("1 + sign(sin(a*u) - 0.999)", [2 * np.pi * cycles / 0.25])[:, 0]
    assert found == pytest.approx(2 * duty * TIME, abs=1e-5)


def test_a_particle_that_is_too_fast_is_lost_alone(integrals):
    found = integrals("a*cos(a*u)", [1e7, 2.0])
    assert np.isnan(found[-1, 0]) and found[:, 1] == pytest.approx(np.sin(2 * TIME), abs=1e-3)
