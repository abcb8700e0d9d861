"""The width of the vectors that kernels are written on.

A vector's lanes share their steps, so the width decides a batch's numbers. A job therefore has one width
wherever it is computed: LLVM splits a vector that is too wide for the processor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ctsid.tracing import machine

_NARROWEST = 32
_of_job = ContextVar("vector_bytes", default=0)


def vector_bytes() -> int:
    """The running job's, or else what suits this processor."""
    return _of_job.get() or max(machine.vector_bytes(), _NARROWEST)


@contextmanager
def vectors_of(size: int) -> Iterator[None]:
    """For this thread. A size of zero leaves the choice to the processor."""
    token = _of_job.set(size)
    try:
        yield
    finally:
        _of_job.reset(token)
