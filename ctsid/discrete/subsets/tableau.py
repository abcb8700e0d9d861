"""A subset that moves by adds, drops and swaps, with the gain of every such move at hand."""

from typing import Any, NamedTuple

import numpy as np

from ctsid.discrete.factoring import LEAST_SAFE_RESIDUAL
from ctsid.discrete.subsets.problem import DEPENDENT, SSE_FLOOR, SubsetProblem
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Real, Value

_NONE = -1
_GIVEN, _LEAVE, _ENTER, _JUDGE, _TAKE_BACK, _OVERSHOOT, _DONE = range(7)
"""A walk's stages. Those from `_LEAVE` to `_JUDGE` are one move, and repeat while it helps."""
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
    counts: np.ndarray
    """The members, and the subsets that have been scored."""
    fitness: np.ndarray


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
            np.zeros(2, dtype=np.int64),
            np.full(1, np.inf),
        )
        self.required, self._frozen = problem.required, problem.required.copy()
        self._walk = _walk.bound(self._state, problem.by_size, self._frozen)
        self.walk(np.flatnonzero(self.required), steps=0)
        self._state.chosen[:] = self.required
        # Required columns that depend on earlier ones count towards the size, and nothing else.
        by_size = problem.by_size[self.required.sum() - self._size :]
        self._walk = _walk.bound(self._state, by_size, self._frozen)
        self._largest = int(np.isfinite(by_size).sum()) - 1
        self.walk(steps=0)

    @property
    def fitness(self) -> float:
        return float(self._state.fitness[0])

    @property
    def evaluations(self) -> int:
        return int(self._state.counts[1])

    @property
    def _size(self) -> int:
        return int(self._state.counts[0])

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
        self._frozen[:] = self.required
        self._frozen[flips] = True
        self._walk(flips, steps, overshoot)


@traced
def _walk(
    loops: Loops, state: Any, by_size: Table, frozen: Table, flips: Table, steps: Value, overshoot: Value
) -> None:
    """Each turn makes at most one flip, so that the code for a flip is compiled only once."""
    next_flip, steps_left, extra_left = (loops.count_cell(count) for count in (0, steps, overshoot))
    leaving, entering, stage = loops.count_cell(_NONE), loops.count_cell(_NONE), loops.count_cell(_GIVEN)
    before = loops.scalar_cell(np.inf)
    with loops.repeat_while(lambda: stage.value < _DONE):
        column, size = loops.count_cell(_NONE), state.counts[0]
        state.fitness[0] = fitness = _fitness(loops, state, by_size)
        for case in loops.cases(stage.value, _GIVEN, _LEAVE, _ENTER, _JUDGE, _TAKE_BACK):
            stage.value += 1
            if case == _GIVEN:
                with loops.when(next_flip.value < flips.length):
                    column.value, stage.value = flips[next_flip.value], _GIVEN
                    next_flip.value += 1
            elif case == _LEAVE:
                stage.value = _OVERSHOOT
                with loops.when(steps_left.value > 0):
                    leaving.value, entering.value = _best_move(loops, state, by_size, frozen)
                    state.counts[1] += (size + 1) * (frozen.length - size + 1) - 1
                    column.value, before.value, stage.value = leaving.value, fitness, _ENTER
                    steps_left.value -= 1
            elif case == _ENTER:
                column.value = entering.value
            elif case == _JUDGE:
                helped = fitness < before.value * (1 - 1e-12)
                stage.value = loops.where(helped, _LEAVE, _TAKE_BACK)
                with loops.when(~helped & (entering.value > _NONE)):
                    column.value = loops.where(state.chosen[entering.value], entering.value, _NONE)
            elif case == _TAKE_BACK:
                column.value = leaving.value
            else:
                room = (size + 1 < by_size.length) & (
                    by_size[loops.at_most(size + 1, by_size.length - 1)] < np.inf
                )
                with loops.when(room & (extra_left.value > 0)):
                    column.value, stage.value = _most_useful(loops, state), _OVERSHOOT
                    extra_left.value -= 1
        with loops.when(column.value > _NONE):
            _flip(loops, state, column.value)


