"""The default search's second stage: rival models, judged in free run on rows held out from their fit.

A concise one-step model that passes the correlation tests is probably the system itself, and only clear
evidence unseats it. Otherwise every model is an approximation, and the held-out free run decides. A tuned
linear model is always a rival, and it is the one that an approximation has to beat.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ctsid.discrete.auto.candidates import HIGHEST_DEGREE, LIBRARY_DEGREE
from ctsid.discrete.auto.contest import Contender, Contest
from ctsid.discrete.auto.duel import Duels, nonlinear_terms
from ctsid.discrete.auto.linear import leading, refined, tuned_linear
from ctsid.discrete.auto.one_step import search_rows
from ctsid.discrete.model import is_linear
from ctsid.discrete.trial import Trial
from ctsid.discrete.uncertainty import autoregression
from ctsid.work import Work

Route = Literal["predictor", "linear predictor", "one step", "free run", "fallback"]

_ROUNDS = 5
_CLEARLY_BETTER = 0.4
"""On a chaotic system, even the bare mean has half the true model's free-run error. This is less."""
_EXPLAINS_LITTLE = 0.75
"""Where no model's held-out error is below this, the free run cannot rank them."""


class Ranking(Struct, frozen=True, eq=False):
    contenders: tuple[Contender, ...]
    """Those that do not diverge on the held-out rows, the preferred one first."""
    approximate: bool
    unstable: bool
    """Whether the one-step model is probably the system itself, and yet diverges in free run."""


def rank_contenders(work: Work, contest: Contest, convincing: bool) -> Ranking:
    predictor = contest.one_step(contest.predictor.model, search_rows(contest.timeline))
    refitted = contest.one_step(predictor.model, contest.fitting).model
    incumbent = replace(contest.judged(refitted, free_run=False), model=predictor.model)
    unstable = convincing and incumbent.error == np.inf
    approximate = unstable or not convincing
    if predictor.exact() and not approximate:
        return Ranking((incumbent,), approximate, unstable)
    tuned, duels = tuned_linear(contest), Duels(contest)
    linear = leading(contest, tuned)
    if not approximate and linear:
        approximate = _discredits(linear[0], incumbent, predictor, contest, duels)
    routes: list[Route] = ["one step", "free run"] if approximate else ["predictor"]
    rivals = _ranked([rival for found in work.map(_rivals, contest, routes) for rival in found])
    if not approximate:
        rivals = _without_accidents(rivals, incumbent, linear, contest, duels)
        better = [rival for rival in rivals if _unseats(rival, incumbent, predictor, contest)]
    elif _free_run_can_rank(rivals, linear, contest):
        if linear and (smooth := refined(contest, tuned)) and duels.beats(smooth, linear[0], clearly=False):
            linear.insert(0, smooth)
        # The incumbent's terms were chosen with the held-out rows in view, so its error there flatters it.
        ahead = (r for r in rivals if not linear or duels.beats(r, linear[0], _nonlinear(r)))
        better = [*ahead, *linear, *rivals]
    else:
        better = []
    order = dict.fromkeys([*better, incumbent, *rivals, *linear])
    return Ranking(tuple(contender for contender in order if contender.error < np.inf), approximate, unstable)


def _without_accidents(
    rivals: list[Contender], incumbent: Contender, linear: list[Contender], contest: Contest, duels: Duels
) -> list[Contender]:
    """Among hundreds of products, a few always fit the slow errors of a short free run.

    So unless they clearly beat the linear model, a rival without any goes first, and none may add new ones.
    """
    doubtful = [r for r in rivals if _nonlinear(r) and linear and not duels.beats(r, linear[0], clearly=True)]
    if not doubtful:
        return rivals
    known = nonlinear_terms(incumbent.model)
    kept = [rival for rival in rivals if rival not in doubtful or nonlinear_terms(rival.model) <= known]
    return [*_ranked(_rivals(contest, "linear predictor")), *kept]


def _free_run_can_rank(rivals: list[Contender], linear: list[Contender], contest: Contest) -> bool:
    """Where the inputs explain anything at all, a model should not do worse than the linear one."""
    driven = contest.request.inputs > 0 and any(contender.error < 1 for contender in linear[:1])
    return driven or any(rival.error < _EXPLAINS_LITTLE for rival in rivals)


