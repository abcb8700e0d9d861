"""Keeping a polynomial approximation inside the ranges where it was fitted.

Past them its high powers take over, and one large excursion in new data can make a free run diverge.
"""

from collections import Counter
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.assessment import diverges_on_wider_inputs
from ctsid.discrete.auto.candidates import LIBRARY_DEGREE
from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial
from ctsid.expr.expressions import Call, Expr, Number, Role, Variable, substitute

Model = TypeVar("Model", bound=NarmaxModel)
Ranges = dict[str, tuple[float, float]]


def ranges_to_hold(simulated: Trial, timeline: Timeline, passed: bool) -> Ranges:
    """Each channel's measured range, or none if the model may be the system itself or extrapolates safely."""
    model = simulated.model
    approximate = not passed or (_is_series(model.without_noise()) and not simulated.exact())
    if not (approximate and diverges_on_wider_inputs(simulated, timeline)):
        return {}
    names = (*model.vocabulary.outputs, *model.vocabulary.inputs)
    return dict(zip(names, map(_range, timeline.measured.T), strict=True))


def held(model: Model, ranges: Ranges) -> Model:
    """The limits go into the terms, so that simulations, bands and exported code all obey them."""

    def limited(variable: Variable) -> Expr:
        if variable.role is Role.NOISE:
            return variable
        low, high = map(Number, ranges[model.vocabulary.name(variable)])
        return Call("min", (Call("max", (variable, low)), high))

    return replace(model, terms=tuple(Term(t.output, substitute(t.expr, limited)) for t in model.terms))


def _range(signal: np.ndarray) -> tuple[float, float]:
    """To four digits of its width, since the ends are written out in every term."""
    low, high = float(np.nanmin(signal)), float(np.nanmax(signal))
    decimals = 3 - int(np.floor(np.log10(high - low or abs(high) or 1)))
    return round(low, decimals), round(high, decimals)


def _is_series(model: NarmaxModel) -> bool:
    """Whether a high power extends a lower product, as y⁵ does y³. Noise can hide a series' shortfall."""
    products = [(term.output, Counter(monomial_of(term.expr) or ())) for term in model.terms]
    return any(
        output == other and low < high and low.total() > 1 and high.total() > LIBRARY_DEGREE
        for output, high in products
        for other, low in products
    )
