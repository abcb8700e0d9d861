"""The default search's last stage: the winner fitted to all rows, with its noise terms."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from ctsid.discrete.assessment import diverges
from ctsid.discrete.auto.candidates import HIGHEST_DEGREE
from ctsid.discrete.auto.contest import Contender, Contest
from ctsid.discrete.auto.one_step import search_rows
from ctsid.discrete.auto.ranking import Ranking, fallbacks
from ctsid.discrete.auto.safety import Probing
from ctsid.discrete.estimation import fit, fit_closely
from ctsid.discrete.holding import Hold, measured_ranges
from ctsid.discrete.model import NarmaxModel
from ctsid.discrete.trial import Trial, attempt
from ctsid.errors import CtsidError
from ctsid.numerics.scores import FitFigures


class Winner(NamedTuple):
    one_step: Trial
    free_run: Trial | None
    """Its part without noise terms, if that was fitted in free run."""
    held_out: tuple[FitFigures, ...]
    stands_in: bool
    """Whether it replaces a one-step model that is probably the system itself, but diverges."""
    hold: Hold


def finish(contest: Contest, ranking: Ranking) -> Winner:
    """The first contender that, once refitted, follows the record and blows up on no probe input."""
    timeline, limits, stands_in = contest.timeline, contest.request.limits, ranking.unstable
    probing, last_resort = Probing(timeline, contest.seed), None

    def winner(contender: Contender, trial: Trial, hold: Hold) -> Winner:
        if not contender.free_run:
            return Winner(trial, None, contender.held_out, stands_in, hold)
        whole = _with_noise_terms(contest, trial.model, ranking.approximate)
        return Winner(whole, trial, contender.held_out, stands_in, hold)

    for contender in chain(ranking.contenders, fallbacks(contest)):
        model = contender.model
        table = timeline.free_run(model.lag) if contender.free_run else timeline.one_step(model.lag)
        trial = fit_closely(model, table, limits)
        whole = trial if contender.free_run else attempt(trial.model, timeline.free_run(model.lag))
        held_out = contest.judged(trial.model, contender.free_run)
        # Only this one can speak for the plant: a fit in free run may hide an unstable mode by cancelling it.
        own = not (ranking.approximate or contender.free_run) and model.terms == contest.predictor.model.terms
        if diverges(whole, timeline) or not np.isfinite(trial.loss + held_out.error):
            stands_in |= own
        elif own and probing.shows_instability(trial.model):
            return winner(contender, trial, Hold({}))
        elif (hold := probing.safe_hold(whole, convincing=not ranking.approximate)) is not None:
            return winner(contender, trial, hold)
        else:
            last_resort = last_resort or (contender, trial)
    if last_resort:  # The required terms themselves blow up, but within limits they stay finite.
        return winner(*last_resort, Hold(measured_ranges(model, timeline), linear_terms=True))
    raise CtsidError(
        "Every model with the required terms diverges in free run. Relax them, or name a criterion to fit "
        "the model by least squares regardless."
    )


def _with_noise_terms(contest: Contest, process: NarmaxModel, approximate: bool) -> Trial:
    """Noise terms improve prediction and leave the free run alone, so the other coefficients are held.

    An approximate model gets linear ones only: products would fit its shortfall, and can be unstable.
    """
    timeline, values = contest.timeline, zip(process.terms, process.coefficients.tolist(), strict=True)
    limits = contest.request.limits | {term: (value, value) for term, value in values}
    search = contest.search(0, 1 if approximate else HIGHEST_DEGREE, approximate)._replace(limits=limits)
    bare = process.with_terms([*process.terms, *limits])
    table = timeline.one_step(max(contest.predictor.lags.longest, bare.lag), search_rows(timeline))
    models = bare, search.improve(fit(bare, table, limits)).model
    trials = [fit(model, timeline.one_step(model.lag), limits) for model in models]
    return min(trials, key=lambda trial: search.score(trial, trial.table.rows))
