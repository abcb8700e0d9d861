"""Whether to search the next order. With several outputs each costs many times the one before it."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctsid.inference.diagnosis import explains
from ctsid.inference.dynamics import is_unstable
from ctsid.inference.objective import Objective
from ctsid.inference.resampling import cross_validated
from ctsid.search.beam import Ranking
from ctsid.search.tuning import TUNING
from ctsid.search.variants import has_noise_model


class LinearFit(NamedTuple):
    states: int
    errors: np.ndarray
    """Each output's mean squared error on rows left out, as a share of its variance."""


class Ladder:
    """The linear form guides it, if it competes. That is fitted only once the equations have left a doubt."""

    def __init__(self, linear: Callable[[], LinearFit] | None) -> None:
        self._linear = linear
        self._errors: np.ndarray | None = None

    @cached_property
    def _guide(self) -> LinearFit | None:
        fit = self._linear() if self._linear else None
        return fit if fit and fit.errors.mean() < TUNING.lost_run / 2 else None

    def climbs(self, objective: Objective, leader: Ranking, states: int, more_states: int) -> bool:
        """Ask once for each order, with the leader so far and the states of that order and of the next."""
        fit = leader.best.fit
        # A noise model can stand in for a missing state, unless it is there to hold an unstable plant.
        plain = not has_noise_model(leader.family, fit) or is_unstable(objective, fit)
        if plain and not leader.overgrown and explains(objective, fit):
            return False
        if (guide := self._guide) is None:
            return True
        before, self._errors = self._errors, cross_validated(objective, fit)
        errors = TUNING.clearly_better * self._errors
        if before is not None and not np.any(errors < before):
            return False
        beyond_linear = np.any(errors < guide.errors) and not leader.overgrown
        return bool(beyond_linear or states < guide.states <= 2 * more_states)
