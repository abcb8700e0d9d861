"""SciPy's BLAS, called from a traced loop."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Value


class Gram(NamedTuple):
    """Room for the products of a matrix's columns with each other."""

    matrix: Any
    address: Any
    counts: Any
    """Fortran takes arguments by address. A short integer or a letter is a long one's first bytes."""
    one: Any

    @classmethod
    def of(cls, columns: int) -> "Gram":
        counts = np.array([[ord("N")], [ord("T")], [columns], [0]], np.int64)
        return cls(np.empty((columns, columns)), _dgemm(), counts, np.ones(1))

    def fill(self, loops: Loops, parts: Sequence[Table], rows: Value) -> None:
        """With the sum over so many rows of each part, which must be contiguous."""
        plain, transposed, columns, length = (self.counts[number] for number in range(4))
        length[0] = rows
        loops.clear(self.matrix)
        for part in parts:
            product = plain, transposed, columns, columns, length, self.one, part, columns, part, columns
            loops.call(self.address, *product, self.one, self.matrix, columns)


@cache
def _dgemm() -> int:
    from scipy import LowLevelCallable
    from scipy.linalg import cython_blas

    routine = LowLevelCallable.from_cython(cython_blas, "dgemm")
    unwrapped = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(
        unwrapped(("PyCapsule_GetPointer", ctypes.pythonapi))(routine.function, routine.signature.encode())
    )
