"""The other probable structures, of any order, each with draws of its own."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.data.holds import input_levels
from ctsid.expr.expressions import Expr, Number, Role, Variable, add, multiply, substitute
from ctsid.inference.fitting import descended
from ctsid.inference.laplace import is_dear, laplace_sample
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.posterior import Mode
from ctsid.model.family import Parameter, order_label
from ctsid.numerics.population import Population
from ctsid.numerics.priors import Prior
from ctsid.search.orders import Decision
from ctsid.search.study import Study
from ctsid.search.tuning import TUNING
from ctsid.work import Key, keyed_rng

_DRAWS = 128
_USUAL_DEGREE = 3


class Rival(NamedTuple):
    probability: float
    objective: Objective
    fit: Fit
    draws: np.ndarray


def rivals_of(decision: Decision, seed: int) -> list[Rival]:
    """The most probable first. Structures that were only predicted leave their share to fitted ones."""
    found = []
    for contender in decision.contenders if decision.log_evidence else ():
        chance = decision.probabilities[order_label(contender.ranking.family.orders)]
        if chance > TUNING.least_probability:
            pairs = zip(
                contender.alternatives.probabilities.tolist(), contender.alternatives.fits, strict=True
            )
            fitted = [(own, fit) for own, fit in pairs if fit is not None]
            total = sum(own for own, _ in fitted)
            found += [(chance * own / total, contender, fit) for own, fit in fitted]
    rivals: list[Rival] = []
    for chance, contender, guess in sorted(found[1:], key=lambda each: -each[0])[: 2 * TUNING.proposals]:
        if chance < TUNING.least_probability:
            break
        objective, start = contender.objective, contender.completed(guess)
        fit = descended(objective, start, start.free, TUNING.gain)[0]
        mode = Mode.at(objective, fit)
        if mode and (draws := _drawn(mode, (seed, "rival", len(rivals)))) is not None:
            rivals.append(Rival(chance, objective, fit, draws))
    return rivals


def between_levels(study: Study, objective: Objective, fit: Fit, draws: np.ndarray) -> Rival | None:
    """The model with each input bent by a polynomial that vanishes at the few levels which the input took.

    The data say nothing about such a bend, so its draws are the prior's, and it is as likely as not.
    """
    family, shared, bent = objective.family, objective.family.space.shared, dict[Variable, Expr]()
    for index, levels in enumerate(
        input_levels(study.data.records) if family.selects_terms and family.orders else ()
    ):
        if levels is not None and 1 < len(levels) <= (study.settings.degree or _USUAL_DEGREE):
            variable, size = Variable(Role.INPUT, index), Number(float(np.ptp(levels) ** (1 - len(levels))))
            roots = (add(variable, Number(-level)) for level in levels.tolist())
            bent[variable] = add(
                variable, multiply(size, Variable(Role.PARAMETER, shared + len(bent)), *roots)
            )
    if not bent:
        return None

    def replacement(variable: Variable) -> Expr:
        own = variable.role is Role.PARAMETER and variable.index >= shared
        return (
            structs.replace(variable, index=variable.index + len(bent))
            if own
            else bent.get(variable, variable)
        )

    space = structs.replace(
        family.space.transformed(lambda e: substitute(e, replacement)), shared=shared + len(bent)
    )
    bends = [
        Parameter(f"bend({family.vocabulary.name(v)})", "constant", Prior(0.0, 1.0, "normal")) for v in bent
    ]
    parameters, places = (
        (*family.parameters[:shared], *bends, *family.parameters[shared:]),
        [shared] * len(bent),
    )
    normals = keyed_rng(study.settings.seed, "bends").standard_normal((len(draws), len(bent)))
    return Rival(
        0.5,
        Objective(structs.replace(family, space=space, parameters=parameters), objective.samples),
        Fit(np.insert(fit.theta, places, 0.0), np.insert(fit.free, places, True), fit.solver),
        np.insert(draws, [int(fit.free[:shared].sum())] * len(bent), normals, axis=1),
    )


def _drawn(mode: Mode, key: Key) -> np.ndarray | None:
    """From Laplace's approximation, corrected by importance sampling unless that is dear."""
    if is_dear(mode):
        return laplace_sample(mode, _DRAWS, key).population.particles
    rng = keyed_rng(*key)
    points = mode.shape.draw(rng, 2 * _DRAWS)
    points[0] = mode.shape.centre
    weights = np.nan_to_num(
        mode.posterior(points) - mode.shape.log_density(points), nan=-np.inf, neginf=-np.inf
    )
    if not np.isfinite(weights).any():
        return None
    return mode.posterior.chart.values(points[Population(points, weights).resampled_indices(rng, _DRAWS)])
