"""Values that are not finite give NaN, and neither an exception, a warning nor LAPACK's own complaint."""

import numpy as np
import pytest

from ctsid.numerics import factorising
from ctsid.numerics.dead_times import scan_dead_times
from ctsid.numerics.quadratics import Curvature
from ctsid.numerics.regression import forward_selection, least_squares
from tests.numerics.test_quadratics import damped_steps

pytestmark = pytest.mark.filterwarnings("error")
SOUND = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.0], [0.5, 0.0, 2.0]])
COLUMNS = np.random.default_rng(0).standard_normal((60, 3))


def parts(found):
    return found if isinstance(found, tuple) else (found,)


def with_entry(array, value):
    array = array.copy()
    array.flat[0] = value
    return array


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["cholesky", "eigh", "eigvals", "inv", "pinv", "solve", "svd"])
def test_a_faulty_matrix_spoils_only_its_own_result(name, value):
    routine, rest = getattr(factorising, name), [np.ones((3, 2))] * (name == "solve")
    expected, faulty = parts(getattr(np.linalg, name)(SOUND, *rest)), with_entry(SOUND, value)
    batch, alone = parts(routine(np.array([faulty, SOUND]), *rest)), parts(routine(faulty, *rest))
    for (first, second), single, right in zip(batch, alone, expected, strict=True):
        assert np.isnan([first, single]).all() and second == pytest.approx(right)


@pytest.mark.parametrize("name", ["cholesky", "inv", "solve"])
def test_so_does_a_singular_one(name):
    rest = [np.ones((3, 2))] * (name == "solve")
    singular, sound = getattr(factorising, name)(np.array([0 * SOUND, SOUND]), *rest)
    assert np.isnan(singular).all() and sound == pytest.approx(getattr(np.linalg, name)(SOUND, *rest))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_regression_on_such_a_value_has_an_infinite_error(value, capfd):
    target = COLUMNS @ [1.0, 2.0, 0.0]
    for arguments in ((with_entry(COLUMNS, value), target), (COLUMNS, with_entry(target, value))):
        coefficients, error = least_squares(*arguments)
        assert np.isnan(coefficients).all() and error == np.inf
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_forward_selection_passes_over_such_a_column(value):
    chosen = forward_selection(with_entry(COLUMNS, value), COLUMNS[:, 1], np.zeros(3, bool), np.full(3, 9.0))
    assert chosen.tolist() == [False, True, False]


@np.errstate(all="ignore")
def test_searches_go_on():
    known = with_entry(COLUMNS[:, :1], np.inf)
    assert scan_dead_times(COLUMNS[:, 2:], known, lambda _, lag: COLUMNS[:, [lag]], [[1, 2]]) == [2]
    overflowed, wide = with_entry(SOUND, np.inf), np.full(3, np.inf)
    assert np.isnan(damped_steps(np.ones(3), Curvature(overflowed), np.ones(2), -wide, wide)).all()
