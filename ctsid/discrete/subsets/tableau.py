"""A subset that moves by adds, drops and swaps, with the gain of every such move at hand."""

from typing import NamedTuple

import numpy as np

from ctsid.discrete.compiled import bare_kernel, subroutine
from ctsid.discrete.factoring import LEAST_SAFE_RESIDUAL
from ctsid.discrete.subsets.problem import DEPENDENT, SSE_FLOOR, SubsetProblem, rotate

_NONE = -1
_ROUGHLY_DEPENDENT = 1e-11
_NO_COLUMNS = np.empty(0, dtype=np.int64)


class _State(NamedTuple):
    matrix: np.ndarray
    order: np.ndarray
    """Starts with the members, in the order of the matrix's rows."""
    chosen: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    """Of what the members leave of each column: its square, and its product with the target."""
    scratch: np.ndarray
    gram: np.ndarray
    weights: np.ndarray
    rough: bool
    least_square: float


class Tableau:
    """The factor, rotated so that its first rows are triangular in the chosen columns.

    The rows below hold what the chosen columns leave of every other, so all moves are priced at once.
    Every update is orthogonal, so nearly collinear columns lose no accuracy. A `rough` tableau builds only
    the first rows, from the Gram matrix: far cheaper among many candidates, but with half the digits.
    """

    def __init__(self, problem: SubsetProblem, rough: bool = False) -> None:
        rough = bool(rough and problem.columns[-1, -1] ** 2 > LEAST_SAFE_RESIDUAL)
        self._state = _State(
            np.empty_like(problem.gram) if rough else np.array(problem.columns.T, order="C"),
            np.empty(problem.size, dtype=np.int64),
            np.zeros(problem.size, dtype=bool),
            np.diag(problem.gram).copy(),
            problem.gram[-1].copy(),
            np.empty(problem.size + 1),
            problem.gram,
            problem.weights,
            rough,
            _ROUGHLY_DEPENDENT if rough else DEPENDENT,
        )
        self.required, self._by_size = problem.required, problem.by_size
        self._size, self.evaluations, self.fitness = 0, 0, np.inf
        self.walk(np.flatnonzero(self.required), steps=0)
        self._state.chosen[:] = self.required
        # Required columns that depend on earlier ones count towards the size, and nothing else.
        self._by_size = problem.by_size[self.required.sum() - self._size :]
        self._largest = int(np.isfinite(self._by_size).sum()) - 1
        self.walk(steps=0)

    @property
    def chosen(self) -> np.ndarray:
        return self._state.chosen.copy()

    @property
    def members(self) -> np.ndarray:
        return self._state.order[: self._size]

    @property
    def room(self) -> int:
        return self._largest - self._size

    def move_to(self, chosen: np.ndarray) -> None:
        latest_first = self.members[::-1]
        leaving = latest_first[~chosen[latest_first]]
        entering = (chosen > self._state.chosen).nonzero()[0][: self.room + len(leaving)]
        self.walk(np.concatenate([leaving, entering]), steps=0)

    def walk(self, flips: np.ndarray = _NO_COLUMNS, steps: int = 10_000, overshoot: int = 0) -> None:
        """Add or drop the columns `flips`. Leaving those alone, take the best move while it helps.

        Then add the `overshoot` most useful columns whatever their price: some terms only help in pairs.
        """
        frozen = self.required.copy()
        frozen[flips] = True
        self._size, self.fitness, evaluations = _walk(
            self._state, self._size, self._by_size, flips, frozen, steps, overshoot
        )
        self.evaluations += evaluations


@bare_kernel
def _walk(
    state: _State,
    size: int,
    by_size: np.ndarray,
    flips: np.ndarray,
    frozen: np.ndarray,
    steps: int,
    overshoot: int,
) -> tuple[int, float, int]:
    """The size and the fitness at the end, and the subsets scored."""
    for column in flips:
        size = _flip(state, size, column)
    evaluations = 0
    for _ in range(steps):
        before = _fitness(state, size, by_size)
        leaving, entering = _best_move(state, size, by_size, frozen)
        evaluations += (size + 1) * (len(frozen) - size + 1) - 1
        size = _flip(state, _flip(state, size, leaving), entering)
        if not _fitness(state, size, by_size) < before * (1 - 1e-12):
            if entering != _NONE and state.chosen[entering]:
                size = _flip(state, size, entering)
            size = _flip(state, size, leaving)
            break
    for _ in range(overshoot):
        if size + 1 < len(by_size) and by_size[size + 1] < np.inf:
            size = _flip(state, size, _most_useful(state))
    return size, _fitness(state, size, by_size), evaluations


@subroutine
def _fitness(state: _State, size: int, by_size: np.ndarray) -> float:
    fitness = max(state.squares[-1], SSE_FLOOR) * by_size[size]
    for place in range(size):
        fitness *= state.weights[state.order[place]]
    return fitness


@subroutine
def _flip(state: _State, size: int, column: int) -> int:
    """Drop a member, or add a column unless it depends on the members. Returns the new size."""
    if column == _NONE:
        return size
    if state.chosen[column]:
        _drop(state, size, column)
        state.chosen[column] = False
        return size - 1
    if not state.squares[column] > state.least_square:
        return size
    if state.rough:
        _extend(state.gram, state.matrix, size, column, state.squares, state.products)
    else:
        _reflect(state.matrix, size, column, state.squares, state.products, state.scratch)
    state.order[size], state.chosen[column] = column, True
    return size + 1


