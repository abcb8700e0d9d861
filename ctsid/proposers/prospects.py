"""Whether a further proposer can still win, given the candidates so far."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctsid.model.equations import Form
from ctsid.numerics.colour import forecast_errors, partial_correlations
from ctsid.proposers.blocks.fitting import FittedBlocks
from ctsid.proposers.blocks.linear_form import Orders
from ctsid.proposers.equations import proposing as equations
from ctsid.proposers.equations.proposing import Search
from ctsid.proposers.field import Field
from ctsid.proposers.linear.grid import deviations
from ctsid.proposers.study import Study
from ctsid.selection.choice import rank
from ctsid.selection.criterion import best_of
from ctsid.selection.tuning import TUNING
from ctsid.work import Work

_SMALLEST_FUNCTION = 2
"""The parameters that a static function adds at least, its cost included."""
_SECOND_ORDER = 7
"""The parameters of such a linear model, with its offset and its initial states."""
_FEW_PATHS = 4
_BEYOND_REFITTING, _NOT_FAR_WORSE, _FAR_BETTER = 2.0, 1.4, 2.0
"""Ratios of errors."""


def distance_behind(field: Field, found: Search) -> float:
    """How far the search's best equation trails the candidates so far, in the units of its own loss."""
    study, excerpt = field.study, field.study.excerpts[0]
    if not (field.candidates and found.rankings) or study.settings.effort == "thorough":
        return 0.0
    best = best_of(field.candidates, lambda each: each.score).score
    own = equations.candidates_of(study, found, excerpt, 1)[0].score
    # The excerpt may be shorter than the others' rows, so the errors are compared by their sizes alone.
    lead = 2 * best.rows @ np.log(own.errors / best.errors) + own.penalty(best.rows) - best.penalty(best.rows)
    return max(float(lead), 0.0) * excerpt.rows / study.comparison.rows


def under_feedback(study: Study, found: Search) -> bool:
    """Misfit can look like feedback, so a weak sign counts only where the best equation leaves none."""
    if study.diagnosis.controlled or not study.diagnosis.feedback:
        return bool(study.diagnosis.controlled)
    return any(each.explains for each in equations.candidates_of(study, found, study.excerpts[0], 1)[:1])


def through_the_orders(field: Field, found: Search, linear: Orders | None, work: Work) -> Search:
    """With several outputs each order costs many times the last, so the next must show promise."""
    if not found.rankings or len(found.rankings[0].family.orders) < 2:
        return found
    study, gap = field.study, np.inf
    tried = study.order_groups[0]
    for group in study.order_groups[1:]:
        [leader, *_] = equations.candidates_of(study, found, study.excerpts[0], 1)
        topmost = any(
            a == b for a, b in zip(equations.best_orders(study, found), tried[-1].orders, strict=True)
        )
        # A noise model can stand in for a missing state. Only an input could tell the two apart.
        settled = leader.explains and not (leader.has_noise_model and study.data.input_names)
        states = len(linear.chosen.plant.main.states) if linear else 0
        linear_serves = linear is not None and linear.chosen.score.error < min(
            _NOT_FAR_WORSE * leader.free_run_error, TUNING.poor_run
        )
        in_reach = sum(tried[-1].orders) < states <= 2 * sum(group[-1].orders)
        # Each order gains less than the last, so one that has not halved the gap leaves no hope for the next.
        before, gap = gap, distance_behind(field, found)
        promising = topmost and (in_reach or not linear_serves) and gap <= before / 2
        if settled or not (promising or study.settings.effort == "thorough"):
            break
        found, tried = (
            equations.joined(study, found, equations.of_forms(study, group, work)),
            [*tried, *group],
        )
    mixed = Form(equations.best_orders(study, found), found.rankings[0].family.holds)
    new = (
        len(set(mixed.orders)) > 1
        and mixed not in tried
        and study.allows(mixed)
        and distance_behind(field, found) <= gap / 2
    )
    return equations.joined(study, found, equations.of_forms(study, [mixed], work)) if new else found


