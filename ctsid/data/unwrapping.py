"""Angles and counters that wrap, made continuous."""

import numpy as np

from ctsid.errors import InputError

_SLACK = 1.25
"""Noise may carry a wrapped signal this many periods wide."""
_PAUSE = 1.5
"""In the intervals around it."""
_NEIGHBOURS = 5
"""So many steps on each side of a pause show the speed there."""


def unwrapped(name: str, time: np.ndarray, values: np.ndarray, period: float, *, held: bool) -> np.ndarray:
    """From its first value on. A `held` signal rested between its samples, however far apart they are."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) < 2:
        return values
    samples, intervals = values[rows], np.diff(time[rows])
    steps = np.diff(samples)
    turns = -np.rint(steps / period)
    pauses = np.flatnonzero(intervals > _PAUSE * np.median(intervals))
    if (span := np.ptp(samples)) > _SLACK * period:
        if not np.delete(turns, pauses).any():
            return values  # It is continuous already, as the table of a simulation is.
        raise InputError(
            f"The channel {name!r} spans {span:g}, so it cannot wrap with the period {period:g}. "
            "Give --unwrap the period in the channel's own unit."
        )
    if len(pauses) and not held:
        turns[pauses] = _turns_in(name, pauses, time[rows], steps, steps + turns * period, period)
    result = values.copy()
    result[rows[1:]] += period * np.cumsum(turns)
    return result


def _turns_in(
    name: str, pauses: np.ndarray, time: np.ndarray, steps: np.ndarray, moves: np.ndarray, period: float
) -> np.ndarray:
    """While samples are lost, a shaft may turn more than half way. The speeds on both sides must agree."""
    intervals = np.diff(time)
    regular = np.setdiff1d(np.flatnonzero(intervals > 0), pauses)
    if not len(regular):
        return -np.rint(steps[pauses] / period)
    travelled, elapsed = (np.r_[0, np.cumsum(each[regular])] for each in (moves, intervals))
    at, counts = np.searchsorted(regular, pauses), []
    for first in (at - _NEIGHBOURS, at):
        start = np.clip(first, 0, max(len(regular) - _NEIGHBOURS, 0))
        stop = np.minimum(start + _NEIGHBOURS, len(regular))
        speed = (travelled[stop] - travelled[start]) / (elapsed[stop] - elapsed[start])
        counts.append(np.rint((speed * intervals[pauses] - steps[pauses]) / period))
    for pause in pauses[counts[0] != counts[1]][:1]:
        raise InputError(
            f"The channel {name!r} has no samples between the times {time[pause]:g} and {time[pause + 1]:g}, "
            "and may have wrapped there any number of times. Choose one side with --rows, or give the two as "
            "separate experiments."
        )
    return counts[0]
