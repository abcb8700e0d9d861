"""Whether to search the next order. With several outputs each costs many times the one before it."""

from typing import NamedTuple

import numpy as np

from ctsid.inference.diagnosis import explains
from ctsid.inference.dynamics import is_unstable
from ctsid.inference.objective import Objective
from ctsid.inference.resampling import cross_validated
from ctsid.search.beam import Ranking
from ctsid.search.tuning import TUNING
from ctsid.search.variants import has_noise_model


class LinearGuide(NamedTuple):
    """What the linear form, which is far cheaper to find, has shown of the plant."""

    states: int
    errors: np.ndarray
    """Each output's mean squared error on rows left out, as a share of its variance."""

    @property
    def serves(self) -> bool:
        return bool(self.errors.mean() < TUNING.lost_run / 2)

    def outclasses(self, objective: Objective, leader: Ranking) -> bool:
        """Whether the equations are wrong, and also run so much worse that more rows would not save them."""
        fit = leader.best.fit
        worse = cross_validated(objective, fit).mean() > TUNING.clearly_better * self.errors.mean()
        return bool(self.serves and worse and (leader.overgrown or not explains(objective, fit)))


class Ladder:
    def __init__(self, guide: LinearGuide | None) -> None:
        self._guide = guide if guide and guide.serves else None
        self._errors: np.ndarray | None = None

    def climbs(self, objective: Objective, leader: Ranking, states: int, more_states: int) -> bool:
        """Ask once for each order, with the leader so far and the states of that order and of the next."""
        fit, guide = leader.best.fit, self._guide
        # A noise model can stand in for a missing state, unless it is there to hold an unstable plant.
        plain = not has_noise_model(leader.family, fit) or is_unstable(objective, fit)
        if plain and not leader.overgrown and explains(objective, fit):
            return False
        if guide is None:
            return True
        before, self._errors = self._errors, cross_validated(objective, fit)
        errors = TUNING.clearly_better * self._errors
        if before is not None and not np.any(errors < before):
            return False
        beyond_linear = np.any(errors < guide.errors) and not leader.overgrown
        return bool(beyond_linear or states < guide.states <= 2 * more_states)
