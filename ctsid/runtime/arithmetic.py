"""How a job computes, alike in the driver and in every worker."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ctsid.runtime.blas import single_threaded_blas
from ctsid.tracing.lanes import vectors_of


@contextmanager
def job_arithmetic(vector_bytes: int) -> Iterator[None]:
    """Candidates overflow and diverge all the time, and are judged by their values: NumPy need not warn."""
    with single_threaded_blas(), vectors_of(vector_bytes), np.errstate(all="ignore"):
        yield
