"""A stopwatch on the time spent in compiled kernels."""

import threading
import time
from collections.abc import Callable
from typing import Any


def kernel_clock(command: str = "identify") -> Callable[[], float]:
    """Seconds from now on in the engine's kernels and numba's functions, without compiling or loading them.

    The BLAS and LAPACK calls that run along a NARMAX record count too, but no other NumPy.
    """
    from numba.core.registry import CPUDispatcher

    spans: list[float] = []
    open_spans = threading.local()

    def timed(function: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            signs = vars(open_spans).setdefault("signs", set())
            if sign in signs:
                return function(*arguments, **options)
            signs.add(sign)
            began = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                spans.append(sign * (time.perf_counter() - began))
                signs.remove(sign)

        return call

    CPUDispatcher.__call__ = timed(CPUDispatcher.__call__, 1)
    CPUDispatcher._compile_for_args = timed(CPUDispatcher._compile_for_args, -1)
    if command not in ("narmax", "sweep"):
        from ctsid.engine import compiling, simulator

        simulator.compiled = lambda design: timed(compiling.compiled(design), 1)
    if command in ("narmax", "sweep", "campaign"):
        from ctsid.discrete import linearising
        from ctsid.discrete.auto import screening

        linearising.triangle, screening._gains = timed(linearising.triangle, 1), timed(screening._gains, 1)
    return lambda: sum(spans)
