"""The choice of a differential equation: first on the training rows, and then among its finalists on all."""

from collections.abc import Sequence
from functools import cache

from ctsid.errors import CtsidError
from ctsid.estimation.conclusion import Selected
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.field import Field
from ctsid.proposers.refitting import on_all_rows
from ctsid.proposers.sensors import SensorModel, sensor_model
from ctsid.proposers.study import Study
from ctsid.selection.choice import Validation, rank, select, select_again
from ctsid.work import Work


def decide(field: Field, work: Work) -> tuple[Selected, OdeCandidate, int]:
    """With the winner on the training rows, and the simulations spent since."""
    study = field.study
    if not field.candidates:
        raise CtsidError("Every model that was tried diverges on this record.")
    unvalidated = select(field.candidates).winner
    first = choice = select(field.candidates, _validation(study))
    sensors = sensor_model(first.finalists) if study.settings.noise is None else SensorModel()
    spent = 0

    def refitted(entrants: Sequence[OdeCandidate]) -> list[OdeCandidate]:
        nonlocal spent
        candidates, spent = on_all_rows(study, entrants, sensors, work)
        return candidates

    misfit = study.settings.model and (first.winner.has_noise_model or not first.winner.explains)
    if sensors or misfit or study.comparison is not study.excerpts[-1]:
        if not (last := select_again(first, refitted)):
            raise CtsidError("The best model that was found diverges on the whole record.")
        choice = last
    selected = Selected.after(first, choice, _ignores_inputs(field, first.winner, choice.winner))
    return selected, unvalidated, spent


def decide_as_stated(study: Study, starts: Sequence[Start]) -> Selected:
    """A complete model file leaves nothing to search, and at most its inputs' holds to choose."""
    candidates = [
        OdeCandidate("equation", study.objective(each.family, study.data), each.fits[0], 1, 0.0, white=True)
        for each in starts
    ]
    return Selected(select(candidates), (), False)


def _validation(study: Study) -> Validation[OdeCandidate] | None:
    """An excerpt of a long record is too long to memorise, and may be thinned."""
    if not (study.split.holds_out and study.comparison is study.training):
        return None
    whole, rows = study.excerpts[-1], study.split.held_out
    return cache(lambda c, ahead: c.held_out_score(study.objective(c.objective.family, whole), rows, ahead))


def _ignores_inputs(field: Field, first: OdeCandidate, winner: OdeCandidate) -> bool:
    if not field.study.data.input_names:
        return False
    if field.without_inputs is None or field.without_inputs in field.candidates:
        return not winner.uses_inputs
    return not winner.uses_inputs or rank([first, field.without_inputs])[0].candidate is not first
