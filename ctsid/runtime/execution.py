"""Where and how a job runs. None of this changes its result."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from numbers import Integral

from msgspec import Struct

from ctsid.errors import InputError
from ctsid.runtime.arithmetic import job_arithmetic
from ctsid.runtime.local_pool import LocalPool
from ctsid.runtime.progress import terminal_progress
from ctsid.runtime.runs import Checkpoints
from ctsid.runtime.stages import RunStages
from ctsid.work import Outcome, Work

MAX_WORKERS = 1024


class Execution(Struct, frozen=True):
    workers: int | None = None
    scheduler: str | None = None
    prefect: bool = False
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.workers is None:
            return
        if self.scheduler:
            raise InputError("Give workers or a scheduler, not both: a scheduler brings its own workers.")
        if not isinstance(self.workers, Integral) or not 0 <= self.workers <= MAX_WORKERS:
            raise InputError(f"workers must be a whole number from 0 to {MAX_WORKERS}, not {self.workers!r}.")

    @property
    def orchestrated(self) -> bool:
        return self.prefect or bool(os.environ.get("PREFECT_API_URL"))

    @contextmanager
    def pool(self) -> Iterator[Work]:
        """The workers. An unreachable scheduler is refused here, before anything is stored."""
        if self.scheduler:
            from ctsid.runtime.remote_pool import RemotePool

            with closing(RemotePool(self.scheduler)) as pool:
                yield pool
        elif self.workers == 0:
            yield Work()
        else:
            yield LocalPool(None if self.workers is None else int(self.workers))

    def perform(
        self, name: str, pool: Work, commits: Checkpoints | None, pipeline: Callable[[RunStages], Outcome]
    ) -> Outcome:
        """Run a pipeline, as the Prefect flow `name` if orchestrated."""
        progress = terminal_progress(self.progress)
        with job_arithmetic(commits.vector_bytes if commits else 0):
            if not self.orchestrated:
                return pipeline(RunStages(pool, commits, progress))
            from ctsid.runtime.orchestration import TaskStages, in_flow

            return in_flow(name, progress, lambda: pipeline(TaskStages(pool, commits, progress)))
