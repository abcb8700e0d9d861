"""Elementary functions against NumPy, and symbolic derivatives against differences."""

import numpy as np
import pytest

from ctsid.engine.kernel import Keep
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import FUNCTIONS, ZERO, Role, Variable, evaluate

UNARY = [name for name in FUNCTIONS if name not in ("min", "max")]
SIZES = np.geomspace(1e-9, 600, 300)


def computed(space, simulator, outputs, a, b):
    run = simulator(space("0", "0", outputs), np.zeros(1))
    return next(run.windows(np.c_[a, b, b], Keep.OUTPUTS))[1][0]


def test_functions_of_one_argument(space, simulator):
    x = np.r_[SIZES, -SIZES, 0, np.nan]
    found = computed(space, simulator, ", ".join(f"{name}(a)" for name in UNARY), x, x)
    for name, values in zip(UNARY, found, strict=True):
        with np.errstate(all="ignore"):
            assert values == pytest.approx(FUNCTIONS[name](x), rel=1e-13, abs=1e-15, nan_ok=True), name


def test_functions_of_two_arguments(space, simulator):
    a, b = (grid.ravel() for grid in np.meshgrid([0, 1e-3, 0.7, 40, np.nan], [0.5, 1, 2.3, np.nan]))
    found = computed(space, simulator, "min(a, b), max(a, b), a^b, a^1.5", a, b)
    expected = np.array([np.minimum(a, b), np.maximum(a, b), a**b, a**1.5])
    assert found == pytest.approx(expected, rel=1e-13, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        *(f"v*{name}(x*v + 1)" for name in UNARY),
        *("min(x, v^2)", "max(x, v^2)", "min(2*v, x)", "max(1, x)"),
        *("x^v", "2^x", "x^2.5/(1 + v*x)^2", "a*x^3*v - x/v + u*x"),
    ],
)
def test_derivatives_agree_with_central_differences(space, text):
    [expr], by = space(text, "0").drift, [Variable(Role.STATE, index) for index in range(2)]
    for point in np.random.default_rng(0).uniform(0.2, 2, (5, 2)):

        def value(at, expr=expr):
            return evaluate(expr, lambda variable: at[variable.index] if variable in by else 0.7)

        differences = [(value(point + step) - value(point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
        slopes = [value(point, derivative(expr, state)) for state in by]
        assert slopes == pytest.approx(differences, rel=1e-6, abs=1e-8)


def test_what_does_not_depend_on_a_variable_has_an_exact_zero(space):
    assert derivative(space("a*sin(v) + sign(x)", "0").drift[0], Variable(Role.STATE, 0)) == ZERO
