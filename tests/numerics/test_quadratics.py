import numpy as np
import pytest

from ctsid.numerics.elimination import Arrow, DampedSteps
from ctsid.numerics.moves import Student
from ctsid.numerics.quadratics import Blocks, Curvature, covariance
from ctsid.tracing.calling import traced


@traced
def find(loops, local):
    local.find(loops)


def damped_steps(slope, curvature, dampings, low, high):
    blocks = curvature.blocks.edges.shape[:2] if curvature.blocks else ()
    local = DampedSteps.empty(Arrow.empty(len(curvature.core), *blocks), len(dampings))
    curvature.copy_to(local.curvature)
    local.slope[:], local.dampings[:], local.limits[:] = slope, dampings, (low, high)
    find(local)
    return local.steps


def curvature_of(shared, sizes):
    """Of experiments that each feel the shared parameters and their own, in wildly different units."""
    rng, count = np.random.default_rng(shared), shared + sum(sizes)
    curvature, first = np.zeros((count, count)), shared
    for size in sizes:
        places = np.r_[:shared, first : first + size]
        jacobian = rng.standard_normal((60, len(places)))
        curvature[np.ix_(places, places)] += jacobian.T @ jacobian
        first += size
    units = 10.0 ** rng.uniform(-6, 6, count)
    return curvature * np.outer(units, units), units


@pytest.fixture(params=[(5, 2, 30), (0, 3, 20), (7, 1, 50), (45, 3, 0)], ids=str)
def problem(request):
    """A curvature in blocks, the same as one matrix without its units, and those."""
    shared, own, count = request.param
    matrix, units = curvature_of(shared, [own] * count or [own])
    rows = shared + np.arange(own * count).reshape(count, own)
    blocks = Blocks(matrix[rows, :shared], matrix[rows[:, :, None], rows[:, None]])
    curvature = Curvature(matrix[:shared, :shared], blocks) if count else Curvature(matrix)
    return curvature, matrix / np.outer(units, units), units


def test_blocks_are_inverted_as_a_dense_matrix_would_be(problem):
    curvature, scaled, units = problem
    inverse, shared = np.linalg.inv(scaled), len(curvature.core)
    assert np.allclose(curvature.dense() / np.outer(units, units), scaled)
    assert np.allclose(curvature.solved(units) * units, inverse.sum(axis=1))
    marginal = covariance(curvature.eliminated()[0]) * np.outer(units, units)[:shared, :shared]
    assert np.allclose(marginal, inverse[:shared, :shared])
    assert curvature.log_determinant() == pytest.approx(
        np.linalg.slogdet(scaled)[1] + 2 * np.log(units).sum()
    )
    shape = Student(0 * units, *curvature.root()).stretched(units)
    root = shape.coloured(np.eye(len(units))).T
    assert np.allclose(root @ root.T, inverse) and np.allclose(shape.scales**2, inverse.diagonal())
    assert np.allclose(shape.whitened(root.T), np.eye(len(units)))
    assert shape.log_volume == pytest.approx(np.linalg.slogdet(inverse)[1] / 2)


def test_damped_steps_make_up_for_a_parameter_at_its_limit(problem):
    curvature, scaled, units = problem
    pull = np.random.default_rng(0).standard_normal(len(units))
    dampings, low, high = np.array([0, 0.1, 30]), np.full(len(units), -np.inf), np.full(len(units), np.inf)
    low[-1] = high[-1] = 0.3 / units[-1]
    for damping, step in zip(
        dampings, damped_steps(pull * units, curvature, dampings, low, high), strict=True
    ):
        damped = (scaled + damping * np.diag(scaled.diagonal()))[:-1, :-1]
        assert np.allclose(step * units, [*-np.linalg.solve(damped, (pull + 0.3 * scaled[-1])[:-1]), 0.3])
