"""The moves that no linearisation can predict: another kind of process noise, or a start from rest."""

import math

import numpy as np

from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import PROCESS_NOISE
from ctsid.search.annealing import observed, undisturbed
from ctsid.search.moves import restricted
from ctsid.search.tuning import TUNING


def variants(objective: Objective, fit: Fit) -> list[Fit]:
    return [*_other_noises(objective, fit), *_from_rest(objective, fit)]


def _other_noises(objective: Objective, fit: Fit) -> list[Fit]:
    """Colour alone, a white disturbance, and a slow load. White residuals need none of them."""
    family = objective.family
    optional = family.having("optional")
    if not np.any(fit.free & optional & family.of_kind("colour", *PROCESS_NOISE)):
        return []
    quiet = undisturbed(objective, fit)
    first_lags = np.array([p.kind == "colour" and p.name.endswith(", 1)") for p in family.parameters])
    guesses = [Fit(quiet.theta, quiet.free | (first_lags & optional), fit.solver)]
    white, loads = observed(objective, fit, TUNING.annealing[0]), family.of_kind("load") & optional
    theta, sizes = white.theta.copy(), family.of_kind("disturbance")
    theta[loads] = theta[sizes][loads[family.of_kind("load")]] / math.sqrt(family.time_scale)
    slow = restricted(family, Fit(theta, white.free, fit.solver), white.free & ~(sizes & optional) | loads)
    return [*guesses, white, slow]


def _from_rest(objective: Objective, fit: Fit) -> list[Fit]:
    """Many experiments do start at rest, and a free initial state can mimic a weak term."""
    family = objective.family
    initial = family.of_kind("initial")
    unknown = np.all((fit.free & family.priors.broad)[initial])
    return (
        [restricted(family, fit, fit.free & ~initial)]
        if unknown and family.orders and family.selects_terms
        else []
    )
