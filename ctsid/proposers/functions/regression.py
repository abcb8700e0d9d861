"""A search for a few terms, among thousands, that explain a target by least squares.

The terms' values pass through a linear filter that whitens the errors. A function's inner parameters are
first tried on a grid, and then refined together with the coefficients.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ctsid.expr.expressions import Expr, Role, Variable, evaluate
from ctsid.model.domains import guarded
from ctsid.numerics import factorising
from ctsid.numerics.levenberg_marquardt import Step, levenberg_marquardt
from ctsid.proposers.functions.catalogue import Function

_MOST_CELLS = 4_000_000
"""Rows times columns. Where the catalogue has more, its dearest terms are left out."""
_ROUNDS, _BEAM, _MOVES, _ITERATIONS = 8, 3, 3, 8
_MOST_TERMS, _MOST_FUNCTIONS = 9, 3
_NUDGE, _COLLINEAR, _GAIN = 1e-6, 1e-11, 0.1
_guarded = cache(guarded)


class Term(NamedTuple):
    """`factor` times the function, if there is one."""

    factor: Expr
    cost: float
    function: Function | None = None


Values = Mapping[Function, np.ndarray]
"""Of each function's inner parameters. Terms with the same function share them."""


class Guess(NamedTuple):
    terms: tuple[Term, ...]
    values: Values


class Subset(NamedTuple):
    terms: tuple[Term, ...]
    values: Values
    coefficients: np.ndarray
    score: float
    """On the scale of a deviance, with the terms' prices."""
    columns: np.ndarray
    """The terms' own, and then those of the slopes by the inner parameters."""

    @property
    def has_functions(self) -> bool:
        return bool(self.values)

    @property
    def is_series(self) -> bool:
        """Whether it takes all that the search allows, as the expansion of something else would."""
        return (
            len(self.values) >= _MOST_FUNCTIONS or sum(t.cost > -math.inf for t in self.terms) >= _MOST_TERMS
        )


