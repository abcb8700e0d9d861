"""The moves that no linearisation can predict: another kind of process noise, or a start from rest."""

import math

import numpy as np

from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import PROCESS_NOISE, Family
from ctsid.search.annealing import observed, undisturbed
from ctsid.search.moves import restricted
from ctsid.search.tuning import TUNING


def has_noise_model(family: Family, fit: Fit) -> bool:
    """Whether the search has given the fit any colour or process noise."""
    return bool(np.any(fit.free & family.having("optional") & family.of_kind("colour", *PROCESS_NOISE)))


def other_noises(objective: Objective, fit: Fit) -> list[Fit]:
    """Colour alone, a white disturbance, and a slow load."""
    family = objective.family
    optional = family.having("optional")
    quiet = undisturbed(objective, fit)
    first_lags = np.array([p.kind == "colour" and p.name.endswith(", 1)") for p in family.parameters])
    guesses = [Fit(quiet.theta, quiet.free | (first_lags & optional), fit.solver)]
    white, loads = observed(objective, fit, TUNING.annealing[0]), family.of_kind("load") & optional
    theta, sizes = white.theta.copy(), family.of_kind("disturbance")
    theta[loads] = theta[sizes][loads[family.of_kind("load")]] / math.sqrt(family.time_scale)
    slow = restricted(family, Fit(theta, white.free, fit.solver), white.free & ~(sizes & optional) | loads)
    return [*guesses, white, slow]


def from_rest(family: Family, fit: Fit) -> list[Fit]:
    """Many experiments do start at rest, and a free initial state can mimic a weak term."""
    initial = family.of_kind("initial")
    unknown = np.all((fit.free & family.priors.broad)[initial])
    return (
        [restricted(family, fit, fit.free & ~initial)]
        if unknown and family.orders and family.selects_terms
        else []
    )