def _fitness(loops: Loops, state: Any, by_size: Table) -> Value:
    fitness = loops.scalar_cell(loops.at_least(state.squares[-1], SSE_FLOOR) * by_size[state.counts[0]])
    for place in loops.range(state.counts[0]):
        fitness.value *= state.weights[state.order[place]]
    return fitness.value


def _flip(loops: Loops, state: Any, column: Value) -> None:
    """Drop a member, or add a column unless it depends on the members."""
    size, member = state.counts[0], state.chosen[column]
    with loops.when(member):
        _drop(loops, state, size, column)
        state.chosen[column], state.counts[0] = False, size - 1
    with loops.when(~member & (state.squares[column] > state.least_square)):
        with loops.when(state.rough):
            _extend(loops, state, size, column)
        with loops.when(~state.rough):
            _reflect(loops, state, size, column)
        state.order[size], state.chosen[column], state.counts[0] = column, True, size + 1


def _drop(loops: Loops, state: Any, size: Value, column: Value) -> None:
    """Close the gap that the member leaves, and make the others triangular again."""
    matrix, order, gap = state.matrix, state.order, loops.count_cell(0)
    with loops.repeat_while(lambda: (gap.value < size - 1) & ~order[gap.value].equals(column)):
        gap.value += 1
    for row in loops.range(gap.value, size - 1):
        order[row] = order[row + 1]
        _rotate(loops, matrix[row], matrix[row + 1], order[row])
    freed, target = matrix[size - 1], matrix[size - 1, -1]
    for index in loops.range(matrix.length):
        state.squares[index] += freed[index] * freed[index]
        state.products[index] += freed[index] * target


def _rotate(loops: Loops, upper: Table, below: Table, column: Value) -> None:
    """A Givens rotation of two rows, which zeroes the lower one's `column`."""
    length = loops.sqrt(upper[column] * upper[column] + below[column] * below[column])
    with loops.when(length > 0):
        cosine, sine = upper[column] / length, below[column] / length
        for index in loops.range(upper.length):
            a, b = upper[index], below[index]
            upper[index], below[index] = cosine * a + sine * b, cosine * b - sine * a
    below[column] = 0.0


def _most_useful(loops: Loops, state: Any) -> Value:
    squares, products = state.squares, state.products
    best, found = loops.scalar_cell(np.inf), loops.count_cell(_NONE)
    for column in loops.range(state.chosen.length):
        with loops.when((squares[column] > state.least_square) & ~state.chosen[column]):
            left = squares[-1] - products[column] * products[column] / squares[column]
            fitness = loops.at_least(left, SSE_FLOOR) * state.weights[column]
            with loops.when(fitness < best.value):
                best.value, found.value = fitness, column
    return found.value


def _reflect(loops: Loops, state: Any, top: Value, column: Value) -> None:
    """Householder's reflection of the rows from `top` on, which gathers `column` into the first of them."""
    matrix, squares, products, shares = state.matrix, state.squares, state.products, state.scratch
    size, length = matrix.length, loops.sqrt(squares[column])
    length = loops.where(matrix[top, column] > 0, length, -length)
    head = matrix[top, column] + length
    for index in loops.range(size):
        shares[index] = head * matrix[top, index]
    for row in loops.range(top + 1, size):
        weight = matrix[row, column]
        for index in loops.range(size):
            shares[index] += weight * matrix[row, index]
    scale = 1 / (length * head)
    for index in loops.range(size):
        shares[index] *= scale
        matrix[top, index] -= head * shares[index]
        squares[index] = products[index] = 0.0
    for row in loops.range(top + 1, size):
        weight = matrix[row, column]
        target = matrix[row, -1] - weight * shares[-1]
        for index in loops.range(size):
            matrix[row, index] = entry = matrix[row, index] - weight * shares[index]
            squares[index] += entry * entry
            products[index] += entry * target
        matrix[row, column] = 0.0