@subroutine
def _drop(state: _State, size: int, column: int) -> None:
    """Close the gap that the member leaves, and make the others triangular again."""
    matrix, order, passed = state.matrix, state.order, False
    for row in range(size - 1):
        passed |= order[row] == column
        if passed:
            order[row] = order[row + 1]
            rotate(matrix, row, order[row], 0, len(matrix))
    freed = matrix[size - 1]
    for index in range(len(matrix)):
        state.squares[index] += freed[index] ** 2
        state.products[index] += freed[index] * freed[-1]


@subroutine
def _most_useful(state: _State) -> int:
    squares, best, found = state.squares, np.inf, _NONE
    for column in range(len(state.chosen)):
        if squares[column] > state.least_square and not state.chosen[column]:
            left = max(squares[-1] - state.products[column] ** 2 / squares[column], SSE_FLOOR)
            if left * state.weights[column] < best:
                best, found = left * state.weights[column], column
    return found


@subroutine
def _reflect(
    matrix: np.ndarray, top: int, column: int, squares: np.ndarray, products: np.ndarray, shares: np.ndarray
) -> None:
    """Householder's reflection of the rows from `top` on, which gathers `column` into the first of them."""
    size = len(matrix)
    length = np.sqrt(squares[column]) if matrix[top, column] > 0 else -np.sqrt(squares[column])
    head = matrix[top, column] + length
    for index in range(size):
        shares[index] = head * matrix[top, index]
    for row in range(top + 1, size):
        weight = matrix[row, column]
        for index in range(size):
            shares[index] += weight * matrix[row, index]
    for index in range(size):
        shares[index] /= length * head
        matrix[top, index] -= head * shares[index]
        squares[index] = products[index] = 0.0
    for row in range(top + 1, size):
        weight = matrix[row, column]
        target = matrix[row, size - 1] - weight * shares[size - 1]
        for index in range(size):
            entry = matrix[row, index] - weight * shares[index]
            matrix[row, index] = entry
            squares[index] += entry * entry
            products[index] += entry * target
        matrix[row, column] = 0.0


@subroutine
def _extend(
    gram: np.ndarray, matrix: np.ndarray, top: int, column: int, squares: np.ndarray, products: np.ndarray
) -> None:
    """Row `top` by a step of Cholesky's method. The sums are taken afresh, so that no error builds up."""
    for index in range(len(gram)):
        matrix[top, index] = gram[column, index]
        squares[index], products[index] = gram[index, index], gram[-1, index]
    for row in range(top + 1):
        pivot, target = matrix[row, column], matrix[row, -1]
        if row < top:
            for index in range(len(gram)):
                matrix[top, index] -= pivot * matrix[row, index]
        else:
            scale = max(pivot, 0.1 * _ROUGHLY_DEPENDENT) ** -0.5
            target *= scale
            for index in range(len(gram)):
                matrix[top, index] *= scale
        for index in range(len(gram)):
            squares[index] -= matrix[row, index] ** 2
            products[index] -= matrix[row, index] * target


@subroutine
def _best_move(state: _State, size: int, by_size: np.ndarray, frozen: np.ndarray) -> tuple[int, int]:
    """The column to drop and the column to add, either or both of them none."""
    matrix, members, chosen, squares, products, freed, _, weights, _, least_square = state
    count = len(weights)
    best, leaving, entering = max(squares[count], SSE_FLOOR) * by_size[size], _NONE, _NONE
    for place in range(-1, size):
        member = members[place] if place >= 0 else _NONE
        if place >= 0 and frozen[member]:
            continue
        for index in range(len(freed)):
            freed[index] = 0.0
        if place >= 0:
            _own_direction(matrix, members[:size], place, freed)
        sse = squares[count] + freed[count] ** 2
        kept, refund = (size - 1, weights[member]) if place >= 0 else (size, 1.0)
        if max(sse, SSE_FLOOR) * by_size[kept] / refund < best:
            best, leaving, entering = max(sse, SSE_FLOOR) * by_size[kept] / refund, member, _NONE
        price, floor = by_size[min(kept + 1, len(by_size) - 1)] / refund, max(SSE_FLOOR, 1e-15 * sse)
        for column in range(count):
            square = squares[column] + freed[column] ** 2
            if square > least_square and not (chosen[column] or frozen[column]):
                left = sse - (products[column] + freed[column] * freed[count]) ** 2 / square
                if max(left, floor) * price * weights[column] < best:
                    best, leaving, entering = max(left, floor) * price * weights[column], member, column
    return leaving, entering


@subroutine
def _own_direction(matrix: np.ndarray, members: np.ndarray, place: int, components: np.ndarray) -> None:
    """Every column's component along the unit direction that only the member at `place` supplies."""
    length = 0.0
    for row in range(place, len(members)):
        entry = ((row == place) - components[members[row]]) / matrix[row, members[row]]
        length += entry * entry
        for index in range(len(matrix)):
            components[index] += entry * matrix[row, index]
    for index in range(len(matrix)):
        components[index] /= np.sqrt(length)
