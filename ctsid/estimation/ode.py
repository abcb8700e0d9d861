"""From the chosen differential equation, of any form, to its result."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ctsid.estimation.averaging import Rival, bent, rivals_of
from ctsid.estimation.calibration import widened
from ctsid.estimation.conclusion import Selected
from ctsid.estimation.describing import Fitted, described
from ctsid.estimation.global_fit import agreement_of, doubts_of
from ctsid.estimation.identifiability import posterior_modes
from ctsid.estimation.posterior import Estimated, estimate
from ctsid.estimation.terms import log_evidences, order_probabilities, term_selection
from ctsid.estimation.untried import untried_bends
from ctsid.estimation.untried_starts import disagreement_on_starts
from ctsid.expr.equations import Equation
from ctsid.inference.dynamics import is_too_fast, is_unstable
from ctsid.inference.fitting import optimised
from ctsid.inference.residuals import explains, residual_tests
from ctsid.model.family import NOISE_MODEL, PROCESS_NOISE
from ctsid.numerics.scores import FitFigures, fit_figures
from ctsid.proposers.blocks.building import printed
from ctsid.proposers.blocks.modal_table import modal_table
from ctsid.proposers.blocks.proposing import BlockCandidate
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.equations.alternatives import Alternatives
from ctsid.proposers.equations.losses import family_cost
from ctsid.proposers.equations.proposing import EquationCandidate
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.gains import least_gain_on_long_records
from ctsid.proposers.process.building import output_equations
from ctsid.proposers.study import Study
from ctsid.results.ode import OdeResult
from ctsid.results.ode_record import FormScore
from ctsid.results.verdicts import Finding, shown
from ctsid.selection.diagnostics import size_varies
from ctsid.selection.tuning import TUNING
from ctsid.work import Work, keyed_rng


class Searched(NamedTuple):
    """What the stages before have found and spent."""

    starts: Sequence[Start]
    orders: list[tuple[int, ...]]
    first_choice: OdeCandidate
    """The winner on the training rows."""
    simulations: int
    diverged: int


def ode_result(study: Study, selected: Selected, searched: Searched, work: Work) -> OdeResult:
    winner, seed = selected.choice.winner, study.settings.seed
    objective, fit, sample, *_ = estimated = estimate(study, winner, searched.starts, work)
    tests, population, marginals = residual_tests(objective, fit), sample.population, estimated.marginals
    misfit, unstable = (
        not explains(objective, fit, tests) or winner.is_series,
        objective.is_disturbed(fit) and is_unstable(objective, fit),
    )
    findings, fields = list(_findings(study, selected, estimated, misfit)), dict[str, Any]()
    fields["global_fit"] = agreement_of(searched.starts, winner.objective.family)
    findings += doubts_of(fields["global_fit"])
    if winner.form == "equation":
        fields["modes"], doubts = posterior_modes(objective, fit, population)
        findings += doubts
    if misfit or (size_varies(tests) and not fit.free[objective.family.of_kind("growth")].any()):
        population, factor = widened(objective, fit, population, keyed_rng(seed, "widening"))
        # Widening costs a Jacobian on all rows, and the marginals are seldom any but the sample's.
        if marginals is sample.population:
            marginals = population
        else:
            marginals = widened(objective, fit, marginals, keyed_rng(seed, "widening"))[0]
        reason = "no candidate model fits fully" if misfit else "the noise's size varies"
        text = f"The intervals were widened, by up to {factor:.1f} times, by the spread between parts"
        findings.append(Finding("widened", f"{text} of the record, because {reason}."))
    rivals = rivals_of(selected, seed)
    draws = population.particles[population.resampled_indices(keyed_rng(seed, "twin"), TUNING.quantiles)]
    driven = not selected.ignores_inputs and "impulse" not in objective.family.holds
    open_shape = driven and study.settings.leaves_the_shape_open
    if bends := untried_bends(study.clean, winner.score.error) if open_shape else []:
        rivals = [rival._replace(probability=rival.probability * (1 - TUNING.bent_share)) for rival in rivals]
        rivals.append(bent(Rival(TUNING.bent_share, objective, fit, draws), bends, seed))
    chances = order_probabilities(selected.choice, searched.orders) if objective.family.orders else {}
    if isinstance(winner, EquationCandidate):
        alternatives = Alternatives.around(winner.objective, winner.search.loss, winner.ranking)
        if not misfit:
            marginals = alternatives.averaged(fit.free, marginals, keyed_rng(seed, "averaging"))
        if not study.data.input_names and objective.family.orders and objective.family.selects_terms:
            findings += disagreement_on_starts(Rival(1.0, objective, fit, draws), rivals)
        own = _family_evidence(estimated, alternatives)
        fields["selection"] = term_selection(selected.choice, winner, alternatives)
        fields["log_evidence"] = (
            dict.fromkeys(chances) if misfit else log_evidences(own, objective.family, chances)
        )
    shape = "lognormal" if study.logarithmic else objective.family.space.shape
    held_out = _held_out(study, searched.first_choice, winner)
    result = described(
        Fitted(
            objective,
            fit,
            population,
            tests,
            shape,
            findings,
            marginals,
            misfit,
            unstable,
            rivals,
            held_out,
            bends,
        ),
        study,
        selected,
        posterior=sample,
        order_probabilities=chances,
        form=winner.form,
        effort=study.settings.effort,
        contest=_best_of_each_form(selected),
        simulations=searched.simulations + sample.simulations,
        diverged=searched.diverged + sum(generation.diverged for generation in sample.generations),
        **fields,
    )
    if winner.form == "process":
        return structs.replace(result, definitions=output_equations(objective.family))
    if not isinstance(winner, BlockCandidate):
        return result
    rates, definitions = printed(winner.fitted.plant, study.data)
    equations = tuple(Equation(old.lhs, (), rate) for old, rate in zip(result.equations, rates, strict=True))
    modes = modal_table(winner.fitted.plant, result.parameters, study.data)
    return structs.replace(result, equations=equations, definitions=tuple(definitions), modal_table=modes)


def _family_evidence(estimated: Estimated, alternatives: Alternatives) -> float:
    """The best structure's log evidence, times its prior, over its share."""
    family = estimated.objective.family
    log_prior = -(family.costs()[estimated.fit.free].sum() + family_cost(family)) / 2
    share = max(alternatives.probabilities[0], TUNING.least_probability) if family.selects_terms else 1.0
    return float(estimated.log_evidence + log_prior - math.log(share))


