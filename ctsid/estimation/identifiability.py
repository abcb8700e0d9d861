"""What the data cannot determine, in the user's names."""

from itertools import combinations

import numpy as np
from msgspec import structs
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ctsid.inference.fitting import optimised
from ctsid.inference.identifiability import freedom_of, modes_of, straightened
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.numerics.population import Population
from ctsid.results.ode_record import PosteriorMode
from ctsid.results.verdicts import Finding
from ctsid.selection.tuning import TUNING


def posterior_modes(
    objective: Objective, fit: Fit, population: Population
) -> tuple[tuple[PosteriorMode, ...], list[Finding]]:
    """The named parameters' modes if there are several, and what the data leave open about them."""
    family = objective.family
    named = family.of_kind("named") & fit.free
    if not named.any():
        return (), []
    draws, names = population.particles[:, named[fit.free]], family.names(named)
    groups, findings = modes_of(draws), []
    if len(groups) > 1:
        groups = _joined_by_ridges(objective, fit, population.particles, groups)
    modes = tuple(
        PosteriorMode(
            float(mask.mean()), dict(zip(names, np.median(draws[mask], axis=0).tolist(), strict=True))
        )
        for mask in groups
    )
    if len(modes) > 1:
        count = {2: "Two", 3: "Three", 4: "Four"}.get(len(modes), str(len(modes)))
        listed = "; ".join(map(str, modes))
        findings.append(
            Finding(
                "modes",
                f"{count} sets of values fit equally, or nearly so: {listed}. The intervals span them all.",
            )
        )
    priors = [family.parameters[index].prior for index in np.flatnonzero(named)]
    freedom = freedom_of(draws[groups[0]] if groups else draws, names, priors)
    if freedom.combinations:
        determined = " and ".join(freedom.combinations) + (
            " is" if len(freedom.combinations) == 1 else " are"
        )
        text = f"Of {', '.join(freedom.members)}, only {determined} determined"
        findings.append(Finding("combination", f"{text}, so their own intervals come from the priors."))
    if freedom.unknown:
        text = f"The data say little about {', '.join(freedom.unknown)}: the prior sets the interval."
        findings.append(Finding("undetermined", text))
    return (modes if len(modes) > 1 else ()), findings


def _joined_by_ridges(
    objective: Objective, fit: Fit, particles: np.ndarray, groups: list[np.ndarray]
) -> list[np.ndarray]:
    """A sampler leaves gaps along a thin ridge. Between true modes, no fit as good lies in the gap."""
    named, thetas = objective.family.of_kind("named") & fit.free, filled(fit.theta, fit.free, particles)

    def points(values: np.ndarray) -> np.ndarray:
        return straightened(values, thetas)[..., named]

    every = points(thetas) / (scales := points(thetas).std(axis=0) + np.finfo(float).tiny)
    worst = np.quantile(objective.values(thetas[: TUNING.quantiles], fit), 1 - TUNING.doubt)
    linked = np.eye(len(groups), dtype=bool)
    for first, second in combinations(range(len(groups)), 2):
        ends = [np.flatnonzero(groups[own])[: TUNING.quantiles] for own in (first, second)]
        gaps = cdist(every[ends[0]], every[ends[1]])
        a, b = (
            thetas[own[place]]
            for own, place in zip(ends, np.unravel_index(gaps.argmin(), gaps.shape), strict=True)
        )
        middle = np.where(a * b > 0, np.sign(a) * np.sqrt(np.abs(a * b)), (a + b) / 2)
        # With the parameter that differs most held halfway, the others may find the ridge.
        held = (
            np.arange(len(named)) == np.flatnonzero(named)[np.argmax(np.abs(points(a) - points(b)) / scales)]
        )
        found = optimised(objective, structs.replace(fit, theta=middle), fit.free & ~held, TUNING.doubt)[0]
        distances = cdist(points(found.theta[None]) / scales, every[np.concatenate(ends)])
        # Holding that parameter alone keeps it this far from both ends.
        between = gaps.min() / 2 / np.sqrt(named.sum()) <= distances.min() < gaps.min()
        linked[first, second] = between and objective.values(found.theta[None], fit)[0] < worst
    labels = connected_components(linked, directed=False)[1]
    joined = (
        np.any([groups[n] for n in np.flatnonzero(labels == label)], axis=0) for label in np.unique(labels)
    )
    return sorted(joined, key=lambda mask: -mask.sum())