def _discredits(
    linear: Contender, incumbent: Contender, predictor: Trial, contest: Contest, duels: Duels
) -> bool:
    """Short records pass the tests easily. A model that a linear one clearly beats is not the system itself.

    Between two linear models the lead may be an accident of the noise, as when that adds up in an integrator.
    """
    return (
        linear.error < _EXPLAINS_LITTLE
        and duels.beats(linear, incumbent, clearly=True)
        and (_nonlinear(incumbent) or contest.error_by_chance(predictor) < _best_case(incumbent, contest))
    )


def fallbacks(contest: Contest) -> Iterator[Contender]:
    """The plainest models, for when every other diverges. They are only fitted if they are asked for."""
    yield from _ranked(_rivals(contest, "fallback"))


def _rivals(contest: Contest, route: Route) -> list[Contender]:
    if route in ("predictor", "linear predictor"):
        # These are weighed against the predictor by likelihood, so their terms come from the same rows.
        model, degree = contest.predictor.model, HIGHEST_DEGREE
        if route == "linear predictor":
            kept = (term for term in model.terms if is_linear(term) or term in contest.request.limits)
            model, degree = model.with_terms(kept), 1
        start = contest.free_run(model, search_rows(contest.timeline))
        trial = contest.search(degree)._replace(screened=True).improve(start, _ROUNDS)
        refitted = contest.free_run(trial.model, contest.fitting).model
        return [replace(contest.judged(refitted, free_run=True), model=trial.model)]
    distinct = {(trial.model.terms, trial.table.free_run): trial.model for trial in _follow(contest, route)}
    return [contest.judged(model, free_run) for (_, free_run), model in distinct.items()]


def _follow(contest: Contest, route: Route) -> Iterator[Trial]:
    """Ever richer models. Each starts from the last, so that a free run always has a stable start."""
    rows, start = contest.fitting, contest.request.start()
    if route == "one step":
        trial = contest.one_step(start.without_noise(), rows)
        for degree in contest.degrees():
            trial = contest.search(degree, approximate=True).improve(trial, rounds=1)
            with_noise = contest.one_step(trial.model.with_terms([*trial.model.terms, *start.terms]), rows)
            yield (trial := contest.search(degree, 1, approximate=True).improve(with_noise, rounds=2))
            if degree <= LIBRARY_DEGREE:
                best = trial.model
        start, degrees = best, contest.degrees()[:LIBRARY_DEGREE][-1:]
    elif route == "free run":
        linear = contest.search(1, approximate=True).improve(contest.one_step(start.without_noise(), rows), 1)
        start, degrees = linear.model, contest.degrees()
    else:
        degrees = [1]
    yield (trial := contest.free_run(start, rows))
    for degree in degrees:
        yield (trial := contest.search(degree).improve(trial, _ROUNDS))


def _best_case(incumbent: Contender, contest: Contest) -> float:
    """Its held-out error, with the coefficients fitted with or without those rows."""
    return min(incumbent.error, contest.judged(incumbent.model, free_run=False).error)


def _nonlinear(contender: Contender) -> bool:
    return bool(nonlinear_terms(contender.model))


def _ranked(contenders: list[Contender]) -> list[Contender]:
    return sorted((c for c in contenders if c.error < np.inf), key=Contender.handicapped_error)


def _unseats(rival: Contender, incumbent: Contender, predictor: Trial, contest: Contest) -> bool:
    """A one-step model that passes its tests is the efficient estimate, and a chance win must not undo it.

    It gives way to a much better free run, unless its own noise explains its error, as when that adds up in
    an integrator. It also gives way to a likelier account of the data: the rival's free run plus
    autoregressive noise on the output. That is what happens when the noise is a sensor's.
    """
    # The rival's terms were chosen with the held-out rows in view, so the predictor may have seen them too.
    bar = _CLEARLY_BETTER * _best_case(incumbent, contest)
    if rival.error < min(bar, _CLEARLY_BETTER) and contest.error_by_chance(predictor) < bar:
        return True
    search, rows = contest.search(1), predictor.table.rows
    trial = contest.free_run(rival.model, search_rows(contest.timeline))
    if not np.isfinite(trial.loss):
        return False
    whitening = [autoregression(residual, trial.table.rows) for residual in trial.residuals.T]
    noise = sum((len(poly) - 1) * np.log(rows) / rows - 2 * np.log(poly[0]) for poly in whitening)
    return search.score(trial, rows) + noise < search.score(predictor, rows)
