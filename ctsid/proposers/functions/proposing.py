"""The search for equations with functions: a screen along a fitted course, and then the usual search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.expr.expressions import ONE, Expr, Number, Role, Variable, substitute
from ctsid.inference.fitting import optimised
from ctsid.inference.objective import Fit, Objective
from ctsid.model.assembly import SPARSITY
from ctsid.model.equations import Form
from ctsid.model.family import NOISE_MODEL, Family
from ctsid.proposers.annealing import ANNEALING, observed, with_matched_noise
from ctsid.proposers.equations.beam import Ranking
from ctsid.proposers.equations.losses import Evidence, Loss
from ctsid.proposers.equations.proposing import Search, joined, searched
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.equations.tuning import TUNING
from ctsid.proposers.functions.catalogue import catalogue
from ctsid.proposers.functions.library import Library, renamed
from ctsid.proposers.functions.regression import Guess, SparseRegression, Subset, Term
from ctsid.proposers.functions.sensitivity import Course
from ctsid.proposers.limits import rails
from ctsid.proposers.noise_models import has_noise_model
from ctsid.proposers.study import Study
from ctsid.work import Work

_ROUNDS = 3
_HOPE = 3.0
_SHORTLISTED = 4
"""Subsets with functions, for each equation."""


def with_functions(study: Study, found: Search, work: Work, behind: float = 0.0) -> Search:
    """Of each order up to the leader's, since a spare state may be faking a function.

    The best equation is so far `behind` a model of another form.
    """
    if not (found.rankings and study.settings.kinds_of_function):
        return found
    best: dict[tuple[int, ...], Ranking] = {}
    for ranking in sorted((*found.rankings, *found.out_of_reach), key=lambda each: each.best.score):
        best.setdefault(ranking.family.orders, ranking)
    for orders in sorted(best, key=sum):
        polynomial, form = best[orders], Form(orders, best[orders].family.holds)
        if sum(orders) > sum(found.rankings[0].family.orders):
            break
        if polynomial.family.selects_terms and form not in found.screened:
            own = _from(study, found, polynomial, behind, work)
            if own and (pools := found.pools.get(polynomial.family.label)):
                own = structs.replace(own, pools={each.family.label: pools for each in own.rankings})
            found = structs.replace(joined(study, found, own), screened=(*found.screened, form))
    return found


def _from(study: Study, found: Search, polynomial: Ranking, behind: float, work: Work) -> Search | None:
    """A better equation gives a better course, along which the screen sees more."""
    data, loss, leader = study.excerpts[0], found.loss, polynomial
    signals = study.signals(Form(leader.family.orders, leader.family.holds), data, 1 / study.time_scale)
    raw, own, spent = study.equations(signals, data), None, 0
    plain = [dict(_plain_terms(raw, output, leader.best.fit)) for output in range(len(raw.sides))]
    ends = rails(data) if leader.family.space.limits else []
    chosen = set(leader.family.names(leader.best.fit.free))
    names = [{expr: raw.parameters[index].name for index, expr in side.terms} for side in raw.sides]
    present = [
        Guess(tuple(t for t, expr in terms.items() if named[expr] in chosen or t.cost == -math.inf), {})
        for terms, named in zip(plain, names, strict=True)
    ]
    for round_ in range(_ROUNDS):
        objective = study.objective(leader.family, data)
        nominal = _under_white_noise(objective, leader.best.fit)
        course = Course(objective, nominal)
        screens = [
            _screened(
                study, course, objective, loss, nominal, output, [*terms, *_borrowed(present, output)], start
            )
            for output, (terms, start) in enumerate(zip(plain, present, strict=True))
        ]
        if not all(each.shortlist for each in screens) or not any(each.promising for each in screens):
            break
        # With several outputs a search is dear, and functions will not make a series the plant.
        if len(screens) > 1 and leader.overgrown and any(each.approximate for each in screens):
            break
        # The screen sees only part of what a function gains, but a family far behind needs a fair part.
        hope = TUNING.margin + _HOPE * sum(each.gain for each in screens)
        if leader.best.score - found.rankings[0].best.score + behind > hope:
            break
        library = Library(study, signals, plain, [each.shortlist for each in screens], ends)
        guesses = [library.guess(each, leader.family, nominal) for each in _combinations(screens)]
        wider = study.objective(library.family, data)
        start = Start(library.family, tuple(_within_reach(wider, loss, each) for each in guesses))
        name = "-".join([found.name, library.family.label, str(round_)])
        new = searched(study, name, loss, [start], data, work)
        spent += new.simulations
        if not new.rankings or (own and new.rankings[0].best.score > leader.best.score):
            break
        gain, own, leader = leader.best.score - new.rankings[0].best.score, new, new.rankings[0]
        # Each round gains less than the last.
        gap = leader.best.score - found.rankings[0].best.score + behind
        if gain < max(TUNING.margin, gap / _HOPE) or (round_ and any(each.approximate for each in screens)):
            break
        present = library.structure(leader.best.fit)
    return own and structs.replace(own, rankings=(renamed(own.rankings[0]),), simulations=spent)


def _plain_terms(family: Family, output: int, fit: Fit) -> Iterator[tuple[Term, Expr]]:
    """With any of the user's parameters at their fitted values, and as the family spells them."""
    form = Form(family.orders, family.holds)
    for index, expr in family.sides[output].terms:
        each = family.parameters[index]
        if each.status != "fixed" and not form.is_impulse(expr, output):
            valued = substitute(
                expr, lambda v: Number(float(fit.theta[v.index])) if v.role is Role.PARAMETER else v
            )
            yield Term(valued, each.cost if each.status == "optional" else -math.inf), expr


