"""Running a campaign: its unfinished cells, then the ranking."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import asdict, replace

from ctsid.data.locations import Location
from ctsid.data.records import Dataset
from ctsid.pipelines import runner
from ctsid.pipelines.campaign.cells import Assignment, Failure, run_cell
from ctsid.pipelines.campaign.plan import Campaign, Plan
from ctsid.pipelines.campaign.store import CampaignStore, cell_folder
from ctsid.pipelines.presenting import Presented
from ctsid.pipelines.store_kinds import CAMPAIGN
from ctsid.results.campaign import SHOWN_PER_DATA_SET, CampaignResult, Row, ranked
from ctsid.runtime.execution import Execution
from ctsid.runtime.faults import WorkersKilled
from ctsid.runtime.runs import Run
from ctsid.runtime.stages import RunStages
from ctsid.work import Work

_WRITERS = 8
"""Cells being stored at once: on S3 a cell takes several round trips, and would hold up the workers."""


class Outcome(Presented, CampaignResult, frozen=True):
    def datasets(self) -> Iterable[Dataset]:
        run = Run.find(self.run) if self.run else None
        return CampaignStore(run).campaign().datasets.values() if run else ()


def start(campaign: Campaign, location: Location, execution: Execution) -> Outcome:
    with execution.pool() as pool:
        store = CampaignStore.start(location, campaign)

        def pipeline(stages: RunStages) -> Outcome:
            stages.publish("ctsid-campaign-plan", campaign.plan)
            failures = stages.step("cells", lambda work: _Cells(campaign, store, work).run())
            result = stages.step("ranking", lambda _: _rank(campaign.plan, store, failures))
            stages.publish("ctsid-campaign", result, result.records(SHOWN_PER_DATA_SET))
            runner.conclude(stages, result, store.run, execution)
            return result

        with runner.resumable(store.run):
            return execution.perform(CAMPAIGN, pool, store.run.checkpoints(), pipeline)


def resume(run: Run, execution: Execution) -> Outcome:
    return start(CampaignStore(run).campaign(), run.location, execution)


def load(run: Run) -> Outcome:
    return replace(runner.stored_result(run, Outcome), run=run.location)


class _Cells:
    """Passes over the plan until each cell is finished or out of tries. Only failures are remembered."""

    def __init__(self, campaign: Campaign, store: CampaignStore, work: Work) -> None:
        self._campaign, self._store, self._work = campaign, store, work
        self._failures: dict[str, Failure] = {}
        self._tries: Counter[str] = Counter()
        self._done = 0

    def run(self) -> dict[str, Failure]:
        """The cells that failed for good, by their scores' names."""
        while True:
            try:
                self._pass()
            except WorkersKilled as error:
                self._note(error.item, Failure(str(error)))
                continue
            if not any(map(self._may_try, self._failures)):
                return self._failures

    def _pass(self) -> None:
        writes: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_WRITERS) as writers:
            for assignment, outcome in self._work.stream(run_cell, self._campaign.datasets, self._pending()):
                if isinstance(outcome, Failure):
                    self._note(assignment, outcome)
                    continue
                self._failures.pop(assignment.cell.score_name, None)
                writes.append(writers.submit(self._store.keep, assignment.cell, *outcome))
                while writes and (writes[0].done() or len(writes) > _WRITERS):
                    writes.popleft().result()
                self._advance(done=1)
            for write in writes:
                write.result()

    def _pending(self) -> Iterator[Assignment]:
        self._done = 0
        for cell, score in self._store.scores(self._campaign.plan):
            if score is not None:
                self._failures.pop(cell.score_name, None)
                self._advance(done=1)
            elif self._may_try(cell.score_name):
                yield Assignment(cell, self._store.fitted(cell))

    def _may_try(self, name: str) -> bool:
        failure = self._failures.get(name)
        return failure is None or (not failure.final and self._tries[name] <= self._campaign.plan.retries)

    def _note(self, assignment: Assignment, failure: Failure) -> None:
        self._failures[assignment.cell.score_name] = failure
        self._tries[assignment.cell.score_name] += 1
        self._advance(done=0)

    def _advance(self, done: int) -> None:
        self._done += done
        self._work.progress(done=self._done, total=self._campaign.plan.size, failed=len(self._failures))


def _rank(plan: Plan, store: CampaignStore, failures: dict[str, Failure]) -> Outcome:
    lost = Failure("Its score was damaged while the campaign ran.")
    result = ranked(
        Row(
            data=cell.data,
            scored_on="training" if cell.subject.scored == cell.subject.fitted else "validation",
            kind=cell.kind,
            settings=cell.chosen,
            cell=cell_folder(cell),
            **(
                asdict(store.with_warnings(cell, score))
                if score
                else {"failure": failures.get(cell.score_name, lost).message}
            ),
        )
        for cell, score in store.scores(plan)
    )
    store.publish(result)
    return replace(Outcome.of(result), run=store.run.location)
