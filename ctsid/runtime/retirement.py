"""Makes a Dask worker retire on SIGTERM:  dask worker --no-nanny --preload ctsid.runtime.retirement

Dask counts every other way of leaving as a crash of the tasks that were running, and gives a task up after
four. So an autoscaler, a rolling update or a drained node could fail a healthy job.
"""

import asyncio
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Worker

_REQUEST_SECONDS = 10
"""Two requests fit into the 30 seconds between SIGTERM and SIGKILL."""


def dask_setup(worker: "Worker") -> None:
    if worker.nanny:
        return  # A nanny sends SIGTERM to a worker that has outgrown its memory, and that must count.
    dasks_own = signal.getsignal(signal.SIGTERM)

    async def leave() -> None:
        try:
            await _retire(worker)
        finally:
            # The running task has gone to another worker, so it is not waited for.
            await worker.close(executor_wait=False, reason="sigterm")

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, dasks_own)
        worker.loop.add_callback(leave)

    signal.signal(signal.SIGTERM, on_signal)


async def _retire(worker: "Worker") -> None:
    scheduler, address = worker.scheduler, worker.address
    # This hands finished results to other workers. It declines if there is none, hence the second request.
    with suppress(OSError):
        await asyncio.wait_for(scheduler.retire_workers(workers=[address], remove=False), _REQUEST_SECONDS)
    with suppress(OSError):
        leaving = scheduler.unregister(address=address, expected=True, close=False, stimulus_id="sigterm")
        await asyncio.wait_for(leaving, _REQUEST_SECONDS)
