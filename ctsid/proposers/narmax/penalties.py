"""What a term must earn to enter a model: MDL, with the cost of naming it among its kind.

Plain MDL charges ln N a term, and among hundreds of candidates some useless one always earns that. Adding
twice the log of the number of like candidates, as the extended BIC does, keeps such accidents rare.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import comb, log

import numpy as np

from ctsid.discrete.factoring import Factored
from ctsid.discrete.model import NarmaxModel, Term, is_linear
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.subsets.problem import SubsetProblem

MOST_TERMS = 30
"""In one equation, besides those that the user requires."""


@lru_cache(maxsize=1 << 15)
def naming_cost(term: Term, signals: int) -> float:
    monomial = monomial_of(term.expr)
    degree, distinct = (1, 1) if monomial is None else (len(monomial), len(set(monomial)))
    # About 30 linear terms; a power is twice as far-fetched, and another signal in the product four times.
    alike = min(comb(signals + degree, degree), 30 * 2.0 ** (degree - 1) * 4.0 ** (distinct - 1))
    return 2 * log(alike)


def structure_cost(model: NarmaxModel, signals: int) -> float:
    """Of all its terms. A bit for each lagged signal may name the linear ones more cheaply."""
    linear = model.with_terms(term for term in model.without_noise().terms if is_linear(term))
    places = model.outputs * (1 + (model.outputs + len(model.vocabulary.inputs)) * (linear.lag + 1))
    one_by_one = sum(naming_cost(term, signals) for term in linear.terms)
    return sum(naming_cost(term, signals) for term in model.terms) - max(one_by_one - 2 * log(2) * places, 0)


def price(term: Term, rows: float, signals: int) -> float:
    """The fall in ln SSE that pays for the term, when there are `signals` lagged signals to multiply."""
    return (log(max(rows, 2)) + naming_cost(term, signals)) / rows


def subset_problem(
    regression: Factored, prices: Sequence[float], required: Sequence[bool], rows: int
) -> SubsetProblem:
    by_size = np.ones(len(prices) + 1)
    by_size[min(MOST_TERMS, max(rows // 4, 1)) + sum(required) + 1 :] = np.inf
    columns, weights = np.ascontiguousarray(regression.factor.T), np.exp(np.array(prices, dtype=float))
    return SubsetProblem(columns, regression.gram, by_size, weights, np.array(required, dtype=bool))
