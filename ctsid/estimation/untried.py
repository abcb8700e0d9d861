"""What a record leaves open about inputs that it never held."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from ctsid.analysis.fitted import FittedModel
from ctsid.data import survey
from ctsid.data.holds import likely_holds
from ctsid.data.records import Dataset, Record
from ctsid.numerics import factorising
from ctsid.numerics.bands import Bend, central_interval
from ctsid.results.verdicts import Finding
from ctsid.selection.choice import Choice
from ctsid.selection.tuning import TUNING
from ctsid.work import keyed_rng

_MATERN = 3**0.5
"""Of Matérn's covariance for curves with one derivative. Its length is half of the input's range."""


def untried_bends(data: Dataset, one_step_error: float) -> list[Bend]:
    """A smooth random curve for each input, which vanishes as far as the record would have shown it."""
    shares = np.linspace(0, 1, TUNING.knots)
    distances = _MATERN * 2 * np.abs(shares - shares[:, None])
    prior = TUNING.bend**2 * (1 + distances) * np.exp(-distances)
    # A level shows its effect only once the plant has had time to respond.
    per_row = max(one_step_error, TUNING.least_error) ** 2 * survey.rows_per_time_scale(data)
    bends = []
    for channel, column in enumerate(data.all_inputs.T):
        values = column[~np.isnan(column)]
        low, high = _usual_range(values[:, None])[:, 0]
        if not (span := high - low):
            continue
        places = (values - low) / span
        hats = np.column_stack([np.interp(places, shares, unit) for unit in np.eye(len(shares))])
        covariance = factorising.inv(np.linalg.inv(prior) + hats.T @ hats / (per_row * places.var()))
        if covariance.diagonal().max() > TUNING.open_bend**2:
            bends.append(Bend(channel, low + span * shares, span * factorising.cholesky(covariance)))
    return bends


@np.errstate(all="ignore")
def disagreement(
    model: FittedModel, data: Dataset, choice: Choice, bends: Sequence[Bend]
) -> Iterator[Finding]:
    """Whether the draws that make the bands part on a varied input within the record's range."""
    if not data.input_names or "impulse" in model.holds:
        return
    runs = model.responses(structs.replace(data, records=(_varied(model, data),)), TUNING.rival_draws)
    runs = runs[len(runs) // TUNING.stretches :]
    # Where most draws run away, they agree on that, and the check of stability says so.
    if 2 * np.isfinite(runs).all(axis=(0, 1)).sum() < TUNING.rival_draws:
        return
    # A constant offset is the sensor's or the drift's, and no other input would settle it.
    runs = runs - runs.mean(axis=0)
    low, high = central_interval(runs, 1 - 2 * TUNING.doubt, 2)
    sizes = np.maximum(np.nanmedian(runs.std(axis=0), axis=1), _spreads(data) * TUNING.poor_run)
    gap = float(np.max(np.nan_to_num(np.sqrt(np.mean((high - low) ** 2, axis=0)) / 2 / sizes, nan=np.inf)))
    # A wide bend warns whatever the gap, since only a share of the draws have it.
    bends = [b for b in bends if np.linalg.norm(b.root, axis=1).max() > TUNING.disagreement * np.ptp(b.knots)]
    if gap < TUNING.disagreement and not bends:
        return
    extent = f"by {gap:.0%} of the response" if TUNING.disagreement < gap < 1 else "clearly"
    rivals = zip(choice.standings[1:], choice.probabilities[1:], strict=True)
    example = next(
        (f" One is {s.candidate.form}: {s.candidate.structure}." for s, p in rivals if p > TUNING.doubt), ""
    )
    advice = "steps of varied size and length, or the input that `ctsid design` finds"
    for bend in bends[:1]:
        level = bend.knots[np.argmax(np.linalg.norm(bend.root, axis=1))]
        advice = f"{data.input_names[bend.channel]} at more levels, such as {level:.4g}"
    yield Finding(
        "ambiguous",
        f"Models that fit this record equally well differ {extent} on inputs that it never tried, and "
        f"the bands allow for them.{example} To decide, try {advice}.",
    )


def _varied(model: FittedModel, data: Dataset) -> Record:
    """Random levels, each for a few time scales. An input that moved smoothly glides between them."""
    inputs, first = data.all_inputs, data.records[0]
    dwell = int(np.clip(2 * survey.rows_per_time_scale(data), 2, TUNING.horizon))
    ends = _usual_range(inputs)
    levels = keyed_rng("varied").uniform(ends[0], ends[1], (TUNING.probes + 1, inputs.shape[1]))
    glides = [hold != "zero" for hold in model.holds or likely_holds(data.records)[0]]
    progress = np.sin(np.arange(dwell) / dwell * np.pi / 2)[:, None] ** 2 * glides
    course = (levels[:-1, None] + progress * np.diff(levels, axis=0)[:, None]).reshape(-1, inputs.shape[1])
    time = first.time[0] + (data.dt or survey.sample_interval(data)) * np.arange(len(course))
    return Record(time, course, np.full((len(course), len(data.output_names)), np.nan))


def _usual_range(inputs: np.ndarray) -> np.ndarray:
    """(2, inputs): without the rare extremes of a random signal, but with a brief pulse."""
    ends = np.nanquantile(inputs, [TUNING.least_probability, 1 - TUNING.least_probability], axis=0)
    whole = np.array([np.nanmin(inputs, axis=0), np.nanmax(inputs, axis=0)])
    return np.where(2 * np.ptp(ends, axis=0) > np.ptp(whole, axis=0), ends, whole)


def _spreads(data: Dataset) -> np.ndarray:
    return np.nanstd(data.all_outputs, axis=0)
