"""The noise models that every form may take, as first guesses from a fit without them."""

import math

import numpy as np
from msgspec import structs

from ctsid.inference.fitting import optimised
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import NOISE_MODEL, PROCESS_NOISE, Family
from ctsid.numerics.colour import partial_correlations
from ctsid.proposers.annealing import ANNEALING, observed, restricted, undisturbed, with_matched_noise

_LARGEST_CORRELATION = 0.999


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
    white, loads = observed(objective, fit, ANNEALING[0]), family.of_kind("load") & optional
    theta, sizes = white.theta.copy(), family.of_kind("disturbance")
    theta[loads] = theta[sizes][loads[family.of_kind("load")]] / math.sqrt(family.time_scale)
    slow = restricted(family, Fit(theta, white.free, fit.solver), white.free & ~(sizes & optional) | loads)
    return [*guesses, white, slow]


def first_guesses(objective: Objective, fit: Fit, process_noise: bool, colour: bool) -> list[Fit]:
    """Of each kind that is allowed, with the noise fitted to the plant as it stands."""
    family, (quiet, *disturbed) = objective.family, other_noises(objective, fit)
    guesses, errors = disturbed * process_noise, objective.errors_of(objective.free_run(fit))
    if colour and not np.any(np.abs(errors) > 1e100):
        theta, places = (
            quiet.theta.copy(),
            np.flatnonzero(family.of_kind("colour")).reshape(errors.shape[1], -1),
        )
        for own, column in zip(places, errors.T, strict=True):
            found = partial_correlations(column, len(own)).clip(-_LARGEST_CORRELATION, _LARGEST_CORRELATION)
            theta[own] = np.pad(found, (0, len(own) - len(found)))
        guesses.append(
            structs.replace(
                quiet, theta=theta, free=np.where(family.of_kind("colour"), theta != 0, quiet.free)
            )
        )
    noises = family.of_kind(*NOISE_MODEL)
    return [optimised(objective, with_matched_noise(objective, g), g.free & noises, 1.0)[0] for g in guesses]
