"""The proposers of differential equations in turn. A dear one runs only while it can still win."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

from ctsid.proposers.blocks import proposing as blocks
from ctsid.proposers.blocks.fitting import FittedBlocks
from ctsid.proposers.blocks.proposing import Linear
from ctsid.proposers.equations import proposing as equations
from ctsid.proposers.equations.flows import with_flows
from ctsid.proposers.equations.proportional import under_the_better_noise
from ctsid.proposers.equations.proposing import Search
from ctsid.proposers.equations.starts import Start
from ctsid.proposers.equations.superset import Pools
from ctsid.proposers.field import Field, Proposals
from ctsid.proposers.functions.proposing import with_functions
from ctsid.proposers.process import proposing as process
from ctsid.proposers.process.proposing import FittedProcess
from ctsid.proposers.prospects import (
    block_bases,
    distance_behind,
    is_in_the_running,
    may_gain_by_limits,
    may_have_paths,
    may_ignore_inputs,
    may_run_closer,
    through_the_orders,
    under_feedback,
)
from ctsid.proposers.sketches import sketch_of
from ctsid.proposers.study import Study
from ctsid.selection.choice import rank
from ctsid.work import Outcome, Work


def race(study: Study, starts: Sequence[Start], pools: Sequence[Pools], work: Work) -> Proposals:
    """Spare workers begin the linear and block models while the search for equations goes on.

    What is wanted is still decided in turn, so the workers change no result.
    """
    with ExitStack() as begun:
        return _Race(study, work, begun).run(starts, pools)


class _Race:
    def __init__(self, study: Study, work: Work, begun: ExitStack) -> None:
        self.study, self.work, self.field, self._begun = study, work, Field(study, Proposals()), begun
        self._latest: tuple[str, Callable[[], Any]] | None = None
        """The one task that is under way, by name."""
        settings = study.settings
        self.quick, self.thorough = settings.effort == "quick", settings.effort == "thorough"
        self.has_inputs = bool(study.data.input_names)
        self.has_modes = self.has_inputs and (
            settings.compares_forms or settings.form in ("linear", "blocks")
        )
        self.has_blocks = self.has_modes and (
            settings.form == "blocks" or (settings.form == "auto" and not self.quick)
        )

    def run(self, starts: Sequence[Start], pools: Sequence[Pools]) -> Proposals:
        study, work, settings = self.study, self.work, self.study.settings
        self._report(0.75)
        if self.has_modes and starts:
            self._linear(bool(study.diagnosis.controlled), early=True)
        found = equations.by_evidence(study, starts, pools, "evidence", work)
        study, starts, found = under_the_better_noise(study, starts, found, work)
        self.study = self.field.study = study
        self._report(0.55)
        linear = self._linear(under_feedback(study, found))() if self.has_modes else None
        self.field.add(*linear.models if linear else ())
        if linear and self.has_blocks and starts:
            self._blocks(linear, linear.models[0], rare_places=True, early=True)
        self._more_equations(found := self._richer_equations(found, linear), starts)
        if linear and self.has_blocks:
            self._add_blocks(linear)
        self._begun.close()
        self._report(0.2)
        if found.rankings and not (settings.process_noise or self.quick) and may_run_closer(self.field):
            self._add(closest := equations.in_free_run(study, found, starts, work))
            if closest.rankings and is_in_the_running(self.field, self.field.proposals.searches[-1]):
                self._add(equations.among_the_bounded(study, closest, work))
        self._report(0.15)
        return self.field.proposals

    def _richer_equations(self, found: Search, linear: Linear | None) -> Search:
        study, work = self.study, self.work
        if found.rankings and not (study.settings.model or self.quick):
            orders = linear.orders if linear else None
            found = through_the_orders(self.field, self._with_functions(found), orders, work)
            found = equations.joined(study, found, equations.with_straight_inputs(study, found, work))
            found = with_flows(study, self._with_functions(found), work)
        elif self.quick:
            found = self._with_functions(found)
        self._add(found)
        return found

    def _more_equations(self, found: Search, starts: Sequence[Start]) -> None:
        """Process models, equations within limits, and the plant that ignores its inputs."""
        study, work, field, settings = self.study, self.work, self.field, self.study.settings
        self._report(0.4)
        if self.has_inputs and (
            settings.form == "process" or (settings.compares_forms and may_have_paths(field))
        ):
            propose = partial(process.process_models, study, field.leader, work)
            field.add(*work.checkpoint("process", tuple[FittedProcess, ...], propose))
            self._report(0.35)
        if found.rankings and not (settings.model or self.quick) and may_gain_by_limits(field, found):
            limited = equations.within_limits(study, starts, work)
            self._add(limited and self._with_functions(limited))
        if self.has_inputs and not settings.model and may_ignore_inputs(field):
            field.add_without_inputs(_compared(study, work, equations.without_inputs(study, work)))

    def _add_blocks(self, linear: Linear) -> None:
        for number, base in enumerate(block_bases(self.field, linear.models)):
            self._report(0.3 - 0.05 * number)
            self.work.progress(form="blocks")
            rare_places = self.thorough or not (self.quick or self.field.is_explained)
            self.field.add(*self._blocks(linear, base, rare_places)())

    def _with_functions(self, found: Search) -> Search:
        return with_functions(self.study, found, self.work, distance_behind(self.field, found))

    def _add(self, found: Search | None) -> None:
        if found is not None:
            self.field.add(_compared(self.study, self.work, found))

    def _linear(self, feedback: bool, early: bool = False) -> Callable[[], Linear]:
        name = "linear-models" + "-under-feedback" * feedback
        return self._begin(name, Linear, partial(blocks.linear_models, self.study, feedback), early)

    def _blocks(
        self, linear: Linear, base: FittedBlocks, rare_places: bool, early: bool = False
    ) -> Callable[[], tuple[FittedBlocks, ...]]:
        name = f"blocks-{linear.models.index(base)}" + "-anywhere" * rare_places
        task = partial(blocks.block_models, self.study, linear.orders, base, rare_places)
        return self._begin(name, tuple[FittedBlocks, ...], task, early)

    def _begin(
        self, name: str, kind: type[Outcome], task: Callable[[Work], Outcome], early: bool
    ) -> Callable[[], Outcome]:
        """Any earlier task is given up. One that an earlier attempt has finished is not begun."""
        if (stored := self.work.load(name, kind)) is not None:
            return lambda: stored
        if not self._latest or self._latest[0] != name:
            self._begun.close()
            # With nothing to do meanwhile, the task's own fits are better spread over all the workers.
            ahead = self.work.ahead(task) if early else nullcontext(partial(task, self.work))
            self._latest = name, self._begun.enter_context(ahead)
        fetch = self._latest[1]
        return lambda: self.work.commit(name, kind, fetch())

    def _report(self, left: float) -> None:
        self.work.work_left(left)
        if self.field.candidates:
            self.work.best_so_far(lambda: sketch_of(rank(self.field.candidates)[0].candidate))


def _compared(study: Study, work: Work, found: Search) -> Search:
    same_rows = study.excerpts[0] is study.comparison
    return found if same_rows else equations.refitted_to(study, found, study.comparison, work)