def _held_out(study: Study, first: OdeCandidate, winner: OdeCandidate) -> tuple[FitFigures, ...]:
    """The free run, on the held-out rows, of the model that was chosen and fitted without them.

    It says nothing about a winner of another structure.
    """
    kinds = {
        (each.form, each.plant_structure, each.objective.family.holds, each.objective.family.space.shape)
        for each in (first, winner)
    }
    if not study.split.holds_out or len(kinds) > 1:
        return ()
    whole, rows, fit = study.objective(first.objective.family, study.clean), study.split.held_out, first.fit
    if study.comparison is not study.training:
        training, plant = whole.hiding(rows), fit.free & ~whole.family.of_kind(*NOISE_MODEL)
        fit = optimised(training, fit, plant, least_gain_on_long_records(training, fit), TUNING.passes)[0]
    return fit_figures([whole.samples.exact[rows]], [whole.free_run(fit)[rows]], study.data.output_names)


def _best_of_each_form(selected: Selected) -> tuple[FormScore, ...]:
    best: dict[str, OdeCandidate] = {}
    for standing in (*selected.choice.standings, *selected.earlier):
        best.setdefault(standing.candidate.form, standing.candidate)
    return tuple(
        FormScore(form, each.plant_structure, shown(each.free_run_error), not each.runs_away)
        for form, each in best.items()
        if len(best) > 1 or form != "equation"
    )


def _findings(study: Study, selected: Selected, estimated: Estimated, misfit: bool) -> Iterator[Finding]:
    (objective, fit, sample, _, outliers, _), winner = estimated, selected.choice.winner
    if study.gaps:
        yield Finding(
            "gaps",
            f"The inputs are unknown across long gaps, so the data was cut into {len(study.data.records)} "
            "experiments, each with its own initial state.",
        )
    if not (sample.converged or misfit):
        remedy = "more particles" if study.settings.effort == "thorough" else "a thorough effort"
        yield Finding(
            "unconverged",
            f"The sampler {sample.stop_reason}, so the intervals are rough. Try {remedy}.",
        )
    if objective.family.orders and not selected.ignores_inputs and is_too_fast(objective, fit):
        yield Finding(
            "too_fast",
            "The model has dynamics faster than the sampling can show. Trust only the ratios of its "
            "coefficients, and not its order: the output may follow the input with no lag at all.",
        )
    if outliers and objective.family.space.shape == "student":
        yield Finding(
            "outliers",
            f"The noise is modelled with heavy tails because of outliers ({outliers:,} samples).",
        )
    elif outliers and winner.form != "equation":
        yield Finding("outliers", f"Outliers were left out of the fit ({outliers:,} samples).")
    if study.settings.form == "blocks" and winner.form != "blocks":
        yield Finding("no_function", "No static function is worth its price, so the model is linear.")
    if late := [
        f"{name} by {lead}"
        for name, lead in zip(study.data.input_names, study.reading.leads, strict=False)
        if lead
    ]:
        yield Finding(
            "input_late",
            f"The output moves before the input, which was probably logged late ({', '.join(late)} rows). "
            "Simulations advance a logged input by as much. Exported code and designs take the true input.",
        )
    if opening := study.reading.opening:
        yield Finding(
            "input_moved_before",
            f"An input seems to have moved at or just before the record's start. The outputs of the first "
            f"{opening:.3g} units of time answer to its earlier values, so they were left out of the fit.",
        )
    if study.settings.model:
        yield from _bent_physics(selected, estimated)


def _bent_physics(selected: Selected, estimated: Estimated) -> Iterator[Finding]:
    """Whether noise that the user never stated has moved the user's parameters far."""
    family, fit = estimated.objective.family, estimated.fit
    added = family.names(fit.free & family.having("optional") & family.of_kind("colour", *PROCESS_NOISE))
    others = [standing.candidate for standing in (*selected.choice.standings, *selected.earlier)]
    plain = [each for each in others if not each.has_noise_model and each.free_run_error < TUNING.poor_run]
    if not (added and plain):
        return
    named, closest = family.of_kind("named") & fit.free, min(plain, key=lambda each: each.free_run_error)
    values = dict(zip((p.name for p in closest.objective.family.parameters), closest.fit.theta, strict=True))
    moved = [
        f"{name} from {values[name]:.3g} to {value:.3g}"
        for name, value in zip(family.names(named), fit.theta[named], strict=True)
        if abs(value - values[name]) > TUNING.moved_far * max(abs(value), abs(values[name]))
    ]
    if moved:
        yield Finding(
            "noise_matters",
            f"The data ask for {', '.join(added)}, which the model file does not state, and that moves "
            f"{', '.join(moved)}. If the equations are incomplete instead, compare "
            "--no-process-noise --white.",
        )
