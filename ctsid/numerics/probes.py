"""Inputs on which to try a model before it is returned, and whether its response has blown up.

Inputs are (rows, inputs) and outputs (rows, outputs), with NaN where a value is missing. Probes keep the
record's sample time.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

WIDER_SWING = 0.5
"""How much further than the record's a probe's inputs swing about their means."""
_WIDTHS = 3
_STEADY_ROWS = (2_000, 10_000)
_FRESH_ROWS = 20_000
_MOST_GROWTH = 5
"""From the first half of a run to the second. An integrator's response doubles, and two quadruple it."""


class Probe(NamedTuple):
    inputs: np.ndarray
    steady: bool


def probes(records: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Probe]:
    """For a plant whose training records had these inputs. The likeliest to fail come first."""
    joined = np.concatenate(records)
    mean, low, high = (f(joined, axis=0) for f in (np.nanmean, np.nanmin, np.nanmax))
    if joined.shape[1]:
        # Joining records would add jumps that the plant never saw, so the liveliest stands for them all.
        scale = np.where(high > low, high - low, 1.0)
        liveliest = max(records, key=lambda record: np.nansum(((record - mean) / scale) ** 2))
        swings = _around_peak(_filled(liveliest - mean), scale)
        for fresh in (swings, swings[::-1], np.clip(_shuffled(swings, rng), low - mean, high - mean)):
            yield Probe(mean + (1 + WIDER_SWING) * fresh * _approach(len(fresh)), steady=False)
    rows = int(np.clip(4 * max(map(len, records)), *_STEADY_ROWS))
    for level in _levels(mean, low, high):
        yield Probe(mean + _approach(rows) * (level - mean), steady=True)


def blown_up(probe: Probe, response: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether the response to a probe is unstable, for a plant that gave these outputs.

    Under a steady input, a slow or integrating plant rightly goes far beyond a record in which the input
    kept moving. So there the response must also gather speed, or keep swinging.
    """
    if not np.isfinite(response).all():
        return True
    far = far_outside(response, outputs)
    if not (probe.steady and far.any()):
        return bool(far.any())
    early, late = np.array_split(response - np.nanmean(outputs, axis=0), 2)
    grows = np.abs(late).max(axis=0) / _MOST_GROWTH > np.abs(early).max(axis=0)
    back_and_forth = np.abs(np.diff(late, axis=0)).sum(axis=0) - np.abs(late[-1] - late[0])
    width = np.nanmax(outputs, axis=0) - np.nanmin(outputs, axis=0)
    swings = np.minimum(back_and_forth, np.ptp(late, axis=0)) > width
    return bool(np.any(far & (grows | swings)))


def far_outside(response: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For each output, whether the response leaves its measured range by more than three times its width."""
    low, high = np.nanmin(outputs, axis=0), np.nanmax(outputs, axis=0)
    reach = _WIDTHS * (high - low)
    return ~np.all((low - reach <= response) & (response <= high + reach), axis=0)


def _approach(rows: int) -> np.ndarray:
    """From 0 to 1 in the first twentieth of the rows, so that a model may start at rest at the means."""
    return np.sin(np.minimum(20 * np.arange(rows) / rows, 1) * np.pi / 2)[:, None] ** 2


def _levels(mean: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """All inputs together across their ranges, then each at its ends with the others at their means."""
    together = [low + share * (high - low) for share in (1, 0, 0.75, 0.25, 0.5)]
    alone = [np.where(own, end, mean) for own in np.eye(len(mean), dtype=bool) for end in (high, low)]
    return list({level.tobytes(): level for level in (*together, *alone)}.values())


def _filled(swings: np.ndarray) -> np.ndarray:
    filled, rows = np.zeros_like(swings), np.arange(len(swings))
    for target, signal in zip(filled.T, swings.T, strict=True):
        if (known := np.isfinite(signal)).any():
            target[:] = np.interp(rows, rows[known], signal[known])
    return filled


def _around_peak(swings: np.ndarray, scale: np.ndarray) -> np.ndarray:
    peak = int(np.argmax(np.abs(swings / scale).max(axis=1)))
    start = max(min(peak - _FRESH_ROWS // 2, len(swings) - _FRESH_ROWS), 0)
    return swings[start : start + _FRESH_ROWS]


def _shuffled(swings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With new phases, the same for every input, so that the spectra and the inputs' correlations stay.

    The signal is mirrored first, since a jump from its end to its start would add high frequencies.
    """
    spectrum = np.fft.rfft(np.vstack([swings, swings[::-1]]), axis=0)
    spectrum[1:-1] *= np.exp(2j * np.pi * rng.random((len(spectrum) - 2, 1)))
    return np.fft.irfft(spectrum, axis=0)[: len(swings)]
