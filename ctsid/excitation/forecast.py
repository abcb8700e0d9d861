"""What a designed input should gain, beside what random steps within the same bounds would."""

from dataclasses import replace
from itertools import product

import numpy as np
from msgspec import Struct

from ctsid.excitation.judging import Judge
from ctsid.excitation.waveforms import random_steps
from ctsid.work import Key, Work, keyed_rng

_DWELLS = (0.5, 1.5, 4.5)
"""The random inputs' mean times between steps, in units of the plant's pace."""
_RANDOM_INPUTS = 9


class Outlook(Struct, frozen=True, eq=False):
    """For one input. Widths are the logarithms of shares of the present ones."""

    together: np.ndarray
    """By wanted parameter of the chosen model, as is `alone`."""
    alone: np.ndarray
    separations: np.ndarray
    """By rival, as is `extra`."""
    extra: np.ndarray
    """The mean width of the terms that only the rival has. NaN if there are none."""


class Forecast(Struct, frozen=True, eq=False):
    designed: Outlook
    random: Outlook
    """The medians, at the time between steps that suits the plant best."""
    dwell: float
    """That time, in rows."""


def forecast(judge: Judge, levels: np.ndarray, seed: int, work: Work) -> Forecast:
    judge = replace(judge, hypotheses=tuple(replace(h, probes=h.fresh) for h in judge.hypotheses))
    dwells = [max(factor * judge.rig.pace, 1.0) for factor in _DWELLS]
    trials = [(dwell, (seed, "random input", n)) for dwell, n in product(dwells, range(_RANDOM_INPUTS))]
    outlooks = work.map(_of_random_steps, judge.guarding([levels], work), trials)
    groups = [outlooks[first : first + _RANDOM_INPUTS] for first in range(0, len(trials), _RANDOM_INPUTS)]
    best = int(np.argmin([np.median([each.together.mean() for each in group]) for group in groups]))
    medians = (
        np.median([getattr(each, name) for each in groups[best]], 0) for name in Outlook.__struct_fields__
    )
    return Forecast(_outlook(judge, levels), Outlook(*medians), dwells[best])


def _of_random_steps(judge: Judge, trial: tuple[float, Key]) -> Outlook:
    return _outlook(judge, judge.made_safe(random_steps(judge.rig, trial[0], keyed_rng(*trial[1]))))


def _outlook(judge: Judge, levels: np.ndarray) -> Outlook:
    batch, (chosen, *rivals) = judge.batch([levels]), judge.hypotheses
    own, *others = judge.gains(batch, judge.expected(batch), len(judge.hypotheses))
    pairs = zip(rivals, others, strict=True)
    return Outlook(
        own.together[0, chosen.wanted],
        own.alone[0, chosen.wanted],
        np.array([gains.separation[0] for gains in others]),
        np.array([gains.together[0, h.wanted].mean() if h.wanted.any() else np.nan for h, gains in pairs]),
    )
