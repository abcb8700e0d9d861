"""One parameter vector runs many experiments at once, with one in each lane."""

import numpy as np
import pytest

from ctsid.engine import simulator as simulating
from ctsid.engine.kernel import Keep

COUNT = 37
RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(30, 150, COUNT)
ROWS = np.concatenate([np.arange(length) for length in LENGTHS])
NUMBERS = np.repeat(np.arange(COUNT), LENGTHS)
CUTS = np.cumsum(LENGTHS)[:-1]
TIME = 0.05 * ROWS + 0.01 * np.sin(ROWS) + 7.3 * NUMBERS
STARTS, LEVELS = RNG.normal(size=(2, COUNT))
INPUTS = np.sin(0.1 * ROWS + NUMBERS)
MEASURED = np.where(ROWS % 7 == 3, np.nan, RNG.normal(size=len(ROWS)))


@pytest.fixture
def layouts(monkeypatch):
    seen, compiled = [], simulating.compiled
    monkeypatch.setattr(
        simulating, "compiled", lambda design: seen.append(design.abreast) or compiled(design)
    )
    return seen


def test_each_experiment_has_its_own_start_input_and_length(space, simulator, layouts, method):
    lag = space("u - a*x", "b", shared=1)
    run = simulator(lag, TIME, LEVELS[NUMBERS], cuts=CUTS, tolerance=1e-7, method=method)
    decay = np.exp(-2 * (TIME - 7.3 * NUMBERS))
    expected = STARTS[NUMBERS] * decay + LEVELS[NUMBERS] / 2 * (1 - decay)
    assert run.along(np.append(2.0, STARTS), Keep.OUTPUTS)[:, 0] == pytest.approx(expected, abs=1e-6)
    assert layouts == [True]


@pytest.mark.parametrize(
    ("model", "holds"),
    [
        ({"diffusion": "0, b", "colour": "c"}, "cubic"),
        ({"delays": "c"}, "zero"),
        ({"delays": "c"}, "linear"),
        ({"limits": [(0, "-b", "b")]}, "cubic"),
        ({}, "impulse"),
    ],
)
def test_the_innovations_are_those_of_one_experiment_at_a_time(space, simulator, layouts, model, holds):
    oscillator = space("v, u - a*x - b*v", "0.1*d, d", **model)
    run = simulator(oscillator, TIME, INPUTS, MEASURED, cuts=CUTS, holds=holds, tolerance=1e-7, least_steps=8)
    theta = np.append([2.0, 0.5, 0.13], STARTS)
    together, apart = (run.along(theta, Keep.INNOVATIONS, apart) for apart in (False, True))
    assert layouts == [True, False]
    assert together == pytest.approx(apart, abs=1e-4)


def test_an_experiment_that_is_stiff_goes_to_the_next_method(space, simulator):
    rates = np.where(np.arange(COUNT) == 5, 1e6, 2.0)
    run = simulator(space("1 - a*x", "0", shared=0), TIME, cuts=CUTS, tolerance=1e-5)
    expected = -np.expm1(-rates[NUMBERS] * (TIME - 7.3 * NUMBERS)) / rates[NUMBERS]
    assert run.along(rates, Keep.STATES)[:, 0] == pytest.approx(expected, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("difference", ["time", "gap"])
def test_experiments_that_were_sampled_differently_run_apart(space, simulator, layouts, difference):
    odd = np.arange(len(TIME)) == 8
    time = TIME + 0.01 * odd * (difference == "time")
    measured = np.where(odd & (difference == "gap"), np.nan, MEASURED)
    run = simulator(space("-a*x", "b", shared=1), time, measured=measured, cuts=CUTS, tolerance=1e-7)
    errors = np.nan_to_num(measured - STARTS[NUMBERS] * np.exp(-2 * (time - 7.3 * NUMBERS)))
    assert run.along(np.append(2.0, STARTS), Keep.INNOVATIONS)[:, 0] == pytest.approx(errors, abs=1e-6)
    assert layouts == [False]
