"""Implicit equations, against NumPy's solution of the same linear system."""

import numpy as np
from scipy.integrate import solve_ivp

import ctsid
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Solver
from ctsid.pipelines.jobs import settings_for
from ctsid.proposers.study import Study
from tests.files.test_kernels import methods, stated
from tests.files.test_switches import T


@methods
def test_a_mass_matrix_with_a_zero_pivot_and_a_stated_rate(method):
    model = {
        "equations": [
            "b' + cos(y)*`c c`' = sin(t) - a",
            "2*(a' + b) + `c c`'/4 = y' - where(y >= 9, 1, 0)",
            "a'*sin(b)/2 + b' + 3*`c c`' + `c c` = 0",
            "2*d' = 1",
        ],
        "states": {"y": {"rate": "-y + a", "initial": "1"}},
    }

    def rates(now, x):
        y, b, c, a, _ = x
        mass = [[1, np.cos(y), 0], [0, 0.25, 2], [1, 3, np.sin(b) / 2]]
        return a - y, *np.linalg.solve(mass, [np.sin(now) - a, a - y - 2 * b, -c]), 0.5

    t = T[:12]
    study = Study(ctsid.read({"t": t, "y": t}, time="t", output="y"), settings_for("ode", {"model": model}))
    family = study.physics(study.holds[0])
    assert family.state_names == ("y", "b", "c c", "a", "d")
    simulator = study.objective(family, study.data).simulator(
        family.having("free"), Solver(1e-9, 1, (method,))
    )
    exact = solve_ivp(rates, (0, t[-1]), [1, 0, 0, 0, 0], t_eval=t, rtol=1e-10, atol=1e-12).y.T
    np.testing.assert_allclose(simulator.along(family.values(), Keep.STATES), exact, atol=1e-6)


@methods
def test_dry_friction_in_coupled_joints_holds_until_each_gives_way(method):
    model = {
        "equations": ["y' + 0.8*w' = t/2 - sign(y)", "0.8*y' + w' = 0.9 - sign(w)"],
        "states": {"y": {"initial": "0"}, "w": {"initial": "0"}},
    }
    objective, fit = stated({"t": T, "y": T}, model, Solver(1e-8, 1, (method,)), ())
    states = objective.simulator(fit.free, fit.solver).along(fit.theta, Keep.STATES)
    # While w sticks, its friction is 0.9 - 0.8 y'. That reaches -1 at t = 6.75.
    late = np.maximum(T - 6.75, 0) ** 2 / 4 / (1 - 0.8**2)
    exact = np.column_stack([np.maximum(T - 2, 0) ** 2 / 4 + 0.64 * late, -0.8 * late])
    np.testing.assert_allclose(states, exact, atol=1e-4)