def _borrowed(present: Sequence[Guess], output: int) -> list[Term]:
    """The functions in other equations. To name one again takes only a pointer to it."""
    others = [t for n, guess in enumerate(present) if n != output for t in guess.terms if t.function]
    return [term._replace(cost=2 * math.log(len(others) * len(present))) for term in others]


def _under_white_noise(objective: Objective, fit: Fit) -> Fit:
    """Colour or a load may hide a poor plant. A white disturbance keeps its states near the data instead."""
    family = objective.family
    if not np.any(fit.free & family.of_kind("colour", "load")):
        return fit
    guess = with_matched_noise(objective, observed(objective, fit, ANNEALING[0]))
    white = optimised(objective, guess, guess.free & family.of_kind(*NOISE_MODEL), 1.0)[0]
    return white if math.isfinite(white.deviance) else fit


def _within_reach(objective: Objective, loss: Loss, guess: Fit) -> Fit:
    """Under a filter, if its free run strays from the record."""
    if not isinstance(loss, Evidence) or has_noise_model(objective.family, guess):
        return guess
    both = [with_matched_noise(objective, g) for g in (guess, observed(objective, guess, ANNEALING[0]))]
    free, filtered = (objective.values(each.theta[None], each)[0] for each in both)
    return both[int(filtered < free - objective.rows / 2)]


class _Screen(NamedTuple):
    shortlist: list[Subset]
    """Best first."""
    promising: bool = False
    gain: float = 0.0
    """Of the best, over the terms that the equation has."""
    approximate: bool = False
    """Whether no short equation was found."""


@np.errstate(all="ignore")
def _screened(
    study: Study,
    course: Course,
    objective: Objective,
    loss: Loss,
    fit: Fit,
    output: int,
    plain: list[Term],
    present: Guess,
) -> _Screen:
    family = objective.family
    response, innovations, rate = course.sensitivity(output)
    rows = np.count_nonzero(response.weights) / loss.inflation(objective)
    first = family.sides[output].terms[0][0]
    price = float(loss.prices(objective, fit)[first] - family.parameters[first].cost)
    target = innovations + response(rate[:, None])[:, 0]
    regression = SparseRegression(course.signals, target, response.__call__, rows, price)
    levels = {
        v: values
        for v, values in course.signals.items()
        if v.role is Role.OUTPUT or not (v.shift or family.holds[v.index] == "impulse")
    }
    # As with a polynomial's terms, it costs something to name the equation.
    functions = [
        replace(each, cost=each.cost + SPARSITY * math.log(len(family.sides)))
        for each in catalogue(levels, study.settings.kinds_of_function)
    ]
    required = tuple(term for term in plain if term.cost == -math.inf)
    linear = tuple(
        t
        for t in plain
        if t in required or (not t.function and (t.factor == ONE or isinstance(t.factor, Variable)))
    )
    ranked = regression.search(plain, functions, [present, Guess(required, {}), Guess(linear, {})])
    own = next((each for each in ranked if set(each.terms) == set(present.terms)), None)
    if not ranked:
        return _Screen([])
    # Where ever more functions help, only the one that helps most says something about the plant.
    if approximate := ranked[0].is_series:
        ranked = [each for each in ranked if len(each.values) <= 1]
    near = [
        each for each in ranked if each.has_functions and each.score < ranked[0].score + 2 * TUNING.margin
    ]
    others = [ranked[0], *near[:_SHORTLISTED], *[each for each in ranked if not each.has_functions][:1], own]
    shortlist = list({id(each): each for each in others if each}.values())
    gain = (own.score if own else math.inf) - ranked[0].score
    rivalled = not (own and own.has_functions) and any(
        e.score < ranked[0].score + TUNING.margin / 2 for e in near
    )
    return _Screen(shortlist, rivalled or gain > TUNING.margin / 2, gain, approximate)


def _combinations(screens: Sequence[_Screen]) -> Iterator[list[Subset]]:
    """Every equation's best subset, and then each other subset beside those."""
    best = [each.shortlist[0] for each in screens]
    yield best
    for output, screen in enumerate(screens):
        for other in screen.shortlist[1:]:
            yield [*best[:output], other, *best[output + 1 :]]
