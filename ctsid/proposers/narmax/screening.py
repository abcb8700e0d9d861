"""A shortlist of candidates, at a cost that grows with their number and not with its square."""

import numpy as np

from ctsid.discrete.linearising import regressors
from ctsid.discrete.model import Term
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.trial import Trial
from ctsid.numerics import factorising

_SHORTLIST = 100
_DEPENDENT = 1e-11


def shortlist(trial: Trial, terms: list[Term], output: int) -> list[Term]:
    """The model's own terms, all but the products, and those that would lower its error the most.

    No swap gains more than adding its new term would, so only terms that help in groups alone are lost.
    """
    held = set(trial.model.terms)
    kept = np.array([term in held or len(monomial_of(term.expr) or ()) < 2 for term in terms])
    if np.sum(~kept) <= _SHORTLIST:
        return terms
    own = [place for place, term in enumerate(terms) if term in held]
    kept[np.argsort(np.where(kept, 0.0, -_gains(trial, terms, own, output)), kind="stable")[:_SHORTLIST]] = (
        True
    )
    return [term for term, keep in zip(terms, kept, strict=True) if keep]


def _gains(trial: Trial, terms: list[Term], own: list[int], output: int) -> np.ndarray:
    """In proportion to the fall in the squared error if a term joined those at the places `own`."""
    products, squares = np.zeros((len(own) + 1, len(terms) + 1)), np.zeros(len(terms) + 1)
    for chunk in regressors(trial, terms, output=output):
        flat = chunk.reshape(-1, len(terms) + 1)
        products += flat[:, [*own, -1]].T @ flat
        squares += np.einsum("ij,ij->j", flat, flat)
    lengths = np.sqrt(np.where(squares > 0, squares, 1.0))
    cosines = products / np.outer(lengths[[*own, -1]], lengths)
    values, vectors = factorising.eigh(cosines[:-1, own])
    loadings = (vectors / np.sqrt(np.maximum(values, _DEPENDENT))).T @ cosines[:-1]
    with_error, left = cosines[-1] - loadings[:, -1] @ loadings, 1 - np.sum(loadings**2, axis=0)
    return (with_error**2 / np.maximum(left, _DEPENDENT))[:-1]
