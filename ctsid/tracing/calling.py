"""`@traced`: a function of `Loops`, called with NumPy arrays."""

import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import addressof, c_char
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import numpy as np

from ctsid.tracing.loops import ELEMENTS, Loops
from ctsid.tracing.machine import Finish, cache_path, loaded

_NAMES = {np.dtype(name): name for name in ELEMENTS}
_FLAGS, _COUNTS = (bool, np.bool_), (int, np.integer)
_FORMATS = {"reals": "Q", "count": "q", "scalar": "d"}


class traced:
    """Compiled for each combination of arguments' types, and kept on disk. It releases the GIL.

    Arguments are arrays, numbers, and tuples of those. Results are written into arrays, which must not
    overlap another argument.
    """

    _FINISH: Finish = "vectorised"

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._kernels = function, dict[tuple[Any, ...], Callable[..., None]]()
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> None:
        self._run((), (), [], *arguments)

    def bound(self, *first: Any) -> Callable[..., None]:
        """Like `partial`, but these arguments are unpacked only once."""
        words: list[Any] = []
        return partial(self._run, first, _unpacked(first, words), words)

    def _run(self, first: tuple[Any, ...], types: tuple[Any, ...], words: list[Any], *rest: Any) -> None:
        words = words.copy()
        types += _unpacked(rest, words)
        if (kernel := self._kernels.get(types)) is None:
            kernel = self._kernels[types] = self._compiled(types, (*first, *rest))
        kernel(*words)

    def _compiled(self, types: tuple[Any, ...], arguments: Sequence[Any]) -> Callable[..., None]:
        function, kinds = self._function, list(_kinds(arguments))

        def source() -> str:
            loops = Loops(kinds)
            words = iter(loops.arguments)
            function(loops, *(_rebuilt(loops, argument, words) for argument in arguments))
            return loops.finished()

        path = cache_path(
            (function.__module__, function.__qualname__, types), Path(function.__code__.co_filename), ".o"
        )
        kernel = loaded(path, ["counts"], source, self._FINISH)
        pack = struct.Struct("".join(_FORMATS[kind] for kind in kinds)).pack
        return lambda *words: kernel(pack(*words))


class traced_briefly(traced):
    """For loops too short to repay vectorising, which would double the time of their first use."""

    _FINISH: Finish = "optimised"


def _unpacked(arguments: Sequence[Any], words: list[Any]) -> tuple[Any, ...]:
    """Their types. What the compiled function takes is added to `words`."""
    types: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            strides = _strides(argument)
            words += address(argument), *argument.shape, *strides
            types.append((_NAMES[argument.dtype], argument.ndim, len(strides)))
        elif isinstance(argument, tuple):
            types.append(_unpacked(argument, words))
        else:
            types.append(kind := _number_type(argument))
            words.append(float(argument) if kind == "scalar" else int(argument))
    return tuple(types)


def address(array: np.ndarray) -> int:
    """Through the buffer where that works, which takes a third of the time."""
    flags = array.flags
    quick = flags.c_contiguous and flags.writeable and array.size
    return addressof(c_char.from_buffer(array.data)) if quick else array.ctypes.data


def _strides(array: np.ndarray) -> tuple[int, ...]:
    """Without the last if that axis is contiguous, so that loops along it can be vectorised."""
    strides = array.strides
    return strides[:-1] if strides[-1] == array.itemsize or array.shape[-1] < 2 or not array.size else strides


def _number_type(number: Any) -> str:
    return "flag" if isinstance(number, _FLAGS) else "count" if isinstance(number, _COUNTS) else "scalar"


def _kinds(arguments: Sequence[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            yield from ("reals", *["count"] * (argument.ndim + len(_strides(argument))))
        elif isinstance(argument, tuple):
            yield from _kinds(argument)
        else:
            yield "scalar" if _number_type(argument) == "scalar" else "count"


def _rebuilt(loops: Loops, argument: Any, words: Iterator[Any]) -> Any:
    """The argument, of the program's values."""
    if isinstance(argument, np.ndarray):
        array, *sizes = (next(words) for _ in range(1 + argument.ndim + len(_strides(argument))))
        return loops.table(_NAMES[argument.dtype], array, sizes[: argument.ndim], sizes[argument.ndim :])
    if isinstance(argument, tuple):
        return tuple.__new__(type(argument), [_rebuilt(loops, field, words) for field in argument])
    return next(words) > 0 if _number_type(argument) == "flag" else next(words)
