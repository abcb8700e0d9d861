"""The names that a card's kernel uses. Numba's simulator lacks CUDA's library, so NumPy stands in there."""

from collections.abc import Callable
from math import fabs, inf, nan

import numpy as np
from numba import config, cuda
from numpy import float32, float64, int64, uint64

__all__ = [
    "bits_of",
    "cuda",
    "fabs",
    "float32",
    "float64",
    "floor",
    "from_bits",
    "inf",
    "int64",
    "nan",
    "sqrt",
    "uint64",
]

if getattr(config, "ENABLE_CUDASIM", False):
    floor: Callable[[float64], float64] = np.floor
    sqrt: Callable[[float64], float64] = np.sqrt

    def bits_of(value: float64) -> int64:
        return value.view(int64)

    def from_bits(bits: int64) -> float64:
        return bits.view(float64)
else:
    from numba.cuda import libdevice

    floor, sqrt = libdevice.floor, libdevice.sqrt
    bits_of, from_bits = libdevice.double_as_longlong, libdevice.longlong_as_double
