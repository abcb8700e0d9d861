"""How numba compiles the swarms and the exact search."""

from functools import partial
from typing import Any

from numba import njit

from ctsid.numba_cache import cached

# Each wrapper that is left out shortens the first compile.
_compiled: Any = partial(njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)

# These two fast-math flags let sums vectorise and, unlike the others, keep NaN checks alive.
kernel = cached(_compiled, fastmath={"contract", "reassoc"})

# Sums keep their order, so that loops of a few steps are not vectorised at a loss.
scalar_kernel = cached(_compiled, fastmath={"contract"})

# For bare routines that only kernels call, and that are cached as a part of them.
subroutine = _compiled(fastmath={"contract", "reassoc"}, _nrt=False, no_cpython_wrapper=True)

# For small routines in a kernel's innermost loop, where a call would cost more than the work.
inlined = njit(inline="always")
