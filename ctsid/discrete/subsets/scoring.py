"""The compiled score of one subset, for the swarms and the exact search."""

import numpy as np

from ctsid.discrete.subsets.compiled import inlined, kernel, scalar_kernel, subroutine
from ctsid.discrete.subsets.problem import DEPENDENT, SSE_FLOOR, SubsetProblem

_CHOLESKY_ACCURACY = 1e-8


def workspace(problem: SubsetProblem) -> tuple[np.ndarray, np.ndarray]:
    """Scratch arrays for `score`."""
    width = np.isfinite(problem.by_size).sum() + 4
    return np.zeros(len(problem.columns) + 4, dtype=np.uint64), np.zeros((width, width))


@inlined
def _cholesky_sse(gram: np.ndarray, members: np.ndarray, last: np.uint64, factor: np.ndarray) -> float:
    """The last pivot of the members' Gram matrix, or NaN where rounding could have spoilt it.

    `factor` gets DLᵀ on and above its diagonal and L below, four columns at a time: the rows are too short
    for the compiler's own vectoriser. Unsigned indices spare the checks for negative ones.
    Rounding moves the last pivot by about ε(1 + ‖θ‖²), so the coefficients θ are solved for as well.
    """
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for row in range(last + one):
        source, column = members[row], np.uint64(row)
        while column <= last:
            a, b = gram[source, members[column]], gram[source, members[column + one]]
            c, d = gram[source, members[column + two]], gram[source, members[column + three]]
            earlier = np.uint64(0)
            while earlier < row:
                share = factor[row, earlier]
                a, b = a - share * factor[earlier, column], b - share * factor[earlier, column + one]
                c, d = c - share * factor[earlier, column + two], d - share * factor[earlier, column + three]
                earlier += one
            factor[row, column], factor[row, column + one] = a, b
            factor[row, column + two], factor[row, column + three] = c, d
            column += four
        if not factor[row, row] > 1e-12:
            return np.nan
        inverse = 1 / factor[row, row]
        for later in range(row + one, last + one):
            factor[later, row] = factor[row, later] * inverse
    amplification = 1.0
    for step in range(last):
        solved = last - one - step
        coefficient = factor[last, solved]
        amplification += coefficient * coefficient
        for unsolved in range(solved):
            factor[last, unsolved] -= coefficient * factor[solved, unsolved]
    return factor[last, last] if 2.2e-16 * amplification < _CHOLESKY_ACCURACY * factor[last, last] else np.nan


@scalar_kernel
def score(problem: SubsetProblem, chosen: np.ndarray, members: np.ndarray, factor: np.ndarray) -> float:
    """The fitness of a boolean mask, at a cost that depends on its size and not on the record's length."""
    size, weight = np.uint64(0), 1.0
    for column in range(len(chosen)):
        members[size] = column
        size += np.uint64(chosen[column])
    if problem.by_size[size] == np.inf:
        return np.inf
    for place in range(size):
        weight *= problem.weights[members[place]]
    members[size] = len(chosen)
    sse = _cholesky_sse(problem.gram, members, size, factor)
    if np.isnan(sse):
        sse = orthogonal_sse(problem.columns, members[: np.int64(size) + 1].astype(np.int64))
    return sse * problem.by_size[size] * weight


@kernel
def orthogonal_sse(columns: np.ndarray, members: np.ndarray) -> float:
    """What the other members leave of the last, by modified Gram-Schmidt. Dependent ones are skipped."""
    length = columns.shape[1]
    vectors = np.empty((len(members), length))
    squares = np.empty(len(members))
    for place, member in enumerate(members):
        for index in range(length):
            vectors[place, index] = columns[member, index]
        for earlier in range(place + 1):
            product = 0.0
            for index in range(length):
                product += vectors[place, index] * vectors[earlier, index]
            if earlier == place:
                squares[place] = product
            elif squares[earlier] > DEPENDENT:
                share = product / squares[earlier]
                for index in range(length):
                    vectors[place, index] -= share * vectors[earlier, index]
    return max(squares[-1], SSE_FLOOR)


@subroutine
def rotate(matrix: np.ndarray, row: int, column: int, first: int, stop: int) -> None:
    """A Givens rotation of `row` and the next, in columns `first:stop`, that zeroes the next's `column`."""
    upper, below = matrix[row, first:stop], matrix[row + 1, first:stop]
    length = np.sqrt(matrix[row, column] ** 2 + matrix[row + 1, column] ** 2)
    if length > 0:
        cosine, sine = matrix[row, column] / length, matrix[row + 1, column] / length
        for index in range(len(upper)):
            a, b = upper[index], below[index]
            upper[index], below[index] = cosine * a + sine * b, cosine * b - sine * a
    matrix[row + 1, column] = 0.0
