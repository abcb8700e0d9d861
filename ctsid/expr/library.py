"""Candidate terms: polynomials, and radial and wavelet bases."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from math import comb
from typing import Literal

from ctsid.errors import InputError
from ctsid.expr.expressions import ONE, Call, Expr, Number, Variable, add, multiply, negate, power

Basis = Literal["radial", "wavelet"]


def polynomial_terms(
    signals: Sequence[Variable], degree: int, limit: int, equations: int = 1
) -> tuple[Expr, ...]:
    """The constant and every monomial up to `degree`, lowest degree first.

    They are refused if, offered to each of the `equations`, they pass the `limit`.
    """
    count = comb(len(signals) + degree, degree) * equations
    if count > limit:
        where = f" in {equations} equations" if equations > 1 else ""
        raise InputError(
            f"Degree {degree} in {len(signals)} signals gives {count:,} candidates{where}; the limit is "
            f"{limit:,}. {'Lower the degree' if degree > 1 else 'Use fewer channels'}, or name the terms."
        )
    return tuple(
        multiply(*chosen)
        for size in range(degree + 1)
        for chosen in combinations_with_replacement(signals, size)
    )


def basis_terms(basis: Basis, ranges: Mapping[Variable, tuple[float, float]]) -> tuple[Expr, ...]:
    """Bumps in one signal each, spread over its range at a coarse and a fine scale.

    Radial terms are Gaussians; wavelet terms are Mexican hats. Centres and widths are rounded to
    three digits of the range, so that the terms' names stay short.
    """
    terms = []
    for signal, (low, high) in ranges.items():
        for intervals in (2, 4) if high > low else ():
            width = float(f"{(high - low) / intervals / 2:.2g}")
            for position in range(intervals + 1):
                steps = round((low + position * (high - low) / intervals) / width * 10)
                centre = float(f"{steps * width / 10:.12g}")
                squared = power(add(signal, Number(-centre)), 2)
                spread = multiply(Number(float(f"{width**-2:.3g}")), squared)
                bump = Call("exp", (multiply(Number(-0.5), spread),))
                terms.append(bump if basis == "radial" else multiply(add(ONE, negate(spread)), bump))
    return tuple(terms)
