"""The filter, against a Kalman filter in NumPy that is discretised exactly."""

import numpy as np
import pytest
from scipy.linalg import expm

from ctsid.engine.kernel import Keep

RNG = np.random.default_rng(0)
TIME = np.cumsum(RNG.uniform(0.05, 0.15, 150))
INPUTS = np.repeat(RNG.uniform(-1, 1, 15), 10)
MEASURED = np.where(RNG.random((150, 2)) < 0.2, np.nan, 0.2 * RNG.normal(size=(150, 2)))
SPRING = {"drift": "v, -a*x - 0.6*v + u", "initial": "0.5, 0", "outputs": "x, x + 2*v", "noise": "0.1, 0.3"}


def kalman(drift, diffusion, sensors, start, deviations, rows=slice(None)):
    """Minus twice the log likelihood, without 2π, and the last mean. The input drives the second state."""
    size, time, total = len(drift), TIME[rows], 0.0
    A, mean, P = np.array(drift, dtype=float), np.array(start, dtype=float), np.diag(np.square(deviations))
    for k, (measured, h) in enumerate(zip(MEASURED[rows], np.diff(time, prepend=time[0]), strict=True)):
        forced = expm(h * np.block([[A, np.eye(size)[:, 1:2]], [np.zeros((1, size + 1))]]))
        mean = forced[:size] @ np.append(mean, INPUTS[rows][k - 1])
        van_loan = expm(h * np.block([[-A, np.diag(np.square(diffusion))], [0 * A, A.T]]))
        transition = van_loan[size:, size:].T
        P = transition @ P @ transition.T + transition @ van_loan[:size, size:]
        seen = ~np.isnan(measured)
        C = np.array(sensors, dtype=float)[seen]
        S, error = C @ P @ C.T + np.diag(np.square([0.1, 0.3])[seen]), measured[seen] - C @ mean
        total += error @ np.linalg.solve(S, error) + np.linalg.slogdet(S)[1]
        gain = P @ C.T @ np.linalg.inv(S)
        mean, P = mean + gain @ error, P - gain @ S @ gain.T
    return total, mean


def deviances(run, thetas):
    misfits, log_weights = run.sums(np.array(thetas, dtype=float))
    return (misfits - log_weights).sum(axis=1)


@pytest.fixture
def filtered(simulator, method):
    def build(space, **settings):
        settings = {"tolerance": 1e-7, "least_steps": 16, "method": method} | settings
        return simulator(space, TIME, INPUTS, MEASURED, holds="zero", **settings)

    return build


@pytest.mark.parametrize(("steps", "tolerance", "error"), [(1, 1e-3, 2e-3), (16, 1e-7, 1e-5)])
def test_white_process_noise(space, filtered, steps, tolerance, error):
    thetas = [[4, 0.2, 0.5], [-1, 0, 1], [9, 0.1, 0]]
    run = filtered(space(**SPRING, diffusion="b, c"), least_steps=steps, tolerance=tolerance)
    truths = [kalman([[0, 1], [-a, -0.6]], g, [[1, 0], [1, 2]], [0.5, 0], [0, 0]) for a, *g in thetas]
    assert deviances(run, thetas) == pytest.approx([total for total, _ in truths], abs=300 * error)
    assert run.along(np.array(thetas[0]), Keep.STATES)[-1] == pytest.approx(truths[0][1], abs=error)


@pytest.mark.parametrize(("precision", "error"), [("float64", 3e-3), ("float32", 3e-2)])
def test_a_slow_load_in_two_records(space, filtered, precision, error):
    thetas = [[4, 0.7, 3], [2, 2, 0.3], [4, 0, 1]]
    loaded = space(**SPRING, diffusion="0.1, 0", loads=[(1, "b, c")])

    def truth(a, size, memory):
        drift, diffusion = (
            [[0, 1, 0], [-a, -0.6, 1], [0, 0, -1 / memory]],
            [0.1, 0, size * (2 / memory) ** 0.5],
        )
        model = drift, diffusion, [[1, 0, 0], [1, 2, 0]], [0.5, 0, 0], [0, 0, size]
        return sum(kalman(*model, rows)[0] for rows in (slice(90), slice(90, None)))

    run = filtered(loaded, cuts=[90], precision=precision, tolerance=1e-5)
    assert deviances(run, thetas) == pytest.approx([truth(*theta) for theta in thetas], abs=error)


def test_separate_plants_need_only_their_own_covariances(space, filtered):
    lags = space("-x, -a*v + u", "0.5, 0", "x, v", noise="0.1, 0.3", diffusion="b, c", blocks=((0,), (1,)))
    truth = kalman([[-1, 0], [0, -2]], [0.2, 0.5], np.eye(2), [0.5, 0], [0, 0])[0]
    assert deviances(filtered(lags), [[2, 0.2, 0.5]]) == pytest.approx([truth], abs=3e-3)


def test_a_stiff_plant_changes_solver_with_its_covariance(space, simulator):
    lagging = space("a*(v - x), -v + u", "0, 0", "x, v", noise="0.1, 0.3", diffusion="0, b")
    run = simulator(lagging, TIME, INPUTS, MEASURED, holds="zero", tolerance=1e-5)
    # The oracle's exponentials overflow on so fast a lag, so it takes the limit in which x is v.
    truth = kalman([[-1, 0], [0, -1]], [0, 0.5], [[0, 1], [0, 1]], [0, 0], [0, 0])[0]
    assert deviances(run, [[1e6, 0.5, 0]]) == pytest.approx([truth], abs=0.1)


def test_a_nonlinear_sensor_is_linearised_at_the_prediction(space, simulator):
    """On the logarithm's scale, exp(x) is a linear sensor."""
    plant = space(**SPRING | {"outputs": "exp(x), exp(x + 2*v)"}, diffusion="b, c", logarithmic=True)
    run = simulator(plant, TIME, INPUTS, np.exp(MEASURED), holds="zero", least_steps=16)
    truth = kalman([[0, 1], [-4, -0.6]], [0.2, 0.5], [[1, 0], [1, 2]], [0.5, 0], [0, 0])[0]
    assert deviances(run, [[4, 0.2, 0.5]]) == pytest.approx([truth], abs=3e-3)


def test_an_empty_tank_has_a_likelihood(space, simulator, method):
    tank = space("u - a*sqrt(x)", "0", noise="0.1", diffusion="b", limits=[(0, "0", None)])
    run = simulator(tank, TIME, np.maximum(INPUTS, 0), MEASURED[:, 0], holds="zero", method=method)
    assert np.isfinite(deviances(run, [[1, 0.1, 0]])).all()
