"""The chosen plant on all the rows: its estimate and its posterior."""

import math
from typing import NamedTuple

from ctsid.errors import CtsidError
from ctsid.forms.judging import Bench, Trial, inflation_of, least_gain, refitted
from ctsid.forms.pricing import hidden_rows
from ctsid.inference.fitting import confirmed
from ctsid.inference.laplace import is_dear, laplace_sample
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.posterior import Mode, with_shape
from ctsid.inference.sampling import Asked, sample_posterior
from ctsid.numerics.population import Sample
from ctsid.numerics.tempering import Budget
from ctsid.search.study import Study
from ctsid.work import Work

_BUDGET = Budget(generations=12, sweeps=8)
_MOST_SAMPLED_PARAMETERS = 30


class Estimated(NamedTuple):
    objective: Objective
    fit: Fit
    sample: Sample
    shorter: Fit | None
    """The fit without each record's last fifth, if those rows were hidden."""


def estimated(study: Study, trial: Trial, work: Work) -> Estimated:
    objective, shorter, _ = Bench(study.clean, study.time_scale).posed(trial.plant, trial.solver)
    fit, settings = refitted(objective, shorter, 1), study.settings
    fit = confirmed(objective, fit, least_gain(objective, fit), inflation_of(objective, fit))
    # Spikes stay out as missing samples, so only a shape that the user has named applies.
    objective, fit = with_shape(objective, fit, study.shape if settings.noise else "gaussian", 0.1)
    if not math.isfinite(fit.deviance) or (mode := Mode.at(objective, fit)) is None:
        raise CtsidError(f"The best {trial.plant.form} model that was found diverges on the whole record.")
    asked, key = Asked(settings.particles, settings.generations), (settings.seed, "posterior", "form")
    budget = asked.within(_BUDGET)
    simulations = budget.particles * _BUDGET.generations * budget.sweeps
    if fit.free.sum() > _MOST_SAMPLED_PARAMETERS or is_dear(mode, simulations):
        sample = laplace_sample(mode, budget.particles, key)
    else:
        sample = sample_posterior([mode], budget, asked, False, key, work)
    return Estimated(objective, fit, sample, shorter if hidden_rows(objective.samples).any() else None)
