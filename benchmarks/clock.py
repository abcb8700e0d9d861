"""A stopwatch on the time spent in compiled kernels, and a count of their compiles."""

import threading
import time
from collections.abc import Callable
from typing import Any

_NUMBA_JOBS = ("sweep", "campaign")
"""Only these load numba, so watching it in others would lengthen them."""


def compile_counter(command: str) -> Callable[[], int]:
    """The functions compiled from now on, by the engine, the traced loops and numba."""
    from ctsid.tracing import machine

    compiles: list[object] = []
    machine_code = machine.machine_code
    machine.machine_code = lambda *given: compiles.append(None) or machine_code(*given)
    if command not in _NUMBA_JOBS:
        return lambda: len(compiles)
    from numba.core import event

    event.register("numba:compile", listener := event.RecordingListener())
    return lambda: len(compiles) + sum(each.is_start for _, each in listener.buffer)


def kernel_clock(command: str) -> Callable[[], float]:
    """Seconds from now on in compiled functions, without compiling or loading them.

    The BLAS and LAPACK calls that run along a NARMAX record count too, but no other NumPy.
    """
    from ctsid.tracing import calling, machine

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

    def loaded(*arguments: Any, **options: Any) -> Callable[..., Any]:
        clocked = timed(kernel := machine.loaded(*arguments, **options), 1)
        # A traced fit enters the kernel by its address, and is itself timed.
        clocked._as_parameter_ = kernel
        return clocked

    calling.loaded = loaded
    if command in _NUMBA_JOBS:
        from numba.core.registry import CPUDispatcher

        CPUDispatcher.__call__ = timed(CPUDispatcher.__call__, 1)
        CPUDispatcher._compile_for_args = timed(CPUDispatcher._compile_for_args, -1)
    if command not in ("narmax", "sweep"):
        from ctsid.engine import compiling

        compiling.loaded = loaded
    if command in ("narmax", "sweep", "campaign"):
        from ctsid.discrete import linearising
        from ctsid.proposers.narmax import screening

        linearising.triangle, screening._gains = timed(linearising.triangle, 1), timed(screening._gains, 1)
    return lambda: sum(spans)
