"""The search for the blocks form: where static functions go, the filter that suits them, and their shapes."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from ctsid.forms import cascade, placing
from ctsid.forms.grid import Grid
from ctsid.forms.growing import best, first_fits, grown, pruned
from ctsid.forms.judging import Bench, Trial
from ctsid.forms.linear import Orders, with_colour
from ctsid.forms.plant import Plant, filter_of
from ctsid.forms.shapes import FORMULAS, Shape, likeness, values_of
from ctsid.work import Work

_BUDGET, _DEAREST_FIT = 4e10, 8e9
"""For one search and one fit, in parameters squared times rows times iterations."""
_ROUNDS = 3
_FIRST_ITERATIONS, _ITERATIONS = 15, 40
_STARTS_POLISHED = 3
_HOPELESS = 10
"""Polishing does not make up such a ratio of errors."""
_CORNERS = (2, 4, 7)
_LIKE = 0.3
"""A formula that misses more of a curve's bend is not worth a fit."""
_FORMULAS_FITTED = 2
_SMALL_ENOUGH = 1.35
"""A lower order whose error is within this factor is a start too: extra modes may only mimic a function."""


class Search:
    def __init__(self, bench: Bench, work: Work) -> None:
        self.bench, self.work, self._budget = bench, work, _BUDGET

    def tried(
        self, plants: Iterable[Plant], iterations: int = _ITERATIONS, settling: bool = True
    ) -> list[Trial]:
        """As many as the budget still allows."""
        items = []
        for plant in plants:
            if (cost := _cost(self.bench, plant, iterations)) < min(self._budget, _DEAREST_FIT):
                self._budget -= cost
                items.append((plant, iterations, settling))
        return self.work.map(_tried, self.bench, items)

    def best(self, leader: Trial, trials: Iterable[Trial]) -> Trial:
        for trial in sorted(trials, key=lambda each: each.merit.parameters):
            if trial.merit.lead_over(leader.merit) > 0 and self.bench.is_safe(trial):
                leader = trial
        return leader

    def improved(self, leader: Trial, plants: Iterable[Plant]) -> Trial:
        return self.best(leader, self.tried(plants))

    def coloured(self, trial: Trial, plant: Plant) -> Trial:
        """Or the plant under coloured noise, which a slow disturbance misleads less, if it runs better."""
        others = self.tried([with_colour(plant, self.bench.data)], settling=False)
        return next(
            (o for o in others if o.merit.gain_over(trial.merit) > 0 and self.bench.is_safe(o)), trial
        )

    def simplified(self, trial: Trial) -> Trial:
        """Without the coefficients that are not worth their price."""
        plant = self.bench.simplified(trial)
        return self.best(trial, self.tried([plant] * (_count(plant) < _count(trial.plant)), 10, False))

    def _thinned(self, trial: Trial, known: int) -> Trial:
        """Where several functions came in together, without those that are not worth their price."""
        for number in reversed(range(known, len(trial.plant.functions))):
            functions = trial.plant.functions
            if len(functions) > known + 1:
                fewer = structs.replace(trial.plant, functions=functions[:number] + functions[number + 1 :])
                trial = self.best(trial, self.tried([fewer], 5))
        return trial

    def additions(self, bases: Sequence[Trial], thorough: bool) -> list[Trial]:
        """With one more function, roughly fitted, the likeliest first."""
        straight, bent = list[Plant](), list[Plant]()
        for base in bases:
            plant, signals = base.plant, self.bench.signals(base)
            if thorough and len(self.bench.data.input_names) == len(self.bench.data.output_names) == 1:
                straight += placing.opposing_the_input(plant, signals)
                bent += placing.with_hysteresis(plant, signals)
                if base is bases[0] and not plant.functions:
                    straight += cascade.cascades(self.bench, plant, signals)
            if thorough and len(plant.main.states) > 1:
                straight += placing.among_the_states(plant, signals)
            straight += placing.in_series(plant, signals)
        iterations = _FIRST_ITERATIONS // (1 + len(bases[0].plant.functions))
        trials = self.tried(straight, iterations, False) + self.tried(bent, iterations)
        return sorted(trials, key=lambda trial: -trial.merit.lead_over(bases[0].merit))

    def polished(self, trial: Trial, known: int) -> Trial:
        """The first `known` functions keep their shapes."""
        trial = self._thinned([trial, *self.tried([trial.plant], settling=False)][-1], known)
        for _ in range(_ROUNDS):
            before = trial
            trial = self.improved(trial, cascade.with_longer_front(self.bench, trial.plant))
            trial = self.improved(trial, _with_new_filter(self.bench, trial))
            if trial is before:
                break
        rough = trial
        for number, function in list(enumerate(trial.plant.functions))[known:]:
            if function.shape == "curve" and function.source != "states":
                trial = self._reshaped(trial, number)
        # Spare modes may have made up for the rough shape.
        changed = trial is not rough and len(trial.plant.main.states) > 1
        return self.improved(trial, _with_new_filter(self.bench, trial)) if changed else trial

    def _reshaped(self, trial: Trial, number: int) -> Trial:
        """As a curve with movable corners, for as long as more of those help; or as a formula."""
        for corners in _CORNERS:
            before, trial = (
                trial,
                self.improved(trial, _shapes(self.bench, trial, number, ["curve"], corners)),
            )
            if trial is before and corners > _CORNERS[0]:
                break
        return self.improved(trial, _shapes(self.bench, trial, number, FORMULAS))


