"""The solvers' accuracy, against SciPy's Radau and matrix exponentials."""

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

from ctsid.engine.kernel import Keep

HIRES = (
    "-1.71*x + 0.43*v + 8.32*x2 + 0.0007, 1.71*x - 8.75*v, -10.03*x2 + 0.43*x3 + 0.035*x4,"
    "8.32*v + 1.71*x2 - 1.12*x3, -1.745*x4 + 0.43*x5 + 0.43*x6,"
    "-280*x5*x7 + 0.69*x3 + 1.71*x4 - 0.43*x5 + 0.69*x6, 280*x5*x7 - 1.81*x6, -280*x5*x7 + 1.81*x6"
)
PROBLEMS = {
    "Robertson": (
        "-0.04*x + 1e4*v*x2, 0.04*x - 1e4*v*x2 - 3e7*v*v, 3e7*v*v",
        "1, 0, 0",
        np.r_[0, np.geomspace(1e-4, 1e5, 40)],
    ),
    "HIRES": (HIRES, "1, 0, 0, 0, 0, 0, 0, 0.0057", np.linspace(0, 321.8122, 40)),
    "Van der Pol": ("v, 1000*(1 - x*x)*v - x", "2, 0", np.linspace(0, 2000, 30)),
}
MOTOR = "(u - 2*x - 0.05*v)/a, (0.05*x - 2e-4*v)/1e-4", "0, 0", "v"
TIME = 0.01 * np.arange(300)
STEPS = np.repeat(np.random.default_rng(0).uniform(-10, 10, 30), 10)


def motor(inductance, inputs=STEPS):
    plant = [[-2 / inductance, -0.05 / inductance], [500, -2]], [[1 / inductance], [0]], [[0, 1]], [[0]]
    return signal.lsim(plant, inputs, TIME, interp=False)[1]


@pytest.mark.parametrize("name", PROBLEMS)
def test_standard_problems_agree_with_radau(space, simulator, name):
    drift, initial, time = PROBLEMS[name]
    start = np.array(initial.split(","), dtype=float)
    rates = eval(f"lambda x, v, {', '.join(f'x{i}' for i in range(2, len(start)))}: ({drift})")
    truth = solve_ivp(lambda _, x: rates(*x), time[[0, -1]], start, "Radau", time, rtol=1e-8, atol=1e-12).y.T
    run = simulator(space(drift, initial), time, method="stiff", tolerance=1e-8, scale=1e-6)
    assert np.all(np.abs(run.along(np.zeros(3), Keep.STATES) - truth) < 1e-5 * np.abs(truth).max(axis=0))


def test_a_stiff_plant_with_a_held_input(space, simulator):
    run = simulator(space(*MOTOR), TIME, STEPS, holds="zero", method="stiff", tolerance=1e-7)
    assert run.along(np.full(3, 1e-4), Keep.OUTPUTS)[:, 0] == pytest.approx(motor(1e-4), abs=1e-4)


def test_a_stiff_plant_with_a_cubic_input(space, simulator):
    spline = CubicSpline(TIME[:60], 10 * np.sin(40 * TIME[:60]))

    def rates(t, x):
        return (spline(t) - 2 * x[0] - 0.05 * x[1]) / 1e-4, 500 * x[0] - 2 * x[1]

    truth = solve_ivp(rates, (0, 0.6), [0, 0], "Radau", TIME[:60], rtol=1e-8, atol=1e-8).y.T
    run = simulator(space(*MOTOR), TIME[:60], spline(TIME[:60]), method="stiff", tolerance=1e-7)
    assert run.along(np.full(3, 1e-4), Keep.STATES) == pytest.approx(truth, abs=1e-4)


def test_the_error_follows_the_tolerance(space, simulator, method):
    time, tolerances = np.arange(20.0), np.array([1e-3, 1e-5, 1e-7, 1e-9])
    truth = np.array([expm(np.array([[0, 1], [-4, -0.4]]) * now)[0, :1] for now in time])
    spring = space("v, -a*x - b*v", "1, 0")
    runs = [simulator(spring, time, method=method, tolerance=each) for each in tolerances.tolist()]
    errors = np.array([np.abs(run.along(np.array([4, 0.4, 0]), Keep.OUTPUTS) - truth).max() for run in runs])
    assert np.all(errors < 20 * tolerances)
    assert np.polyfit(np.log(tolerances), np.log(errors), 1)[0] == pytest.approx(1, abs=0.15)


def test_a_stiff_particle_changes_solver_by_itself(space, simulator):
    inductances, measured = np.array([0.1, 1e-4, 0.05, 1e-7, 0.2]), motor(0.03)
    thetas, truths = np.outer(inductances, [1, 0, 0]), np.array([motor(each) for each in inductances])
    both, explicit = (
        simulator(space(*MOTOR), TIME, STEPS, measured, holds="zero", tolerance=1e-6, **only)
        for only in ({}, {"method": "explicit"})
    )
    assert np.array_equal(np.isnan(explicit.sums(thetas).misfits[:, 0]), inductances < 1e-3)
    misfits = np.sum((truths - measured) ** 2, axis=1)
    for limit in (np.inf, 2 * misfits.max()):
        assert both.sums(thetas, limit).misfits[:, 0] == pytest.approx(misfits, rel=1e-3)


@pytest.mark.parametrize("cuts", [(), (200,)])
def test_it_does_so_in_windows_with_nothing_measured(space, simulator, cuts):
    inductances, inputs = np.tile([0.1, 1e-4, 1e-7], 100), STEPS * (np.arange(300) < 200)
    run = simulator(
        space(*MOTOR), TIME, inputs, np.full(300, np.nan), holds="zero", cuts=cuts, tolerance=1e-6
    )
    windows = [kept[:, 0] for _, kept in run.windows(np.outer(inductances, [1, 0, 0]), Keep.OUTPUTS)]
    truths = np.array([motor(each, inputs) for each in inductances[:3]]).T
    truths[200:] *= not cuts
    assert len(windows) > 1
    assert np.abs(np.concatenate(windows) - np.tile(truths, 100)).max() < 2e-3


def test_forty_states(space, simulator, method):
    names, time = ["u", "x", "v", *(f"x{index}" for index in range(2, 40))], np.linspace(0, 20, 50)
    drift = ", ".join(f"a*({names[k]} - 2*{names[k + 1]} + {names[min(k + 2, 40)]})" for k in range(40))
    rod = space(drift, ", ".join("0" * 40))
    matrix = 3 * (np.eye(40, k=1) + np.eye(40, k=-1) - np.diag([2] * 39 + [1]))
    run = simulator(rod, time, np.ones(50), holds="zero", method=method, tolerance=1e-6)
    truth = np.array([1 - expm(matrix * now).sum(axis=1) for now in time])
    assert run.along(np.full(3, 3.0), Keep.STATES) == pytest.approx(truth, abs=1e-5)


def test_a_state_that_all_others_feel(space, simulator):
    """The stiff solver eliminates it last, out of the order in which it was written."""
    hub = space("a*(v + x2 + x3 - 3*x), x - v, 2*(x - x2), 3*(x - x3)", "1, 0, 0.5, 2")
    matrix, time = np.array([[-3e3, 1e3, 1e3, 1e3], [1, -1, 0, 0], [2, 0, -2, 0], [3, 0, 0, -3]]), TIME[:50]
    truth = np.array([expm(matrix * now) @ [1, 0, 0.5, 2] for now in time])
    run = simulator(hub, time, method="stiff", tolerance=1e-8)
    assert run.along(np.full(3, 1e3), Keep.STATES) == pytest.approx(truth, abs=1e-7)
