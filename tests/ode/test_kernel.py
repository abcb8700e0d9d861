"""The integrator against SciPy, and the distances against NumPy."""

import subprocess
import sys
from itertools import pairwise

import numba
import numpy as np
import pytest
from ctsid.ode.kernel import driver, generator, vector_math
from ctsid.ode.kernel.simulation import Scoring
from ctsid.ode.system import Limit
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from ctsid.expr.expressions import Number

DUFFING = "v, a*x + b*v - x^3 + c*x*u + u + 0.1*u'"
THETA = (-2.0, -0.4, 0.5)
TIME = 0.1 * np.arange(100)
INPUTS = np.random.default_rng(0).uniform(-1, 1, 100)
CLOUD = THETA + 0.1 * np.random.default_rng(1).standard_normal((150, 3))


def scipy_duffing(time, signal, slope):
    a, b, c = THETA

    def rates(t, state):
        x, v = state
        return v, a * x + b * v - x**3 + c * x * signal(t) + signal(t) + 0.1 * slope(t)

    states = [np.array([0.5, 0.0])]
    for start, end in pairwise(time):
        span = (start + 1e-13, end - 1e-13)
        states.append(solve_ivp(rates, span, states[-1], method="DOP853", rtol=1e-11, atol=1e-13).y[:, -1])
    return np.array(states)[:, 0]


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
def test_each_hold_converges_to_scipy_at_fourth_order(simulation, hold):
    truth = scipy_duffing(TIME, *held(TIME, hold))
    steps = np.array([1, 2, 4, 8])
    errors = [
        np.abs(
            simulation(DUFFING, TIME, INPUTS, THETA, hold=hold, steps=count).outputs(100)[:, 0, 0] - truth
        ).max()
        for count in steps
    ]
    assert np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(-4, abs=0.15)
    assert errors[-1] < 1e-6


def test_uneven_time(simulation):
    time = np.cumsum(np.random.default_rng(2).uniform(0.02, 0.3, 100))
    simulated = simulation(DUFFING, time, INPUTS, THETA, steps=2).outputs(100)[:, 0, 0]
    assert simulated == pytest.approx(scipy_duffing(time, *held(time, "cubic")), abs=1e-6)


def test_each_particle_may_have_its_own_delay(simulation):
    spline, delays = CubicSpline(TIME, np.sin(TIME) ** 4), np.linspace(0, 0.73, 40)
    simulated = simulation(DUFFING, TIME, spline(TIME), [THETA] * 40, delays=delays, steps=4).outputs(100)[
        :, 0
    ]
    for particle in (0, 17, 39):
        delay = delays[particle]
        alone = simulation(DUFFING, TIME, spline(TIME), THETA, delays=delay, steps=4).outputs(100)[:, 0, 0]
        truth = scipy_duffing(
            TIME, lambda t, d=delay: spline(max(t - d, 0)), lambda t, d=delay: spline(t - d, 1) * (t > d)
        )
        assert simulated[:, particle] == pytest.approx(alone, abs=1e-12)
        assert alone == pytest.approx(truth, abs=2e-5)


def test_a_delayed_step_is_integrated_exactly(simulation):
    step = (TIME >= 2).astype(float)
    integral = simulation("u, v", TIME, step, THETA, start=(0, 0), hold="zero", delays=0.237).outputs(100)
    assert integral[:, 0, 0] == pytest.approx(np.maximum(TIME - 2.237, 0), abs=1e-12)


def test_limits_hold_a_state_and_let_it_go(simulation):
    limits = (Limit(0, Number(0.0), Number(1.0)),)
    fill = np.where(TIME < 5, 1.0, -1.0)
    level = simulation("u, v", TIME, fill, THETA, start=(0, 0), hold="zero", state_limits=limits).outputs(100)
    assert level[:, 0, 0] == pytest.approx(np.clip(np.minimum(TIME, 6 - TIME), 0, 1), abs=1e-12)


@pytest.mark.parametrize(
    ("norm", "reduce"),
    [
        (driver.SQUARES, lambda e: np.sum(e**2, axis=0)),
        (driver.MAGNITUDES, lambda e: np.sum(np.abs(e), axis=0)),
        (driver.LARGEST, lambda e: np.max(np.abs(e), axis=0)),
        (driver.STUDENT, lambda e: np.sum(np.log1p(e**2), axis=0)),
    ],
)
def test_distances_whiten_and_skip_what_is_missing(simulation, norm, reduce):
    rng = np.random.default_rng(3)
    measured = np.where(rng.random((100, 2)) < 0.2, np.nan, rng.standard_normal((100, 2)))
    options = {"outputs": "x, v + u", "measured": measured}
    outputs = simulation(DUFFING, TIME, INPUTS, CLOUD, **options).outputs(100)
    taps = np.array([[[2.0, 0], [3, -1.5]], [[1, 0], [1, 0]]])
    distances = simulation(DUFFING, TIME, INPUTS, CLOUD, scoring=Scoring(taps, norm), **options).distances()
    first, second = ((measured[:, o, None] - outputs[:, o])[~np.isnan(measured[:, o])] for o in (0, 1))
    assert distances[:, 0] == pytest.approx(
        reduce(np.vstack([2 * first[0], 3 * first[1:] - 1.5 * first[:-1]]))
    )
    assert distances[:, 1] == pytest.approx(reduce(second))


