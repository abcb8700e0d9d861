"""A late first row, the time, impulses, noisy inputs and sticking, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import ctsid
from ctsid.engine.simulator import Solver
from ctsid.inference.objective import Fit
from ctsid.pipelines.jobs import reading_for, settings_for
from ctsid.proposers.study import Study

methods = pytest.mark.parametrize("method", ["explicit", "stiff"])


def stated(data, model, solver, inputs="u"):
    settings = settings_for("ode", {"model": model})
    study = Study(
        ctsid.read(data, time="t", input=inputs, output="y", **reading_for("ode", settings, inputs)), settings
    )
    family = study.physics(study.holds[0], [1.0] * len(model["states"]))
    return study.objective(family, study.data), Fit(family.values(), family.having("free"), solver)


@methods
def test_each_record_runs_from_the_start_with_the_time_and_a_resting_input(method):
    times = np.array([1.5, 2, 3, 5]), np.array([0.5, 1, 4, 4.5, 6])
    data = [{"t": t, "u": 0 * t + level, "y": t} for t, level in zip(times, (2, 3), strict=True)]
    model = {"start": 0.5, "states": {"y": {"rate": "delay(u, 0.3) + cos(t)", "initial": "7"}}}
    objective, fit = stated(data, model, Solver(1e-9, 8, (method,)))
    exact = [7 + level * (t - 0.5) + np.sin(t) - np.sin(0.5) for t, level in zip(times, (2, 3), strict=True)]
    np.testing.assert_allclose(objective.free_run(fit)[:, 0], np.concatenate(exact), atol=1e-4)


@methods
@pytest.mark.parametrize("lag", [0, 0.37])
def test_an_impulse_adds_its_area_before_the_row_is_measured(method, lag):
    t, doses = 0.5 * np.arange(200), np.full(200, np.nan)
    doses[[0, 7, 63, 64, 150]] = 1, 2, 3, 4, 5
    rate = f"2*delay(u, {lag}) - 0.4*y" if lag else "2*u - 0.4*y"
    model = {"inputs": {"u": {"hold": "impulse"}}, "states": {"y": {"rate": rate, "initial": "0"}}}
    objective, fit = stated([{"t": t, "u": doses, "y": t}] * 2, model, Solver(1e-8, 16, (method,)))
    since = t[:, None] - t - lag
    exact = np.where(since >= 0, 2 * np.exp(-0.4 * since), 0) @ np.nan_to_num(doses)
    np.testing.assert_allclose(objective.free_run(fit)[:, 0], np.tile(exact, 2), atol=3e-4 if lag else 1e-6)


def test_a_noisy_input_has_the_likelihood_of_its_joint_gaussian():
    rng, rows, decay = np.random.default_rng(0), 80, np.exp(-0.25)
    lags = np.subtract.outer(np.arange(rows), np.arange(rows))
    response = np.where(lags > 0, 2 * (1 - decay) * decay ** (lags - 1.0), 0) + 0.7 * np.eye(rows)
    u, bars = rng.normal(size=rows), rng.uniform(0.05, 0.2, rows)
    y = response @ (u - 0.1 + 0.3 * rng.normal(size=rows)) + bars * rng.normal(size=rows)
    model = {
        "inputs": {"u": {"hold": "zero", "noise": 0.3, "bias": 0.1}},
        "states": {"x": {"rate": "u - 0.5*x", "initial": "0"}},
        "outputs": {"y": {"value": "x + 0.7*u", "noise": "error bar"}},
    }
    objective, fit = stated(
        {"t": 0.5 * np.arange(rows), "u": u, "y": y, "error bar": bars}, model, Solver(1e-9, 8)
    )
    law = stats.multivariate_normal(response @ (u - 0.1), 0.09 * response @ response.T + np.diag(bars**2))
    assert objective.values(fit.theta[None], fit)[0] == pytest.approx(-2 * law.logpdf(y), abs=1e-4)


@methods
def test_a_mass_on_a_spring_reverses_and_then_sticks_where_coulomb_said(method):
    t = 0.1 * np.arange(200)
    states = {"y": {"rate": "v", "initial": "7.5"}, "v": {"rate": "-y - sign(v)", "initial": "0"}}
    objective, fit = stated({"t": t, "y": t}, {"states": states}, Solver(1e-6, 1, (method,)), ())
    # Each half swing is about a centre on the side that it comes from, and loses twice the friction.
    swing = np.minimum(t // np.pi, 4)
    exact = np.where(swing < 4, (-1) ** swing + (6.5 - 2 * swing) * np.cos(t), -0.5)
    run = objective.free_run(fit)[:, 0]
    np.testing.assert_allclose(run, exact, atol=2e-3)
    assert np.ptp(run[swing == 4][1:]) == 0


@methods
def test_stribeck_friction_breaks_away_at_the_static_force(method):
    t, rate = 0.02 * np.arange(150), "t - (1 + 0.5*exp(-(y/0.2)^2))*sign(y)"
    objective, fit = stated(
        {"t": t, "y": t}, {"states": {"y": {"rate": rate, "initial": "0"}}}, Solver(1e-6, 1, (method,)), ()
    )
    moving = solve_ivp(
        lambda now, v: now - 1 - 0.5 * np.exp(-((v / 0.2) ** 2)),
        (1.5, 3),
        [0],
        t_eval=t[76:],
        rtol=1e-10,
        atol=1e-12,
    )
    np.testing.assert_allclose(objective.free_run(fit)[:, 0], np.r_[np.zeros(76), moving.y[0]], atol=1e-5)
