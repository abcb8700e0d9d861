"""The result of whichever form wins, with how the others did."""

from collections.abc import Sequence

from msgspec import structs

from ctsid.expr.equations import Equation
from ctsid.forms.building import printed
from ctsid.forms.contest import (
    Entry,
    OtherForms,
    equation_entry,
    first_look,
    is_needed,
    winner,
)
from ctsid.forms.estimating import estimated
from ctsid.inference.diagnosis import FEEDBACK_P_VALUE, patternless, residual_tests, size_varies
from ctsid.inference.safety import is_safe
from ctsid.results.concluding import record_warnings, widening
from ctsid.results.describing import Conclusion, described
from ctsid.results.ode import FormScore, OdeResult
from ctsid.results.verdicts import Finding
from ctsid.search.selection import Dropped
from ctsid.search.study import Study
from ctsid.work import Work

_DIVERGED = 1e3


def against_other_forms(study: Study, equation: OdeResult, others: OtherForms, work: Work) -> OdeResult:
    """The others are not fitted where the equation leaves them nothing to gain, or no free run can judge."""
    if "unstable" in equation.codes:
        return equation
    objective, fit = study.objective(equation.model.family, study.clean), equation.model.fit
    fits = "approximation" not in equation.codes
    white = not equation.disturbances and not any(noise.autoregression for noise in equation.noise)
    # Under feedback, the model with the best free run is the controller's inverse.
    controlled = not white and equation.residual_tests.feedback_p_value < FEEDBACK_P_VALUE
    if fits and (white or controlled) and is_safe(objective, fit):
        return equation
    own = equation_entry(objective, fit, _counted(sum(len(each.terms) for each in equation.equations)))
    if fits and white and is_needed(own, rival := first_look(study, others.orders(work))):
        return _with_scores(equation, own, [own, rival])
    entries = [own, *others.entries(work, thorough=not fits)]
    chosen = winner(entries, fits)
    return _with_scores(equation if chosen.trial is None else _result(study, chosen, work), chosen, entries)


def without_equation(study: Study, others: OtherForms, dropped: Dropped | None, work: Work) -> OdeResult:
    form, entries = study.settings.form, others.entries(work)
    chosen = winner(entries)
    result = _with_scores(_result(study, chosen, work), chosen, entries)
    if dropped:
        own = FormScore("equation", _counted(dropped.terms), _shown(dropped.error), dropped.safe)
        result = structs.replace(result, contest=(*result.contest, own))
    if form == "blocks" and chosen.form != form:
        return _warned(
            result, Finding("no_function", "No static function is worth its price, so the model is linear.")
        )
    return result


def _result(study: Study, entry: Entry, work: Work) -> OdeResult:
    assert entry.trial is not None
    objective, fit, sample, shorter = estimated(study, entry.trial, work)
    tests, population, seed = residual_tests(objective, fit), sample.population, study.settings.seed
    misfit = not patternless(tests)
    warnings = list(record_warnings(study, None if misfit else sample))
    if study.spikes:
        warnings.append(Finding("outliers", f"Outliers were left out of the fit ({study.spikes:,} samples)."))
    if misfit or size_varies(tests):
        population, warning = widening(objective, fit, fit.free, population, misfit, seed)
        warnings.append(warning)
    shape = objective.family.space.shape
    result = described(
        Conclusion(objective, fit, population, tests, shape, warnings, approximate=misfit, shorter=shorter),
        study.settings.method,
        seed,
        posterior=sample,
        order_probabilities={},
        simulations=fit.simulations + sample.simulations,
        diverged=sum(generation.diverged for generation in sample.generations),
    )
    rates, definitions = printed(entry.trial.plant, study.data)
    equations = tuple(Equation(old.lhs, (), rate) for old, rate in zip(result.equations, rates, strict=True))
    return structs.replace(result, form=entry.form, equations=equations, definitions=tuple(definitions))


def _counted(terms: int) -> str:
    return f"{terms} term{'s' * (terms != 1)}"


def _shown(error: float) -> float | None:
    return error if error < _DIVERGED else None


def _with_scores(result: OdeResult, chosen: Entry, entries: Sequence[Entry]) -> OdeResult:
    scores = tuple(
        FormScore(each.form, each.structure, _shown(each.merit.error), each.safe)
        for each in sorted(entries, key=lambda each: each is not chosen)
    )
    result = structs.replace(result, contest=scores)
    if chosen.safe:
        return result
    text = (
        "The model runs away under some steady or somewhat larger inputs, and no safe model serves. "
        "The plant may do so too: keep to inputs like those of the record."
    )
    return _warned(result, Finding("runs_away", text))


def _warned(result: OdeResult, finding: Finding) -> OdeResult:
    return structs.replace(
        result, warnings=(*result.warnings, finding.text), codes=(*result.codes, finding.code)
    )