def may_have_paths(field: Field) -> bool:
    """A single path is an equation of low order, which that search has had the chance to find."""
    data = field.study.data
    paths = len(data.input_names) * len(data.output_names)
    if field.study.is_linear_look:
        return paths <= _FEW_PATHS
    equations_fit = any(
        s.as_good and s.candidate.form == "equation" and s.candidate.explains for s in rank(field.candidates)
    )
    return paths > 1 or not equations_fit


def may_gain_by_limits(field: Field, found: Search) -> bool:
    """With several outputs the search is dear, and limits will not make a series the plant."""
    study = field.study
    return (
        len(study.data.output_names) == 1
        or study.settings.effort == "thorough"
        or (not found.rankings[0].overgrown)
    )


def may_ignore_inputs(field: Field) -> bool:
    """Not if the leader is well ahead of the outputs' own autoregressions, both near and far."""
    if (leader := field.leader) is None or any(field.study.log_outputs):
        return True
    measured = leader.objective.samples.measured
    outputs = ((measured - np.nanmean(measured, axis=0)) / deviations(measured)).T
    colours = [partial_correlations(column, TUNING.lags) for column in outputs]

    def unaided(steps: int) -> float:
        errors = (forecast_errors(*pair, steps) for pair in zip(outputs, colours, strict=True))
        return float(np.mean([np.sqrt(np.nanmean(each**2)) for each in errors]))

    return not (
        _NOT_FAR_WORSE * leader.score.error < unaided(1)
        and _FAR_BETTER * leader.distant_score.error < unaided(leader.horizon)
    )


def block_bases(field: Field, linear: Sequence[FittedBlocks]) -> Iterator[FittedBlocks]:
    """The linear models to which functions are added: first in free run, and then under a noise model."""
    plain, *disturbed = linear
    # Spare modes may be making up for a function, so a large linear model says little about the smallest.
    sizes = (each.plant_parameters for each in field.candidates if each.form == "linear")
    smallest = min([_SECOND_ORDER * len(field.study.data.output_names), *sizes])
    for base in (plain, best_of(disturbed, lambda each: each.score)) if disturbed else (plain,):
        leader = field.leader
        assert leader is not None
        is_small = (
            leader.form in ("blocks", "process") or leader.plant_parameters <= smallest + _SMALLEST_FUNCTION
        )
        # Where the leader's noise model is borne out, a free run would only memorise that noise.
        needless = base is plain and disturbed and leader.has_noise_model and field.is_explained
        # Where functions have removed nearly all of the error, the linear model's noise was only misfit.
        linear_error = min(
            (c.distant_score.error for c in field.candidates if c.form == "linear"), default=0.0
        )
        is_nonlinear = base is not plain and leader.form in ("blocks", "equation")
        solved = is_nonlinear and _FAR_BETTER * leader.distant_score.error < linear_error
        if field.study.settings.effort == "thorough" or not (
            needless or solved or (field.is_settled and is_small)
        ):
            yield base


def may_run_closer(field: Field) -> bool:
    """No refit makes up for equations that already predict far worse than another form.

    With several outputs the search costs many times all else, so there the equations must be in the lead.
    """
    if field.study.settings.effort == "thorough":
        return not field.is_settled
    if field.is_explained:
        return False
    if len(field.study.data.output_names) > 1:
        return bool((leader := field.leader) and leader.form == "equation")
    errors = [each.score.error for each in field.candidates if each.form == "equation" and each.uses_inputs]
    # No free run comes closer than the same terms do one row ahead.
    bars = (
        min(_BEYOND_REFITTING * each.score.error, each.free_run_error)
        for each in field.candidates
        if each.form != "equation"
    )
    return min(errors, default=0.0) < min(bars, default=np.inf)


def is_in_the_running(field: Field, found: Search) -> bool:
    standings = rank(field.candidates)
    return any(not s.eliminated and getattr(s.candidate, "search", None) is found for s in standings)