def _extend(loops: Loops, state: Any, top: Value, column: Value) -> None:
    """Row `top` by a step of Cholesky's method. The sums are taken afresh, so that no error builds up."""
    gram, matrix, squares, products = state.gram, state.matrix, state.squares, state.products
    new = matrix[top]
    for index in loops.range(gram.length):
        new[index], squares[index], products[index] = gram[column, index], gram[index, index], gram[-1, index]
    for row in loops.range(top):
        pivot, target = matrix[row, column], matrix[row, -1]
        for index in loops.range(gram.length):
            entry = matrix[row, index]
            new[index] -= pivot * entry
            squares[index] -= entry * entry
            products[index] -= entry * target
    scale = 1 / loops.sqrt(loops.at_least(new[column], 0.1 * _ROUGHLY_DEPENDENT))
    target = new[-1] * scale
    for index in loops.range(gram.length):
        new[index] = entry = new[index] * scale
        squares[index] -= entry * entry
        products[index] -= entry * target


def _best_move(loops: Loops, state: Any, by_size: Table, frozen: Table) -> tuple[Value, Value]:
    """The column to drop and the column to add, either or both of them none."""
    squares, products, freed, weights, size = (
        state.squares,
        state.products,
        state.scratch,
        state.weights,
        state.counts[0],
    )
    best = loops.scalar_cell(loops.at_least(squares[-1], SSE_FLOOR) * by_size[size])
    leaving, entering = loops.count_cell(_NONE), loops.count_cell(_NONE)

    def consider(fitness: Value, member: Value, column: Real) -> None:
        with loops.when(fitness < best.value, False):
            best.value, leaving.value, entering.value = fitness, member, column

    for place in loops.range(-1, size):
        member, refund, kept = loops.count_cell(_NONE), loops.scalar_cell(1.0), loops.count_cell(size)
        movable = loops.count_cell(1)
        with loops.when(place >= 0):
            member.value, kept.value = state.order[place], size - 1
            refund.value, movable.value = weights[member.value], loops.where(frozen[member.value], 0, 1)
        with loops.when(movable.value > 0):
            for index in loops.range(freed.length):
                freed[index] = 0.0
            with loops.when(place >= 0):
                _own_direction(loops, state, place, freed)
            target = freed[-1]
            sse = squares[-1] + target * target
            consider(loops.at_least(sse, SSE_FLOOR) * by_size[kept.value] / refund.value, member.value, _NONE)
            price = by_size[loops.at_most(kept.value + 1, by_size.length - 1)] / refund.value
            floor = loops.at_least(1e-15 * sse, SSE_FLOOR)
            for column in loops.range(weights.length):
                square = squares[column] + freed[column] * freed[column]
                with loops.when((square > state.least_square) & ~(state.chosen[column] | frozen[column])):
                    product = products[column] + freed[column] * target
                    left = loops.at_least(sse - product * product / square, floor)
                    consider(left * price * weights[column], member.value, column)
    return leaving.value, entering.value


def _own_direction(loops: Loops, state: Any, place: Value, components: Table) -> None:
    """Every column's component along the unit direction that only the member at `place` supplies."""
    matrix, square = state.matrix, loops.scalar_cell(0.0)
    for row in loops.range(place, state.counts[0]):
        member = state.order[row]
        entry = (loops.where(row.equals(place), 1.0, 0.0) - components[member]) / matrix[row, member]
        square.value += entry * entry
        for index in loops.range(matrix.length):
            components[index] += entry * matrix[row, index]
    scale = 1 / loops.sqrt(square.value)
    for index in loops.range(matrix.length):
        components[index] *= scale
