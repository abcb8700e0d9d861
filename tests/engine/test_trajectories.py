"""Inputs, records and limits, against SciPy and closed forms."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from ctsid.engine.kernel import Keep

DUFFING = "v, a*x + b*v - x^3 + c*x*u + u + 0.1*u'", "0.5, 0"
THETA = np.array([-2.0, -0.4, 0.5])
TIME = 0.1 * np.arange(100)
INPUTS = np.random.default_rng(0).uniform(-1, 1, 100)
FIXED_STEPS = {"tolerance": 1e-3, "scale": 1e9}


def outputs(simulator, thetas):
    """(rows, outputs, particles)"""
    return np.concatenate([kept for _, kept in simulator.windows(np.array(thetas), Keep.OUTPUTS)])


def scipy_duffing(time, signal, slope):
    a, b, c = THETA

    def rates(t, state):
        x, v = state
        return v, a * x + b * v - x**3 + c * x * signal(t) + signal(t) + 0.1 * slope(t)

    states = [np.array([0.5, 0.0])]
    for start, end in pairwise(time):
        span = (start + 1e-13, end - 1e-13)
        states.append(solve_ivp(rates, span, states[-1], method="DOP853", rtol=1e-11, atol=1e-13).y[:, -1])
    return np.array(states)[:, :1]


def held(time, hold):
    """The input and its derivative as functions."""
    if hold == "cubic":
        spline = CubicSpline(time, INPUTS)
        return spline, spline.derivative()
    slopes = np.diff(INPUTS) / np.diff(time) * (hold == "linear")

    def row(t):
        return np.searchsorted(time, t, side="right") - 1

    return lambda t: INPUTS[row(t)] + slopes[row(t)] * (t - time[row(t)]), lambda t: slopes[row(t)]


@pytest.mark.parametrize("hold", ["cubic", "linear", "zero"])
def test_each_hold_converges_to_scipy_at_fourth_order(space, simulator, method, hold):
    truth, steps = scipy_duffing(TIME, *held(TIME, hold)), np.array([2, 4, 8, 16])
    runs = [
        simulator(space(*DUFFING), TIME, INPUTS, holds=hold, method=method, least_steps=n, **FIXED_STEPS)
        for n in steps.tolist()
    ]
    errors = [np.abs(run.along(THETA, Keep.OUTPUTS) - truth).max() for run in runs]
    assert np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(-4, abs=0.3)
    assert errors[-1] < 1e-7


def test_uneven_time(space, simulator, method):
    time = np.cumsum(np.random.default_rng(2).uniform(0.02, 0.3, 100))
    run = simulator(space(*DUFFING), time, INPUTS, method=method, tolerance=1e-9, least_steps=4)
    truth = scipy_duffing(time, *held(time, "cubic"))
    assert run.along(THETA, Keep.OUTPUTS) == pytest.approx(truth, abs=1e-6)


def test_a_long_pause_earns_its_own_steps(space, simulator):
    time = np.r_[TIME, 1000 + TIME]
    run = simulator(space("v, -a*x", "1, 0"), time, method="explicit", tolerance=1e-6)
    assert run.along(np.ones(3), Keep.OUTPUTS)[:, 0] == pytest.approx(np.cos(time), abs=2e-3)


def test_each_input_has_its_own_hold(space, simulator, method):
    run = simulator(
        space("u, w", "0, 0", "x, v"), TIME, np.c_[INPUTS, INPUTS], holds=("zero", "linear"), method=method
    )
    areas = 0.1 * np.c_[INPUTS[:-1], (INPUTS[:-1] + INPUTS[1:]) / 2]
    assert run.along(THETA, Keep.OUTPUTS)[1:] == pytest.approx(np.cumsum(areas, axis=0), abs=1e-12)


def test_duplicate_assays_each_count(space, simulator, method):
    time = np.repeat(TIME[:50], 3)
    measured = np.random.default_rng(3).normal(size=150)
    run = simulator(space("a*x", "1"), time, None, measured, method=method, tolerance=1e-9)
    assert run.sums(THETA[None]).misfits[0, 0] == pytest.approx(np.sum((measured - np.exp(-2 * time)) ** 2))


@pytest.mark.parametrize("hold", ["cubic", "linear", "zero"])
@pytest.mark.parametrize("delay", [0.0, 0.3])
def test_a_step_logged_twice_is_sharp(space, simulator, hold, delay):
    time, step = np.insert(TIME, 64, TIME[63]), 1.0 * (np.arange(101) > 63)
    lag = space("a*x + u", "0", "x, u", delays="b" if delay else "")
    run = simulator(lag, time, step, holds=hold, tolerance=1e-9, least_steps=1 if hold == "zero" else 512)
    state, seen = run.along(np.array([-2, delay, 0]), Keep.OUTPUTS).T
    since = np.maximum(time - TIME[63] - delay, 0)
    assert state == pytest.approx((1 - np.exp(-2 * since)) / 2, abs=1e-4 if delay else 1e-8)
    assert np.array_equal(seen, np.arange(101) > (66 if delay else 63))


def test_each_record_has_its_own_parameters(space, simulator, method):
    lengths, own = [70, 1, 5, 57, 67], np.random.default_rng(4).uniform(1, 2, (5, 2))
    time = np.concatenate([7 + TIME[:length] for length in lengths])
    decay = space("a*x", "b", "x + c", shared=1)
    run = simulator(decay, time, cuts=np.cumsum(lengths[:-1]), method=method, tolerance=1e-9)
    start, offset = np.repeat(own, lengths, axis=0).T
    truth = start * np.exp(-0.5 * (time - 7)) + offset
    assert run.along(np.r_[-0.5, own.ravel()], Keep.OUTPUTS)[:, 0] == pytest.approx(truth, abs=1e-7)


def test_each_particle_has_its_own_dead_time(space, simulator, method):
    spline, delays = CubicSpline(TIME, np.sin(TIME) ** 4), np.linspace(0, 0.73, 20)
    delayed = space(*DUFFING, delays="d", shared=4)
    run = simulator(delayed, TIME, spline(TIME), method=method, tolerance=1e-7, least_steps=4)
    simulated = outputs(run, [[*THETA, delay] for delay in delays])
    for particle in (0, 11, 19):
        d = delays[particle]
        truth = scipy_duffing(
            TIME, lambda t, d=d: spline(max(t - d, 0)), lambda t, d=d: spline(t - d, 1) * (t > d)
        )
        assert simulated[:, :, particle] == pytest.approx(truth, abs=2e-5)


def test_a_delayed_step_is_integrated_exactly_in_each_record(space, simulator, method):
    time, delays = np.tile(TIME, 2), np.array([0, 0.237, 0.5, 7.01, 20])
    ramp = space("u", "0", delays="a")
    run = simulator(ramp, time, 1.0 * (time > 1.99), holds="zero", cuts=[100], method=method)
    simulated = outputs(run, np.outer(delays, [1, 0, 0]))[:, 0]
    assert simulated == pytest.approx(np.maximum(time[:, None] - 2 - delays, 0), abs=1e-12)


def test_limits_hold_a_state_and_let_it_go(space, simulator, method):
    tank = space("u, x", "0, 0", "x, v", limits=[(0, "0", "a")])
    run = simulator(tank, TIME, np.where(TIME < 5, 1.0, -1.0), holds="zero", method=method, tolerance=1e-7)
    level, area = run.along(np.ones(3), Keep.OUTPUTS).T
    assert level == pytest.approx(np.clip(np.minimum(TIME, 6 - TIME), 0, 1), abs=1e-12)
    assert area[-1] == pytest.approx(5, abs=1e-6)


def test_a_delayed_step_lets_a_state_go_between_samples(space, simulator, method):
    delays = np.array([0.21, 0.27, 0.29, 0.5])
    railed = space("u", "0", delays="a", limits=[(0, "0", None)])
    run = simulator(railed, TIME, np.where(TIME > 1.99, 1.0, -1.0), holds="zero", method=method)
    simulated = outputs(run, np.outer(delays, [1, 0, 0]))[:, 0]
    assert simulated == pytest.approx(np.maximum(TIME[:, None] - 2 - delays, 0), abs=1e-9)


@pytest.mark.parametrize("root", ["sqrt(x)", "x^b"])
def test_a_tank_runs_dry_and_fills_again(space, simulator, method, root):
    tanks = space(f"u - a*{root}, a*{root}", "1, 0", "x, v", limits=[(0, "0", None)])
    run = simulator(tanks, TIME, 1.0 * (TIME > 4.99), holds="zero", method=method, tolerance=1e-6)
    level, drained = run.along(np.array([1, 0.5, 0]), Keep.OUTPUTS).T
    assert level[:50] == pytest.approx(np.maximum(1 - TIME[:50] / 2, 0) ** 2, abs=1e-4)
    assert level + drained == pytest.approx(1 + np.maximum(TIME - 5, 0), abs=1e-3)
    assert -2 * (np.sqrt(level[-1]) + np.log(1 - np.sqrt(level[-1]))) == pytest.approx(4.9, abs=0.02)


def test_dry_friction_comes_to_rest(space, simulator, method):
    run = simulator(space("-a*sign(x)", "1"), TIME, method=method, tolerance=1e-6, least_steps=64)
    assert run.along(np.ones(3), Keep.OUTPUTS)[:, 0] == pytest.approx(np.maximum(1 - TIME, 0), abs=2e-3)


def test_functions_inside_terms(space, simulator, method):
    rates = "v, a*sin(x) + b*tanh(3*v)*abs(v) + c*exp(-x^2)*cos(u)/(2 + v^2) + max(u, 0)*sqrt(1 + x^2)"
    (a, b, c), time = THETA, TIME[:29]
    spline = CubicSpline(time, 1 + np.sin(time) / 2)

    def slope(t, state):
        (x, v), u = state, spline(t)
        drag = b * np.tanh(3 * v) * abs(v)
        return v, a * np.sin(x) + drag + c * np.exp(-(x**2)) * np.cos(u) / (2 + v**2) + u * np.hypot(1, x)

    truth = solve_ivp(slope, (0, 2.9), (0.5, 0), t_eval=time, rtol=1e-10, atol=1e-12).y.T
    run = simulator(space(rates, "0.5, 0"), time, spline(time), method=method, tolerance=1e-8)
    assert run.along(THETA, Keep.STATES) == pytest.approx(truth, abs=1e-6)
