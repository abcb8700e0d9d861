import numpy as np
import pytest
from scipy.optimize import curve_fit

from ctsid.expr.expressions import ONE, Role, Variable, evaluate
from ctsid.expr.library import FUNCTION_KINDS
from ctsid.proposers.functions.catalogue import catalogue
from ctsid.proposers.functions.regression import Guess, SparseRegression, Term

Y, U = Variable(Role.OUTPUT, 0), Variable(Role.INPUT, 0)


@pytest.mark.parametrize(("low", "high"), [(0.5, 3), (-2, 2), (-9, -4), (300, 350), (1e-6, 5e-6)])
def test_every_function_is_defined_on_the_record_for_all_its_guesses(low, high):
    rng = np.random.default_rng(0)
    signals = {Y: rng.uniform(low, high, 200), U: rng.uniform(1, 2, 200)}
    functions = catalogue(signals, FUNCTION_KINDS)
    assert len(functions) > 30
    for function in functions:
        for guess in function.grid:
            values = evaluate(function.expr, lambda v, g=guess: signals[v] if v in signals else g[v.index])
            assert np.isfinite(values).all(), function.expr


def test_inner_parameters_are_those_of_scipy():
    rng = np.random.default_rng(1)
    y = rng.uniform(0, 6, 400)
    target = 1.5 * y / (2.8 + y) + 0.003 * rng.standard_normal(400)
    plain = [Term(ONE, 0.0), Term(Y, 0.0)]
    regression = SparseRegression({Y: y}, target, lambda columns: columns, 400, np.log(400))
    best = regression.search(plain, catalogue({Y: y}, FUNCTION_KINDS), [Guess((), {})])[0]
    expected = curve_fit(lambda y, gain, half: gain * y / (half + y), y, target)[0]
    np.testing.assert_allclose([*best.coefficients, *next(iter(best.values.values()))], expected, rtol=1e-3)


def test_a_falling_hill_terms_coefficient_is_its_height():
    u = np.random.default_rng(2).uniform(10, 100, 400)
    regression = SparseRegression(
        {U: u}, 3 / (1 + (u / 60) ** 7.5), lambda columns: columns, 400, np.log(400)
    )
    best = regression.search([Term(U, 0.0)], catalogue({U: u}, ["hill"]), [Guess((), {})])[0]
    np.testing.assert_allclose([*best.coefficients, *next(iter(best.values.values()))], [3, 60, 7.5], 1e-3)
