"""Implicit equations, against NumPy's solution of the same linear system."""

import numpy as np
from scipy.integrate import solve_ivp

import ctsid
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Solver
from ctsid.pipelines.jobs import settings_for
from ctsid.proposers.study import Study
from tests.files.test_kernels import methods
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