def test_early_rejection_changes_no_surviving_distance(simulation):
    full = simulation(DUFFING, TIME, INPUTS, CLOUD).distances()[:, 0]
    limit = np.quantile(full, 0.3)
    cut = simulation(DUFFING, TIME, INPUTS, CLOUD, limits=limit)
    assert np.array_equal(cut.distances()[:, 0], np.where(full <= limit, full, np.inf))
    assert not cut.diverged.any()


def test_divergence_is_counted_and_spares_the_neighbours(simulation):
    cloud = CLOUD.copy()
    cloud[::7, 1] = 1e3
    run = simulation(DUFFING, TIME, INPUTS, cloud)
    distances, lost = run.distances()[:, 0], np.arange(150) % 7 == 0
    assert np.array_equal(run.diverged, lost)
    assert np.all(distances[lost] == np.inf)
    assert np.array_equal(distances[~lost], simulation(DUFFING, TIME, INPUTS, CLOUD).distances()[~lost, 0])


def test_a_simulation_goes_on_where_it_stopped(simulation):
    whole, parts = (simulation(DUFFING, TIME, INPUTS, CLOUD, steps=3, delays=0.15) for _ in range(2))
    assert np.array_equal(whole.outputs(100), np.concatenate([parts.outputs(rows) for rows in (1, 42, 99)]))


def test_functions_inside_terms(simulation):
    rates = "v, a*sin(x) + b*tanh(3*v)*abs(v) + c*exp(-x^2)*cos(u)/(2 + v^2) + max(u, 0)*sqrt(1 + x^2)"
    a, b, c = THETA
    spline = CubicSpline(TIME, 1 + np.sin(TIME) / 2)

    def slope(t, state):
        (x, v), u = state, spline(t)
        drag = b * np.tanh(3 * v) * abs(v)
        return v, a * np.sin(x) + drag + c * np.exp(-(x**2)) * np.cos(u) / (2 + v**2) + u * np.hypot(1, x)

    truth = solve_ivp(slope, (0, 2.9), (0.5, 0), t_eval=TIME[:29], rtol=1e-10, atol=1e-12).y[0]
    assert simulation(rates, TIME, spline(TIME), THETA, steps=8).outputs(29)[:, 0, 0] == pytest.approx(
        truth, abs=1e-6
    )


def test_elementary_functions_match_numpy():
    exp, log, sin, cos, tanh = (getattr(vector_math, name) for name in ("exp", "log", "sin", "cos", "tanh"))
    compiled = numba.njit(lambda x: (exp(x), log(x), sin(x), cos(x), tanh(x)))
    sizes = np.geomspace(1e-9, 600, 300)
    for x in (*sizes, *-sizes, np.nan):
        with np.errstate(invalid="ignore"):
            expected = (np.exp(x), np.log(x), np.sin(x), np.cos(x), np.tanh(x))
        assert compiled(x) == pytest.approx(expected, rel=1e-13, abs=1e-15, nan_ok=True)


def test_a_second_process_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CTSID_CACHE_DIR", str(tmp_path))
    script = """
import sys
from ctsid.ode.kernel.cache import step_address
from ctsid.ode.system import System
from ctsid.expr.expressions import Role, Variable
step_address(System((Variable(Role.STATE, 0),), (Variable(Role.STATE, 0),)), False)
print(*(module.step.cache_hits for name, module in sys.modules.items() if name.startswith("ctsid_kernel")))
"""
    hits = [subprocess.check_output([sys.executable, "-c", script], text=True).strip() for _ in range(2)]
    assert hits == ["0", "1"]


def test_float32_follows_float64_along_a_long_record(simulation):
    time = 0.05 * np.arange(200_000)
    whitening = Scoring(np.array([[[2.0, 0], [3, -1.5]]]), gains=np.array([[0.01], [0.0]]))
    exact, rounded = (
        simulation(
            DUFFING, time, 0.3 * np.sin(time), CLOUD, scoring=whitening._replace(precision=precision)
        ).distances()
        for precision in ("float64", "float32")
    )
    assert 0 < np.median(np.abs(rounded / exact - 1)) < 1e-6


def test_a_large_system_in_a_loop_per_stage_time_matches_the_fused_one(simulation, monkeypatch):
    options = {"delays": np.linspace(0, 0.3, 150), "state_limits": (Limit(0, Number(-0.4), None),)}
    fused = simulation(DUFFING, TIME, INPUTS, CLOUD, outputs="x + u", **options).outputs(100)
    monkeypatch.setattr(generator, "_FUSED_PARAMETERS", 2)
    # Another output equation, since kernels are kept by system.
    split = simulation(DUFFING, TIME, INPUTS, CLOUD, outputs="2*x + 2*u", **options).outputs(100)
    assert split == pytest.approx(2 * fused, abs=1e-12)
