"""Whether one contender's free run is really better than another's, or only luckier on the held-out rows."""

import numpy as np

from ctsid.discrete.auto.contest import Contender, Contest
from ctsid.discrete.model import NarmaxModel, Term, is_linear
from ctsid.discrete.trial import attempt

_STANDARD_ERRORS = 3
_BEYOND_DOUBT = 4
"""A lead of this many margins needs no second opinion."""


class Duels:
    """Leads are differences in the logarithm of the mean square error, averaged over the outputs."""

    def __init__(self, contest: Contest) -> None:
        self._contest, self._moves = contest, _input_moves(contest)
        self._margin = _STANDARD_ERRORS * np.sqrt(2 / max(contest.held_out.rows, 1))
        self._refits: dict[Contender, np.ndarray] = {}

    def beats(self, challenger: Contender, holder: Contender, clearly: bool) -> bool:
        """It must lead on the held-out rows and, refitted, in most of the other quarters or in their sum."""
        handicap = self._handicap(challenger.model) - self._handicap(holder.model)
        lead = np.log(holder.error) - np.log(challenger.error) - handicap
        if not lead > self._margin * clearly:
            return False
        if lead > _BEYOND_DOUBT * self._margin:
            return True
        leads = self._earlier_losses(holder) - self._earlier_losses(challenger)
        return bool(max(np.median(leads), np.mean(leads)) > handicap)

    def _handicap(self, model: NarmaxModel) -> float:
        """Akaike's price for nonlinear terms, whose evidence is the inputs' moves, not the rows between."""
        return 2 * len(nonlinear_terms(model)) / model.outputs / self._moves

    def _earlier_losses(self, contender: Contender) -> np.ndarray:
        if contender not in self._refits:
            contest, losses = self._contest, []
            refit = contest.free_run if contender.free_run else contest.one_step
            for quarter in range(3):
                trial = refit(contender.model, contest.rows_outside(quarter))
                table = contest.timeline.free_run(trial.table.lag, contest.rows_inside(quarter))
                losses.append(contest.capped_loss(attempt(trial.model, table)))
            self._refits[contender] = np.array(losses)
        return self._refits[contender]


def nonlinear_terms(model: NarmaxModel) -> set[Term]:
    return {term for term in model.without_noise().terms if not is_linear(term)}


def _input_moves(contest: Contest) -> float:
    """How many changes of equal size the inputs' changes amount to. Without any, each row counts."""
    timeline = contest.timeline
    changes = np.abs(np.nan_to_num(np.diff(timeline.measured[:, timeline.outputs :], axis=0)))
    moves = sum(change.sum() ** 2 / (change @ change) for change in changes.T if change.any())
    return float(moves or len(changes))
