"""The default search's candidates: a library of bounded size, and the neighbours of the model so far."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from math import comb

from msgspec import Struct

from ctsid.discrete.model import NarmaxModel, Term, is_noise
from ctsid.discrete.monomials import Monomial, Origin, expression, monomial_of, products
from ctsid.discrete.request import Request
from ctsid.expr.expressions import Role, Variable
from ctsid.proposers.narmax.lags import Lags

LIBRARY_DEGREE = 3
HIGHEST_DEGREE = 5
"""Unless a degree is given, the library stops at cubes, and only neighbours go further."""
_PER_DEGREE = 300
_PER_DEGREE_IF_GIVEN = 1_000
_MOST_NEIGHBOURS = 250
_NOISE_PRODUCT_LAGS = 3
_PARTNERS = 8
"""How many of the leading signals multiply a noise signal, or a term of the model."""


class Candidates(Struct, frozen=True, eq=False):
    request: Request
    lags: Lags
    origin: Origin
    degree: int
    noise_degree: int
    """The highest degree of a term without noise factors, and of one with. At 0 none are offered."""

    def for_output(self, model: NarmaxModel, output: int) -> list[Term]:
        """The model's own terms first, then every other that its equation may take."""
        request, own = self.request, [term for term in model.terms if term.output == output]
        signals = self.lags.ranked[output]
        noise = tuple(Variable(Role.NOISE, output, lag + 1) for lag in range(self.lags.noise))
        whole = request.lags is not None and request.degree is not None
        degree = self.degree if request.degree else min(self.degree, LIBRARY_DEGREE)
        monomials = [monomial for term in own if (monomial := monomial_of(term.expr))]
        allowed = {*signals, *noise}
        near = (
            m for m in _neighbours(monomials, signals, noise) if allowed >= set(m) and self._within_degree(m)
        )
        more = [*filter(self._within_degree, _noise_library(signals, noise))]
        more += islice(dict.fromkeys(near), _MOST_NEIGHBOURS)
        others = list(_library(output, signals, degree, whole, self.origin) if degree else ())
        others += (Term(output, expression(monomial, self.origin)) for monomial in more)
        named = (term for term in request.also if term.output == output)
        others += (term for term in named if (self.noise_degree if is_noise(term) else degree))
        return list(dict.fromkeys([*own, *(term for term in others if term not in request.forbidden)]))

    def _within_degree(self, monomial: Monomial) -> bool:
        noisy = any(factor.role is Role.NOISE for factor in monomial)
        return len(monomial) <= (self.noise_degree if noisy else self.degree)


@lru_cache(maxsize=64)
def _library(
    output: int, signals: tuple[Variable, ...], degree: int, whole: bool, origin: Origin
) -> tuple[Term, ...]:
    """At each degree, the products of as many leading signals as the budget allows."""
    budget = _PER_DEGREE_IF_GIVEN if whole else _PER_DEGREE
    monomials: list[Monomial] = []
    for size in range(degree + 1):
        count = len(signals)
        while size > 1 and comb(count + size - 1, size) > budget:
            count -= 1
        monomials += [*products(signals[:count], size), *((signal,) * size for signal in signals[count:60])]
    return tuple(Term(output, expression(monomial, origin)) for monomial in monomials)


def _noise_library(signals: Sequence[Variable], noise: Sequence[Variable]) -> Iterator[Monomial]:
    yield from ((signal,) for signal in noise)
    recent = noise[:_NOISE_PRODUCT_LAGS]
    yield from products(recent, 2)
    yield from ((partner, signal) for signal in recent for partner in signals[: 2 * _PARTNERS])


def _neighbours(
    monomials: Sequence[Monomial], signals: Sequence[Variable], noise: Sequence[Variable]
) -> Iterator[Monomial]:
    """Terms one edit away, the likeliest kinds of edit first."""
    places = [(m[:i], factor, m[i + 1 :]) for m in monomials if len(m) > 1 for i, factor in enumerate(m)]
    for before, factor, after in places:
        yield (*before, *after)
        yield (*before, factor, factor, factor, *after)  # x² often stands in for x⁴
        if factor.role is Role.OUTPUT:  # how noise on a measured output enters its term
            yield (*before, Variable(Role.NOISE, factor.index, factor.shift), *after)
    for before, factor, after in places:
        for step in (-1, 1):
            yield (*before, Variable(factor.role, factor.index, factor.shift + step), *after)
    for partner in (*signals[:_PARTNERS], *noise[:2]):
        yield from ((*monomial, partner) for monomial in monomials)