class SparseRegression:
    def __init__(
        self,
        signals: Mapping[Variable, np.ndarray],
        target: np.ndarray,
        whiten: Callable[[np.ndarray], np.ndarray],
        rows: float,
        price: float,
    ) -> None:
        """The `target` is whitened already. It is worth so many `rows`, and a parameter has this `price`."""
        self._signals, self._target, self._whiten, self._rows, self._price = (
            signals,
            target,
            whiten,
            rows,
            price,
        )
        self._factors: dict[Expr, np.ndarray] = {}
        self._floor = _COLLINEAR * float(target @ target) + np.finfo(float).tiny

    def loss(self, squares: np.ndarray | float) -> np.ndarray:
        return self._rows * np.log(np.maximum(squares, 0) + self._floor)

    def search(
        self, plain: Sequence[Term], functions: Iterable[Function], guesses: Iterable[Guess]
    ) -> list[Subset]:
        """The subsets that were fitted, best first. One that holds a term of no price keeps it."""
        self._tabulate(plain, functions)
        found: dict[frozenset[Term], Subset] = {}
        tried, expanded = set[frozenset[Term]](), set[frozenset[Term]]()
        for _ in range(_ROUNDS):
            for terms, values in guesses:
                if frozenset(terms) not in tried:
                    tried.add(frozenset(terms))
                    for subset in self._pruned(terms, values):
                        key = frozenset(subset.terms)
                        found[key] = min(subset, found.get(key, subset), key=lambda each: each.score)
            ranked = sorted(found.values(), key=lambda each: each.score)
            # A polynomial, or one function, must be as well searched as richer rivals.
            plainer = ([each for each in ranked if len(each.values) <= most][:1] for most in (0, 1))
            leaders = [*(each for each in ranked[:_BEAM] if not each.is_series or each is ranked[0])]
            leaders += chain(*plainer)
            parents = {key: each for each in leaders if (key := frozenset(each.terms)) not in expanded}
            if not parents:
                break
            expanded.update(parents)
            guesses = [guess for parent in parents.values() for guess in self._moves(parent, tried)]
        return sorted(found.values(), key=lambda each: each.score)

    def _tabulate(self, plain: Sequence[Term], functions: Iterable[Function]) -> None:
        further = (Term(factor, f.cost + cost, f) for f in functions for factor, cost in f.factors)
        terms = [*plain, *sorted(further, key=lambda term: self._priced([term]))]
        counts = np.array([len(term.function.grid) if term.function else 1 for term in terms])
        length = len(next(iter(self._signals.values())))
        kept = max(int(np.sum(counts.cumsum() * length <= _MOST_CELLS)), len(plain))
        self._terms, self._edges = terms[:kept], np.r_[0, counts[:kept].cumsum()]
        on_grid = cache(lambda function: self._of(function, np.array(function.grid).T))
        table = np.empty((length, self._edges[-1]))
        for term, first, last in zip(self._terms, self._edges, self._edges[1:], strict=False):
            table[:, first:last] = self._factor(term.factor) * (
                on_grid(term.function) if term.function else 1
            )
        self._table = self._whiten(table)
        self._energies = np.einsum("ij,ij->j", self._table, self._table)
        self._prices = np.array([self._priced([term]) for term in self._terms])
        self._inner_counts = np.array([len(t.function.inner) if t.function else -1 for t in self._terms])

    def _factor(self, expr: Expr) -> np.ndarray:
        if expr not in self._factors:
            self._factors[expr] = self._evaluated(expr, np.zeros((0, 1)))
        return self._factors[expr]

    def _of(self, function: Function, values: np.ndarray) -> np.ndarray:
        return self._evaluated(function.expr, values) if function.inner else self._factor(function.expr)

    def _evaluated(self, expr: Expr, values: np.ndarray) -> np.ndarray:
        """(rows, points), from (inner parameters, points)."""

        def value_of(v: Variable) -> np.ndarray:
            return values[v.index] if v.role is Role.PARAMETER else self._signals[v][:, None]

        zeros = np.zeros((len(next(iter(self._signals.values()))), 1))
        return zeros + evaluate(_guarded(expr), value_of)

    def _priced(self, terms: Sequence[Term]) -> float:
        functions = {term.function for term in terms if term.function}
        parameters = len(terms) + sum(len(function.inner) for function in functions)
        return self._price * parameters + sum(term.cost for term in terms if term.cost > -math.inf)

    def _linearised(self, terms: Sequence[Term], values: Values) -> tuple[np.ndarray, np.ndarray, float]:
        """As `Subset.columns`, with the best coefficients and their squared error."""
        nudged = {
            function: self._of(
                function, own[:, None] + np.eye(len(own), len(own) + 1, 1) * _nudges(function, own)
            )
            for function, own in values.items()
        }
        parts = [self._factor(t.factor) * (nudged[t.function] if t.function else 1) for t in terms]
        if not parts:
            return np.zeros((len(self._target), 0)), np.zeros(0), float(self._target @ self._target)
        whitened, edges = self._whiten(np.hstack(parts)), np.cumsum([0, *(part.shape[1] for part in parts)])
        columns = whitened[:, edges[:-1]]
        coefficients = _inverse(columns.T @ columns) @ (self._target @ columns)
        slopes = [
            sum(
                coefficient * (whitened[:, first + 1 : last] - whitened[:, first : first + 1])
                for term, coefficient, first, last in zip(terms, coefficients, edges, edges[1:], strict=False)
                if term.function == function
            )
            / _nudges(function, own).T
            for function, own in values.items()
        ]
        errors = self._target - columns @ coefficients
        return np.hstack([columns, *slopes]), coefficients, float(errors @ errors)

    def _fitted(self, terms: Sequence[Term], guesses: Values) -> Subset:
        """By variable projection."""
        functions = list(dict.fromkeys(term.function for term in terms if term.function))
        inner = [each for function in functions for each in function.inner]
        low, high = np.array([each.low for each in inner]), np.array([each.high for each in inner])
        edges = np.cumsum([0, *(len(function.inner) for function in functions)])

        def at(flat: np.ndarray) -> Subset:
            values = {
                f: flat[first:last] for f, first, last in zip(functions, edges, edges[1:], strict=False)
            }
            columns, coefficients, squares = self._linearised(terms, values)
            score = float(self.loss(squares)) + self._priced(terms) if math.isfinite(squares) else math.inf
            return Subset(tuple(terms), values, coefficients, score, columns)

        def linearised(subset: Subset) -> tuple[float, Callable[[float], Step[Subset]]]:
            columns, flat = subset.columns, np.concatenate(list(subset.values.values()))
            gram, pull = columns.T @ columns, self._target @ columns
            steps = (_inverse(gram) @ pull)[len(terms) :]

            def step(damping: float) -> Step[Subset]:
                # A positive parameter moves by ratios, and none by more than its neighbours on the grid.
                ratios = np.exp(np.clip(steps / np.where(low > 0, flat, 1), -1, 1) / (1 + damping))
                moved = at(np.clip(np.where(low > 0, flat * ratios, flat + steps / (1 + damping)), low, high))
                return Step(moved, moved.score, damping if damping < 10 else math.inf)

            return subset.score, step

        first = at(
            np.concatenate([np.zeros(0), *(guesses[function] for function in functions)]).clip(low, high)
        )
        if not (inner and first.score < math.inf):
            return first
        return levenberg_marquardt(Step(first, first.score, 0.0), linearised, _ITERATIONS, _GAIN, 2.0).point

    def _pruned(self, terms: Sequence[Term], values: Values) -> Iterator[Subset]:
        """The fit, and then that without each term in turn that does not earn its price."""
        subset = self._fitted(terms, values)
        while subset.score < math.inf:
            yield subset
            gram, pull = subset.columns.T @ subset.columns, self._target @ subset.columns
            options = [
                (float(self.loss(self._left(gram, pull, kept)[0])) + self._priced(rest), rest)
                for rest, kept in self._without_one(subset)
            ]
            score, rest = min(options, key=lambda option: option[0], default=(math.inf, ()))
            if (
                not score < subset.score
                or not (smaller := self._fitted(rest, subset.values)).score < subset.score
            ):
                return
            subset = smaller

    def _left(self, gram: np.ndarray, pull: np.ndarray, kept: np.ndarray) -> tuple[float, np.ndarray]:
        """The squared error that these columns leave, and their Gram matrix's inverse."""
        inverse = _inverse(gram[kept][:, kept])
        return float(self._target @ self._target - pull[kept] @ inverse @ pull[kept]), inverse

    def _without_one(self, subset: Subset) -> Iterator[tuple[tuple[Term, ...], np.ndarray]]:
        """The other terms, and which of the subset's columns are theirs."""
        for place, term in enumerate(subset.terms):
            if term.cost > -math.inf:
                rest = subset.terms[:place] + subset.terms[place + 1 :]
                used = {each.function for each in rest}
                slopes = [function in used for function in subset.values for _ in function.inner]
                yield rest, np.array([*(each is not term for each in subset.terms), *slopes], dtype=bool)

    def _moves(self, parent: Subset, tried: set[frozenset[Term]]) -> Iterator[Guess]:
        """The most promising adds and swaps.

        A grid understates a function, and the more so for each inner parameter, so each count ranks apart.
        """
        columns = parent.columns
        gram, pull, crosses = columns.T @ columns, self._target @ columns, columns.T @ self._table
        pulls, whole = self._target @ self._table, (parent.terms, np.ones(len(pull), dtype=bool))
        bases = [*[whole] * (not parent.is_series), *self._without_one(parent)]
        gains, scores = np.empty((len(bases), len(pulls))), np.empty((len(bases), len(self._terms)))
        for row, (rest, kept) in enumerate(bases):
            squares, inverse = self._left(gram, pull, kept)
            loadings = inverse @ crosses[kept]
            room = self._energies - np.einsum("ij,ij->j", crosses[kept], loadings)
            gain = (pulls - pull[kept] @ loadings) ** 2 / room
            gains[row] = np.where(room > 1e3 * _COLLINEAR * self._energies, gain, 0.0)
            best = np.maximum.reduceat(gains[row], self._edges[:-1])
            scores[row] = np.where(
                best > 0, self.loss(squares - best) + self._prices + self._priced(rest), np.inf
            )
        for count in np.unique(self._inner_counts):
            own, taken = np.where(self._inner_counts == count, scores, np.inf), 0
            for flat in np.argsort(own, axis=None)[: 4 * _MOVES].tolist():
                row, place = divmod(flat, len(self._terms))
                rest, term = bases[row][0], self._terms[place]
                if own[row, place] == np.inf or term in parent.terms or frozenset((*rest, term)) in tried:
                    continue
                if len({each.function for each in (*rest, term)} - {None}) > _MOST_FUNCTIONS:
                    continue
                point = int(np.argmax(gains[row, self._edges[place] : self._edges[place + 1]]))
                guess = {term.function: np.array(term.function.grid[point])} if term.function else {}
                yield Guess((*rest, term), {**parent.values, **guess})
                if (taken := taken + 1) == _MOVES:
                    break


def _nudges(function: Function, values: np.ndarray) -> np.ndarray:
    sizes = [
        value if each.low > 0 else each.high - each.low
        for each, value in zip(function.inner, values, strict=True)
    ]
    return _NUDGE * np.array(sizes)[:, None]


def _inverse(gram: np.ndarray) -> np.ndarray:
    """Whatever the columns' scales, and finite although some are collinear."""
    scales = 1 / np.sqrt(gram.diagonal() + np.finfo(float).tiny)
    outer = scales[:, None] * scales
    return factorising.inv(gram * outer + _COLLINEAR * np.eye(len(gram))) * outer
