"""The loop, against MINPACK through SciPy."""

import math

import numpy as np
import pytest
from scipy.optimize import approx_fprime, least_squares

from ctsid.numerics.levenberg_marquardt import Step, levenberg_marquardt

TIME = np.linspace(0, 4, 60)
DECAY = 2 * np.exp(-1.3 * TIME) + 0.5 + 0.02 * np.random.default_rng(0).normal(size=60)


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def decay(x):
    return x[0] * np.exp(-x[1] * TIME) + x[2] - DECAY


def logarithm(x):
    """Its first undamped step from 10 leaves the domain."""
    return np.log(np.where(x > 0, x, np.nan))


def minimised(residuals, start, iterations=200, gain=1e-16):
    """The last step, and the loss at each linearisation."""
    losses = []

    def linearised(point):
        errors, jacobian = residuals(point), np.atleast_2d(approx_fprime(point, residuals))
        curvature = jacobian.T @ jacobian
        losses.append(errors @ errors)

        def step(damping):
            damped = curvature + damping * np.diag(curvature.diagonal())
            moved = point - np.linalg.solve(damped, jacobian.T @ errors)
            return Step(moved, np.sum(residuals(moved) ** 2), damping)

        return losses[-1], step

    first = Step(np.array(start, float), math.inf, 0.0)
    return levenberg_marquardt(first, linearised, iterations, gain, 1e-4), losses


def scripted(gains, **options):
    """The number of steps taken, where the loss starts at 100 and each step gains what the script says."""
    losses = 100 - np.cumsum([0, *gains])

    def linearised(number):
        return losses[number], lambda damping: Step(number + 1, losses[number + 1], damping)

    options = {"iterations": len(gains), "gain": 0.0, "least_damping": 1e-3} | options
    return levenberg_marquardt(Step(0, 100.0, 0.0), linearised, **options).point


@pytest.mark.parametrize(("residuals", "start"), [(rosenbrock, [-1.2, 1]), (decay, [1, 5, 0])])
def test_it_goes_downhill_to_the_minimum_that_scipy_finds(residuals, start):
    expected = least_squares(residuals, start, method="lm", xtol=1e-14, ftol=1e-14)
    found, losses = minimised(residuals, start)
    assert found.point == pytest.approx(expected.x, rel=1e-5)
    assert found.loss == pytest.approx(2 * expected.cost, abs=1e-10)
    assert np.all(np.diff(losses) < 0) and len(losses) < 60


def test_a_linear_problem_takes_one_step():
    columns = np.vander(TIME, 3)
    found, _ = minimised(lambda x: columns @ x - DECAY, [0, 0, 0], iterations=1)
    assert found.point == pytest.approx(np.polyfit(TIME, DECAY, 2), rel=1e-5)


def test_a_step_that_leaves_the_domain_is_damped():
    assert minimised(logarithm, [10])[0].point == pytest.approx([1])


def test_it_ends_with_its_iterations_or_when_one_gains_too_little():
    assert scripted([8, 4, 2, 1, 5], iterations=2) == 2
    assert scripted([8, 4, 2, 1, 5], gain=3) == 3


def test_where_no_step_helps_the_start_is_kept_with_its_own_loss():
    dampings = []

    def step(damping):
        dampings.append(damping)
        return Step("elsewhere", 8.0, damping)

    found = levenberg_marquardt(Step("start", math.inf, 0.0), lambda _: (7.0, step), 50, 0, 1e-2)
    assert found == ("start", 7.0, 0.0)
    assert dampings[:3] == pytest.approx([0, 1e-2, 1e-1]) and len(dampings) < 15


def test_a_step_that_says_no_damping_would_help_is_not_tried_again():
    dampings = []

    def step(damping):
        dampings.append(damping)
        return Step("elsewhere", 8.0, math.inf)

    levenberg_marquardt(Step("start", 7.0, 1.0), lambda _: (7.0, step), 50, 0, 1e-2)
    assert dampings == [1.0]


def test_a_point_that_cannot_be_linearised_ends_the_loop():
    start = Step("start", 7.0, 1.0)
    assert levenberg_marquardt(start, lambda _: None, 50, 0, 1e-2) == start
