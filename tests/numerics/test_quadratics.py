import numpy as np
import pytest

from ctsid.numerics.quadratics import _trailing_blocks, covariance, covariance_root, damped_steps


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


@pytest.mark.parametrize(
    ("shared", "sizes", "eliminated"),
    [(5, [2] * 30, 60), (0, [3] * 20, 60), (7, [1] * 50, 50), (4, [2] * 20 + [3] * 2, 9), (45, [3], 0)],
)
def test_many_experiments_are_solved_as_a_dense_matrix_would_be(shared, sizes, eliminated):
    curvature, units = curvature_of(shared, sizes)
    scaled, pull = curvature / np.outer(units, units), np.random.default_rng(0).standard_normal(len(units))
    assert _trailing_blocks(curvature).size == eliminated
    assert np.allclose(covariance(curvature) * np.outer(units, units), np.linalg.inv(scaled))
    root = covariance_root(curvature) * units[:, None]
    assert np.allclose(root @ root.T, np.linalg.inv(scaled))
    dampings, far = np.array([0, 0.1, 30]), np.full(len(units), np.inf)
    for damping, step in zip(
        dampings, damped_steps(pull * units, curvature, dampings, -far, far), strict=True
    ):
        assert np.allclose(
            step * units, -np.linalg.solve(scaled + damping * np.diag(scaled.diagonal()), pull)
        )
