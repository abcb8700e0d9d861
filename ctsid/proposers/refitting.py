"""The finalists, carried from the training rows to all rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from ctsid.inference.fitting import fitted
from ctsid.proposers.annealing import with_matched_noise
from ctsid.proposers.candidate import OdeCandidate, distinct
from ctsid.proposers.equations import proposing as equations
from ctsid.proposers.equations.proposing import EquationCandidate, Search
from ctsid.proposers.gains import least_gain, least_gain_on_long_records
from ctsid.proposers.sensors import SensorModel
from ctsid.proposers.study import Study
from ctsid.selection.diagnostics import horizon_of
from ctsid.selection.tuning import TUNING
from ctsid.work import Work


def on_all_rows(
    study: Study, finalists: Sequence[OdeCandidate], sensors: SensorModel, work: Work
) -> tuple[list[OdeCandidate], int]:
    """The finalists' searches go on, and the other models are refitted. Also the simulations spent."""
    whole, spent, candidates = study.excerpts[-1], 0, list[OdeCandidate]()
    horizon = horizon_of(whole, study.diagnosis.controlled)
    searches = [each.search for each in finalists if isinstance(each, EquationCandidate)]
    for robust in filter(None, (equations.robustly(study, each, whole, work) for each in searches[:1])):
        spent += robust.simulations
        candidates += equations.candidates_of(study, robust, whole, horizon)
    for found in dict.fromkeys(searches):
        fitting = any(each.explains for each in finalists if getattr(each, "search", None) is found)
        found = _led_by(finalists[0], found)
        for number, data in enumerate(study.excerpts[1:] or [whole]):
            # More rows only lengthen an approximation, and cost the more.
            searching = fitting or not study.is_long
            found = equations.continued(
                study, found, data, SensorModel() if number else sensors, searching, work
            )
            spent += found.simulations
        candidates += equations.candidates_of(study, found, whole, horizon)
    others = [each for each in finalists if not isinstance(each, EquationCandidate)]
    for each in others:
        family, [guess] = sensors.applied(each.objective.family, each.fit)
        objective = study.objective(family, whole)
        guess = with_matched_noise(objective, guess)
        gain = (least_gain_on_long_records if study.is_long else least_gain)(objective, guess)
        fit = fitted(objective, guess, gain, TUNING.passes)
        candidates.append(replace(each, objective=objective, fit=fit, horizon=horizon))
    return distinct([each for each in candidates if math.isfinite(each.fit.deviance)]), spent


def _led_by(winner: OdeCandidate, found: Search) -> Search:
    """A search goes on from its leaders, and the winner need not be one of those by the search's own loss."""
    if not (isinstance(winner, EquationCandidate) and winner.search is found):
        return found
    others = (each for each in found.rankings if each.family is not winner.ranking.family)
    return structs.replace(found, rankings=(winner.ranking, *others))