def best_blocks(bench: Bench, orders: Orders, linear: Trial, thorough: bool, work: Work) -> Trial | None:
    """The best safe plant with a function, whether or not it beats the linear one.

    Unless it is `thorough`, it looks beyond the inputs and the outputs only once those have helped.
    """
    if _cost(bench, linear.plant, _ITERATIONS) > _DEAREST_FIT:
        return None
    search, bases, leader = Search(bench, work), [linear], linear
    rungs = (*orders.tried, orders.chosen)
    small = next(r.plant for r in rungs if r.merit.error < _SMALL_ENOUGH * orders.chosen.merit.error)
    if thorough and len(small.main.states) < len(linear.plant.main.states):
        bases.append(bench.tried(small))
    for round_ in range(_ROUNDS):
        trials, before = search.additions(bases, thorough or round_ > 0), leader
        # A rough fit says little of where a start will end, so the best few of different kinds go on.
        hopeful = {_kind(t): t for t in reversed(trials) if t.merit.lead_over(before.merit) > 0}
        for trial in [t for t in trials if t in hopeful.values()][: 1 if round_ else _STARTS_POLISHED]:
            if trial.merit.error < _HOPELESS * leader.merit.error:
                leader = search.best(leader, [search.polished(trial, len(before.plant.functions))])
        if leader is linear:
            return next(filter(bench.is_safe, trials), None)
        if leader is before:
            break
        if bench.fits(leader):
            break
        bases = [leader]
    return Search(bench, work).simplified(leader)


def _tried(bench: Bench, item: tuple[Plant, int, bool]) -> Trial:
    return bench.tried(*item)


def _count(plant: Plant) -> int:
    return sum(each.status == "free" for _, part in plant.parts() for each in part.values())


def _cost(bench: Bench, plant: Plant, iterations: int) -> int:
    return _count(plant) ** 2 * bench.data.rows * (iterations + _FIRST_ITERATIONS)


def _kind(trial: Trial) -> tuple[object, ...]:
    function = trial.plant.functions[-1]
    return function.place, function.shape, function.source, len(trial.plant.front.states)


def _with_new_filter(bench: Bench, trial: Trial) -> Iterator[Plant]:
    """The main filter's order chosen afresh, now that the functions no longer blur it."""
    plant, signals = trial.plant, bench.signals(trial)
    if any(function.source == "states" for function in plant.functions):
        return
    drives, linear = (
        np.column_stack(list(map(signals.of, e))) for e in (signals.wiring.drives, signals.wiring.linear)
    )
    grid = Grid.of(
        signals.records(drives, linear + signals.errors), ("cubic",) if plant.front.modes else plant.holds
    )
    main = filter_of(pruned(best(grown(first_fits(grid, False)))).model, grid, bench.data)
    if [mode.kind for mode in main.modes] != [mode.kind for mode in plant.main.modes]:
        yield structs.replace(plant, main=main)


def _shapes(
    bench: Bench, trial: Trial, number: int, shapes: Sequence[Shape], corners: int = 0
) -> Iterator[Plant]:
    """With one function replaced by those of other shapes that are most like it."""
    function, signals = trial.plant.functions[number], bench.signals(trial)
    z = signals.of(signals.wiring.arguments[number])
    target = values_of(function.shape, z, {name: each.value for name, each in function.parameters.items()})
    if not z.std() * target.std() > 0:
        return
    found = [likeness(shape, corners, z, target, function.place != "feedback") for shape in shapes]
    for like in sorted(found, key=lambda like: like.misfit)[:_FORMULAS_FITTED]:
        if like.misfit < _LIKE:
            functions = list(trial.plant.functions)
            functions[number] = structs.replace(function, shape=like.shape, parameters=like.parameters)
            yield structs.replace(trial.plant, functions=tuple(functions))
