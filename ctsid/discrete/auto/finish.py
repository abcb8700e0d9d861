"""The default search's last stage: the winner fitted to all rows, with its noise terms."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from ctsid.discrete.assessment import diverges
from ctsid.discrete.auto.candidates import HIGHEST_DEGREE
from ctsid.discrete.auto.contest import Contest
from ctsid.discrete.auto.one_step import search_rows
from ctsid.discrete.auto.ranking import Ranking, fallbacks
from ctsid.discrete.estimation import fit, fit_closely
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


def finish(contest: Contest, ranking: Ranking) -> Winner:
    """The first contender that is stable once refitted."""
    timeline, limits, stands_in = contest.timeline, contest.request.limits, ranking.unstable
    for contender in chain(ranking.contenders, fallbacks(contest)):
        model = contender.model
        table = timeline.free_run(model.lag) if contender.free_run else timeline.one_step(model.lag)
        trial = fit_closely(model, table, limits)
        whole = trial if contender.free_run else attempt(trial.model, timeline.free_run(model.lag))
        held_out = contest.judged(trial.model, contender.free_run)
        if diverges(whole, timeline) or not np.isfinite(trial.loss + held_out.error):
            stands_in |= not (ranking.approximate or contender.free_run)
        elif contender.free_run:
            return Winner(
                _with_noise_terms(contest, trial.model, ranking.approximate),
                trial,
                contender.held_out,
                stands_in,
            )
        else:
            return Winner(trial, None, contender.held_out, stands_in)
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
    table = timeline.one_step(contest.predictor.lags.longest, search_rows(timeline))
    models = bare, search.improve(fit(bare, table, limits)).model
    trials = [fit(model, timeline.one_step(model.lag), limits) for model in models]
    return min(trials, key=lambda trial: search.score(trial, trial.table.rows))
