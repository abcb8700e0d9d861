"""Loops over arrays, written with `Value`s, as one LLVM function.

Numba takes about ten times as long to compile the same loop. So the loops that every job needs are written
this way, and a first use costs little more than a repeat.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ctsid.tracing.function_text import Raw
from ctsid.tracing.program import Kind, Real, Value
from ctsid.tracing.vector_program import ARGUMENTS, VectorProgram

ELEMENTS = {"float64": "double", "int64": "i64", "uint32": "i32", "bool": "i8"}
_KINDS = {"float64": Kind.SCALAR, "int64": Kind.COUNT, "uint32": Kind.COUNT, "bool": Kind.FLAG}


class Table:
    """An array. Fewer indices than axes give a view.

    Only a plain negative number counts from the end, and no index is checked.
    """

    __iter__ = None
    """Python would otherwise go on indexing for ever."""

    def __init__(
        self, loops: "Loops", dtype: str, address: Raw, shape: Sequence[Value], strides: Sequence[Value]
    ) -> None:
        """`strides` are in bytes, and leave out the last axis if that is contiguous."""
        self._loops, self._dtype, self.address = loops, dtype, address
        self.shape, self._strides = tuple(shape), tuple(strides)

    @property
    def length(self) -> Value:
        return self.shape[0]

    def __getitem__(self, indices: Any) -> Any:
        loops, indices = self._loops, indices if isinstance(indices, tuple) else (indices,)
        if (used := len(indices)) < len(self.shape):
            return Table(loops, self._dtype, self._start(indices), self.shape[used:], self._strides[used:])
        text, element, place = loops.text, ELEMENTS[self._dtype], self._place(indices)
        raw = text.loaded(f"load {element}, {element}* {place}", place)
        if self._dtype == "bool":
            raw = text.pure(f"icmp ne i8 {raw}, 0", raw)
        elif self._dtype == "uint32":
            raw = text.pure(f"zext i32 {raw} to i64", raw)
        return Value(loops, _KINDS[self._dtype], raw)

    def __setitem__(self, indices: Any, value: Real) -> None:
        text, element = self._loops.text, ELEMENTS[self._dtype]
        raw = self._loops.cast(value, _KINDS[self._dtype])
        raw = text.pure(f"zext i1 {raw} to i8", raw) if self._dtype == "bool" else raw
        place = self._place(indices if isinstance(indices, tuple) else (indices,))
        text.statement(f"store {element} {raw}, {element}* {place}", raw, place)

    def _start(self, indices: Sequence[Real]) -> Raw:
        offset = sum(self._index(axis, index) * self._strides[axis] for axis, index in enumerate(indices))
        return self._moved(self.address, "i8", offset)

    def _place(self, indices: Sequence[Real]) -> Raw:
        element, strided = ELEMENTS[self._dtype], len(self._strides)
        start = self._start(indices[:strided])
        place = self._loops.text.pure(f"bitcast i8* {start} to {element}*", start)
        return place if strided == len(indices) else self._moved(place, element, self._index(-1, indices[-1]))

    def _moved(self, address: Raw, element: str, offset: Real) -> Raw:
        steps = self._loops.cast(offset, Kind.COUNT)
        return self._loops.text.pure(
            f"getelementptr inbounds {element}, {element}* {address}, i64 {steps}", address, steps
        )

    def _index(self, axis: int, index: Real) -> Real:
        return self.shape[axis] + index if isinstance(index, int) and index < 0 else index


class Loops(VectorProgram):
    """A program without lanes: its values are counts, scalars and flags.

    Its `kernel` takes all arguments packed as 8-byte words, since ctypes is slow to pass dozens.
    """

    _HEAD = "define internal void @body"

    def __init__(self, kinds: Sequence[str]) -> None:
        super().__init__(kinds, 1, "float64")
        self._words = [ARGUMENTS[kind] for kind in kinds]

    def finished(self) -> str:
        lines = ["define void @kernel(i64* %words) {"]
        for index, type_ in enumerate(self._words):
            lines += (
                f"%word{index} = getelementptr i64, i64* %words, i64 {index}",
                f"%place{index} = bitcast i64* %word{index} to {type_}*",
                f"%a{index} = load {type_}, {type_}* %place{index}, align 1",
            )
        arguments = ", ".join(f"{type_} %a{index}" for index, type_ in enumerate(self._words))
        return "\n".join([*lines, f"call void @body({arguments})", "ret void", "}", super().finished()])

    def table(self, dtype: str, array: Any, shape: Sequence[Value], strides: Sequence[Value]) -> Table:
        """From one of `arguments`."""
        address = self.text.pure(f"bitcast double* {array.raw} to i8*", array.raw)
        return Table(self, dtype, address, shape, strides)

    def range(self, *ends: Real) -> Iterator[Value]:
        """For `for`, with a stop or a start and a stop. The body is run once, and must not leave early."""
        with self.each(*(ends if len(ends) == 2 else (0, *ends))) as index:
            yield index

    def backwards(self, stop: Real) -> Iterator[Value]:
        for index in self.range(stop):
            yield stop - 1 - index

    def clear(self, table: Table) -> None:
        for index in self.range(table.length):
            if len(table.shape) > 1:
                self.clear(table[index])
            else:
                table[index] = 0.0

    def cases(self, value: Value, *numbers: int) -> Iterator[int | None]:
        """For `for`: each number in turn and then None for all others, as branches of which one is taken."""
        if not numbers:
            yield None
            return
        with self.when(first := value.equals(numbers[0])):
            yield numbers[0]
        with self.when(~first):
            yield from self.cases(value, *numbers[1:])

    def function(self, name: str, *arguments: Value) -> Value:
        """sin, cos, exp, log, pow or tanh, from the C library."""
        # Older versions of LLVM have no tanh of their own.
        symbol = name if name == "tanh" else f"llvm.{name}.f64"
        raws = [self.cast(argument, Kind.SCALAR) for argument in arguments]
        return Value(self, Kind.SCALAR, self.called(symbol, Kind.SCALAR, Kind.SCALAR, *raws))

    def call(self, address: Value, *arguments: Any) -> None:
        """The compiled function at that address, which returns nothing. It takes a table by its address."""
        types, raws = zip(*map(self._passed, arguments), strict=True)
        function = self.text.pure(f"inttoptr i64 {address.raw} to void ({', '.join(types)})*", address.raw)
        typed = ", ".join(f"{type_} {raw}" for type_, raw in zip(types, raws, strict=True))
        self.text.statement(f"call void {function}({typed})", function, *raws)

    def _passed(self, argument: Any) -> tuple[str, Raw]:
        if isinstance(argument, Table):
            return "i8*", argument.address
        kind = argument.kind if isinstance(argument, Value) else Kind.COUNT
        return "i64" if kind is Kind.COUNT else "double", self.cast(argument, kind)

    # These have NumPy's names, so that one formula serves arrays and traced values.
    def log(self, value: Value) -> Value:
        return self.function("log", value)

    def exp(self, value: Value) -> Value:
        return self.function("exp", value)

    def sqrt(self, value: Value) -> Value:
        return self.unary("sqrt", value)
