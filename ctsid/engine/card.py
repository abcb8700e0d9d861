"""Kernels on a CUDA card, or in numba's simulator of one."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ctsid.engine.compiling import kernel_path
from ctsid.engine.kernel import KINDS, Design, Keep
from ctsid.engine.loops import thread_source
from ctsid.engine.samples import SEGMENT_ROWS
from ctsid.numba_cache import cached
from ctsid.tracing.machine import store

_TYPES = {"count": "int64", "scalar": "float64", "counts": "int64[::1]", "reals": "float64[::1]"}
SIGNATURE = f"void({', '.join(_TYPES[kind] for kind in KINDS)})"
_THREADS = 32
"""In a block. Registers limit how many threads are resident, and small blocks spread over the whole card."""
_LEAST_BLOCKS = 128
"""Numba warns of fewer. Spare threads end at once."""
_LANE_ROWS_PER_LAUNCH = 2**28
"""Python gets control back this often, for Ctrl-C and for a display's watchdog."""
_launching = threading.Lock()
"""The simulator runs one kernel at a time."""


def is_simulated() -> bool:
    from numba import config

    return bool(getattr(config, "ENABLE_CUDASIM", False))


@cache
def why_unavailable() -> str | None:
    if is_simulated():
        return None
    if find_spec("numba_cuda") is None:
        return 'the extra cuda is not installed. In a clone of ctsid, run: pip install ".[cuda]"'
    try:
        from numba import cuda

        cuda.current_context()
    except Exception as error:  # The driver, its bindings and numba each have their own kinds.
        return f"no usable card was found ({' '.join(str(error).split()).rstrip(' .:')})"
    return None


def thread_function(design: Design) -> Callable[..., None]:
    """Its source is also kept as a file, since numba caches only a function that has one."""
    source, path = thread_source(design), kernel_path(design, ".py")
    if not os.path.exists(path):  # noqa: PTH110  `Path.exists` raises in a folder that cannot be read.
        store(path, source.encode())
    module: dict[str, Any] = {"__name__": f"ctsid_kernel_{path.stem}"}
    exec(compile(source, str(path), "exec"), module)
    return module["kernel"]


@lru_cache(maxsize=64)
def _compiled(design: Design) -> Any:
    from numba import cuda

    return cached(partial(cuda.jit, SIGNATURE))(thread_function(design))


class CardKernel:
    """A kernel with its records on the card. `arrays` and `control` are the last of `kernel.Arguments`."""

    def __init__(self, design: Design, arrays: Sequence[np.ndarray], control: Sequence[float]) -> None:
        from numba import cuda

        self._upload, self._wait = cuda.to_device, cuda.synchronize
        self._kernel, self._segments = _compiled(design), len(arrays[0])
        self._nothing = self._upload(np.zeros(1))
        self._settled = [*(self._upload(array.ravel()) for array in arrays), *map(np.float64, control)]

    def run(self, thetas: np.ndarray, own_parameters: int, memory_rows: int, wanted_rows: int) -> np.ndarray:
        """The memory's first rows at the end of the records, with a column for each particle."""
        particles = len(thetas)
        length = max(_LANE_ROWS_PER_LAUNCH // (SEGMENT_ROWS * particles), 1)
        grid = max(math.ceil(particles / _THREADS), _LEAST_BLOCKS), _THREADS
        if is_simulated():
            grid = particles, 1
            # Its arithmetic is NumPy's, in threads that `errstate` does not reach.
            warnings.filterwarnings("ignore", category=RuntimeWarning, module="ctsid_kernel_")
        with _launching:
            table = self._upload(np.ascontiguousarray(thetas.T, float).ravel())
            memory = self._upload(np.zeros(memory_rows * particles))
            for first in range(0, self._segments, length):
                counts = particles, Keep.NOTHING, first, min(first + length, self._segments), own_parameters
                self._kernel[grid](table, memory, self._nothing, *map(np.int64, counts), *self._settled)
                self._wait()
            return memory[: wanted_rows * particles].copy_to_host().reshape(wanted_rows, particles)
