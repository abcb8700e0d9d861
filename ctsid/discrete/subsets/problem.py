"""A subset selection problem."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

Criterion = Literal["aic", "fpe", "mdl"]

SSE_FLOOR = 1e-24
"""Rounding error, as a share of the target's sum of squares. Below it the shorter model wins."""
DEPENDENT = 1e-25
"""A unit column that the others leave less of than this, squared, adds nothing."""


class SubsetProblem(NamedTuple):
    """Minimise SSE × `by_size[size]` × Π `weights` over the subsets that hold the required columns."""

    columns: np.ndarray
    """Row j is column j of the triangular factor, of unit length. The last is the target."""
    gram: np.ndarray
    by_size: np.ndarray
    """Never falls as the size grows, and is infinite for sizes that are not allowed."""
    weights: np.ndarray
    """The price of each column, 1 or more."""
    required: np.ndarray

    @classmethod
    def of(cls, factor: np.ndarray, by_size: np.ndarray, required: np.ndarray) -> "SubsetProblem":
        """With one price for all columns."""
        columns = np.array(factor.T, order="C")
        return cls(
            columns, columns @ columns.T, by_size, np.ones(len(required)), np.array(required, dtype=bool)
        )

    @property
    def size(self) -> int:
        return len(self.required)

    def fitness(self, chosen: np.ndarray) -> float:
        """The score of a boolean mask, by orthogonalisation: how a search's winner is confirmed."""
        left = self.columns[np.append(np.flatnonzero(chosen), self.size)]
        for _ in range(len(left) - 1):
            member, left = left[0], left[1:]
            if (square := member @ member) > DEPENDENT:
                left -= (left @ member / square)[:, None] * member
        sse = max(left[0] @ left[0], SSE_FLOOR)
        return float(sse * self.by_size[chosen.sum()] * self.weights[chosen].prod())


class Found(Struct, frozen=True, eq=False):
    """Where a search ended."""

    chosen: np.ndarray
    fitness: float
    evaluations: int
    """Subsets scored; for the exact search, nodes visited."""
    lower_bound: float | None = None
    """From the exact search: no subset scores less. It equals `fitness` when the optimum is proved."""
    evaluations_to_best: int | None = None
    curve: np.ndarray | None = None
    """From a swarm: the best fitness at the start and after each iteration."""


def penalty(criterion: Criterion, terms: np.ndarray | int, rows: int) -> np.ndarray:
    """The factor by which a criterion multiplies V = SSE/2N."""
    share = np.asarray(terms) / rows
    if criterion == "fpe":
        return (1 + share) / np.maximum(1 - share, 1 / rows)
    return 1 + share * (2 if criterion == "aic" else np.log(rows))
