"""The choice of a differential equation: first on the training rows, and then among its finalists on all."""

from ctsid.errors import CtsidError
from ctsid.estimation.conclusion import Selected
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.race import Field, on_all_rows
from ctsid.proposers.sensors import SensorModel, sensor_model
from ctsid.selection.choice import rank, select
from ctsid.selection.diagnostics import diagnose
from ctsid.work import Work


def decide(field: Field, work: Work) -> tuple[Selected, OdeCandidate, int]:
    """With the winner on the training rows, and the simulations spent since."""
    study = field.study
    if not field.candidates:
        raise CtsidError("Every model that was tried diverges on this record.")
    first = choice = select(field.candidates)
    sensors = sensor_model(first.finalists) if study.settings.noise is None else SensorModel()
    finalists, spent = first.finalists, 0
    misfit = study.settings.model and (first.winner.has_noise_model or not first.winner.explains)
    if sensors or misfit or study.comparison is not study.excerpts[-1]:
        horizon = diagnose(study.excerpts[-1], study.reading).horizon
        refitted, spent = on_all_rows(study, finalists, sensors, horizon, work)
        if not refitted:
            finalists = field.candidates
            refitted, spent = on_all_rows(study, finalists, sensors, horizon, work)
        if not refitted:
            raise CtsidError("The best model that was found diverges on the whole record.")
        choice = select(refitted)
    return (
        Selected.after(first, choice, _ignores_inputs(field, first.winner, choice.winner)),
        first.winner,
        spent,
    )


def _ignores_inputs(field: Field, first: OdeCandidate, winner: OdeCandidate) -> bool:
    if not field.study.data.input_names:
        return False
    if field.without_inputs is None or field.without_inputs in field.candidates:
        return not winner.uses_inputs
    return not winner.uses_inputs or rank([first, field.without_inputs])[0].candidate is not first
