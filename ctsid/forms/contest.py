"""The best model of each form, judged on the same rows, and the rule that picks one."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import Struct, structs

from ctsid.forms.blocks import Search, best_blocks
from ctsid.forms.judging import Bench, Trial, merit_of, refitted
from ctsid.forms.linear import Orders, linear_orders, with_integrator
from ctsid.forms.pricing import Merit, best_of, hidden_rows
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.safety import is_safe
from ctsid.search.ladder import LinearFit
from ctsid.search.study import Study
from ctsid.work import Work

Form = Literal["equation", "linear", "blocks"]

_WHOLE_ITERATIONS = 8
_WORTH_READING = 1.03
"""An equation is easier to read, which makes up for this ratio of errors."""
_CLEAR_GAIN = 4.0
_SERVICEABLE = 0.1
"""A safe model within this error is preferred to any that runs away."""
_OVERRULING = 1.4
"""Where an equation passes the residual tests, only this ratio of errors shows that it is wrong."""


class Entry(Struct, frozen=True, eq=False):
    form: Form
    structure: str
    merit: Merit
    safe: bool
    trial: Trial | None = None
    """Of a form with hidden states."""


class OtherForms:
    """The linear and block forms, each fitted by whichever stage first needs it."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._orders: Orders | None = None
        self._entries: list[Entry] = []

    def orders(self, work: Work) -> Orders:
        if self._orders is None:
            find = partial(linear_orders, self._study.forms_excerpt, self._study.holds, work)
            self._orders = work.checkpoint("linear-orders", Orders, find)
        return self._orders

    def as_guide(self, work: Work) -> LinearFit:
        chosen = self.orders(work).chosen
        return LinearFit(len(chosen.plant.main.states), chosen.merit.errors)

    def entries(self, work: Work, thorough: bool = True) -> list[Entry]:
        self._entries = self._entries or _entries(self._study, self.orders(work), thorough, work)
        return self._entries

    def least_error(self, work: Work) -> float:
        return winner(self.entries(work)).merit.error


def _entries(study: Study, orders: Orders, thorough: bool, work: Work) -> list[Entry]:
    """The linear form's, then that of the blocks if any is safe."""
    bench, whole = Bench(study.forms_excerpt, study.time_scale), Bench(study.clean, study.time_scale)

    def linear_trial() -> Trial:
        trial = bench.tried(orders.chosen.plant)
        if plant := with_integrator(bench, trial.plant):
            exact = bench.tried(plant)
            # It never settles, so a saving in parameters is not enough to choose it.
            trial = exact if exact.merit.gain_over(trial.merit) > 0 else trial
        return trial

    def entered(trial: Trial | None) -> tuple[Entry, ...]:
        if trial is None:
            return ()
        trial = whole.tried(trial.plant, _WHOLE_ITERATIONS, solver=trial.solver)
        return (
            Entry(
                trial.plant.form, trial.plant.describe(study.data), trial.merit, whole.is_safe(trial), trial
            ),
        )

    def linear_entry() -> tuple[Entry, ...]:
        search, trial = Search(bench, work), linear
        for plant in [linear.plant, orders.whitened] if orders.whitened and not study.settings.white else ():
            trial = search.coloured(trial, plant)
        return entered(search.simplified(trial))

    def blocks_entry() -> tuple[Entry, ...]:
        trial = best_blocks(bench, orders, linear, thorough, work)
        if trial and trial.merit.rests_on_little and not study.settings.white:
            trial = Search(bench, work).coloured(trial, trial.plant)
        return entered(trial)

    linear = work.checkpoint("linear-start", Trial, linear_trial)
    entries = work.checkpoint("linear", tuple[Entry, ...], linear_entry)
    if study.settings.form != "linear" and not bench.fits(linear):
        work.progress(form="blocks")
        entries += work.checkpoint("blocks", tuple[Entry, ...], blocks_entry)
    return list(entries)


def equation_entry(objective: Objective, fit: Fit, structure: str) -> Entry:
    """Refitted without the hidden rows and under Gaussian noise, as the other forms are."""
    family = objective.family
    objective = Objective(
        structs.replace(family, space=structs.replace(family.space, shape="gaussian")), objective.samples
    )
    fitting = objective.hiding(hidden_rows(objective.samples))
    shorter = refitted(fitting, fit, _WHOLE_ITERATIONS)
    return Entry("equation", structure, merit_of(objective, shorter), is_safe(objective, fit))


def first_look(study: Study, orders: Orders) -> Entry:
    """The linear form as its order was chosen, before any kernel is compiled for it."""
    return Entry("linear", orders.chosen.plant.describe(study.data), orders.chosen.merit, True)


def is_needed(equation: Entry, safe: Entry) -> bool:
    """Whether the safe model misses much of the output, and clearly more than the equation does."""
    lead = min(equation.merit.gain_over(safe.merit), equation.merit.lead_over(safe.merit))
    return safe.merit.error > _SERVICEABLE and lead > _CLEAR_GAIN


def winner(entries: Sequence[Entry], equation_fits: bool = False) -> Entry:
    """The equation unless another form is clearly better; of those, blocks only if worth their price.

    One that is not safe gives way, unless none is. But an equation stays if it passes the residual tests
    and no safe form serves: then the data say that the plant itself has that instability.
    """
    equation = next((entry for entry in entries if entry.form == "equation"), None)
    others = [entry for entry in entries if entry is not equation]
    safe = [entry for entry in others if entry.safe]
    best = best_of(safe or others, lambda entry: entry.merit)
    if equation is None:
        return best
    ratio = equation.merit.error / best.merit.error
    if equation.safe != best.safe:
        return equation if equation.safe or (equation_fits and is_needed(equation, best)) else best
    clear = best.merit.gain_over(equation.merit) > _CLEAR_GAIN
    return best if clear and ratio > (_OVERRULING if equation_fits else _WORTH_READING) else equation
