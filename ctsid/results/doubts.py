"""What the data cannot determine, in the user's names."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from ctsid.inference.identifiability import freedom_of, modes_of
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import STRUCTURE, Family, order_label
from ctsid.numerics.population import Population
from ctsid.results.ode import PosteriorMode
from ctsid.results.verdicts import Finding
from ctsid.search.rivals import Rival

_DOUBTFUL = 0.1
"""Rivals this probable between them, that differ by this share of the spread, are a real doubt."""


def posterior_modes(
    family: Family, fit: Fit, population: Population
) -> tuple[tuple[PosteriorMode, ...], list[Finding]]:
    """The named parameters' modes if there are several, and what the data leave open about them."""
    named = family.of_kind("named") & fit.free
    if not named.any():
        return (), []
    draws, names = population.particles[:, named[fit.free]], family.names(named)
    groups, findings = modes_of(draws), []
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


def disagreements(objective: Objective, fit: Fit, rivals: Sequence[Rival]) -> Iterator[Finding]:
    """Whether probable rivals part from the model on the same inputs in another order."""
    if sum(rival.probability for rival in rivals) < _DOUBTFUL or not objective.family.holds:
        return
    own, measured = _on_reversed_inputs(objective, fit), objective.samples.measured
    # Where the model itself leaves the measured range, any two part, and that says nothing of their terms.
    inside = ((own >= np.nanmin(measured, axis=0)) & (own <= np.nanmax(measured, axis=0))).all(axis=1)
    with np.errstate(all="ignore"):
        squares = [((_on_reversed_inputs(r.objective, r.fit) - own)[inside] ** 2).sum(axis=0) for r in rivals]
        gaps = np.sqrt(np.array(squares) / max(inside.sum(), 1)) / np.nanstd(measured, axis=0)
    others = [rival for rival, gap in zip(rivals, gaps, strict=True) if not np.all(gap < _DOUBTFUL)]
    if (chance := sum(rival.probability for rival in others)) >= _DOUBTFUL:
        family = others[0].objective.family
        terms = ", ".join(family.names(others[0].fit.free & family.of_kind(*STRUCTURE))) or "no further term"
        order = f" of order {order_label(family.orders)}" * bool(family.orders)
        yield Finding(
            "ambiguous",
            f"The data cannot tell this model from others that respond differently to new inputs "
            f"({chance:.0%} together), such as one{order} with {terms}. The bands allow for them. "
            "A more varied input would decide.",
        )


def _on_reversed_inputs(objective: Objective, fit: Fit) -> np.ndarray:
    """The first half runs backwards and the second is mirrored, so each step is also taken the other way."""
    levels = objective.samples.polynomials[:, :, 0]
    polynomials = np.zeros_like(objective.samples.polynomials)
    half = len(levels) // 2
    polynomials[:, :, 0] = np.vstack(
        [levels[::-2][:half], levels.min(axis=0) + levels.max(axis=0) - levels[half:]]
    )
    return Objective(objective.family, structs.replace(objective.samples, polynomials=polynomials)).free_run(
        fit
    )
