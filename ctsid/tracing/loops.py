"""Loops over arrays, written with `Value`s, as one LLVM function.

Numba takes about ten times as long to compile the same loop. So the loops that every job needs are written
this way, and a first use costs little more than a repeat.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from ctsid.tracing.program import Kind, Real, Value
from ctsid.tracing.vector_program import VectorProgram

ELEMENTS = {
    "float64": ir.DoubleType(),
    "int64": ir.IntType(64),
    "uint32": ir.IntType(32),
    "bool": ir.IntType(8),
}
_KINDS = {"float64": Kind.SCALAR, "int64": Kind.COUNT, "uint32": Kind.COUNT, "bool": Kind.FLAG}
_BYTES = ir.IntType(8).as_pointer()


class Table:
    """An array. Fewer indices than axes give a view.

    Only a plain negative number counts from the end, and no index is checked.
    """

    __iter__ = None
    """Python would otherwise go on indexing for ever."""

    def __init__(
        self, loops: "Loops", dtype: str, address: Any, shape: Sequence[Value], strides: Sequence[Value]
    ) -> None:
        """`strides` are in bytes, and leave out the last axis if that is contiguous."""
        self._loops, self._dtype, self._address = loops, dtype, address
        self.shape, self._strides = tuple(shape), tuple(strides)

    @property
    def length(self) -> Value:
        return self.shape[0]

    def __getitem__(self, indices: Any) -> Any:
        loops, indices = self._loops, indices if isinstance(indices, tuple) else (indices,)
        if (used := len(indices)) < len(self.shape):
            return Table(loops, self._dtype, self._start(indices), self.shape[used:], self._strides[used:])
        raw = loops.builder.load(self._place(indices))
        if self._dtype == "bool":
            raw = loops.builder.icmp_unsigned("!=", raw, raw.type(0))
        elif self._dtype == "uint32":
            raw = loops.builder.zext(raw, ELEMENTS["int64"])
        return Value(loops, _KINDS[self._dtype], raw)

    def __setitem__(self, indices: Any, value: Real) -> None:
        loops, raw = self._loops, self._loops.cast(value, _KINDS[self._dtype])
        raw = loops.builder.zext(raw, ELEMENTS["bool"]) if self._dtype == "bool" else raw
        loops.builder.store(raw, self._place(indices if isinstance(indices, tuple) else (indices,)))

    def _start(self, indices: Sequence[Real]) -> Any:
        offset = sum(self._index(axis, index) * self._strides[axis] for axis, index in enumerate(indices))
        return self._loops.builder.gep(self._address, [self._loops.cast(offset, Kind.COUNT)], inbounds=True)

    def _place(self, indices: Sequence[Real]) -> Any:
        builder, strided = self._loops.builder, len(self._strides)
        place = builder.bitcast(self._start(indices[:strided]), ELEMENTS[self._dtype].as_pointer())
        if strided == len(indices):
            return place
        return builder.gep(place, [self._loops.cast(self._index(-1, indices[-1]), Kind.COUNT)], inbounds=True)

    def _index(self, axis: int, index: Real) -> Real:
        return self.shape[axis] + index if isinstance(index, int) and index < 0 else index


class Loops(VectorProgram):
    """A program without lanes: its values are counts, scalars and flags.

    Its `kernel` takes all arguments packed as 8-byte words, since ctypes is slow to pass dozens.
    """

    def __init__(self, kinds: Sequence[str]) -> None:
        super().__init__(kinds, 1, "float64", "body")
        self._function.linkage = "internal"

    def finished(self) -> str:
        signature = ir.FunctionType(ir.VoidType(), [ELEMENTS["int64"].as_pointer()])
        entry = ir.Function(self.module, signature, "kernel")
        builder, words = ir.IRBuilder(entry.append_basic_block()), []
        for index, argument in enumerate(self._function.args):
            place = builder.gep(entry.args[0], [ELEMENTS["int64"](index)])
            words.append(builder.load(builder.bitcast(place, argument.type.as_pointer()), align=1))
        builder.call(self._function, words)
        builder.ret_void()
        return super().finished()

    def table(self, dtype: str, array: Any, shape: Sequence[Value], strides: Sequence[Value]) -> Table:
        """From one of `arguments`."""
        return Table(self, dtype, self.builder.bitcast(array.raw, _BYTES), shape, strides)

    def range(self, *ends: Real) -> Iterator[Value]:
        """For `for`, with a stop or a start and a stop. The body is run once, and must not leave early."""
        with self.each(*(ends if len(ends) == 2 else (0, *ends))) as index:
            yield index

    def backwards(self, stop: Real) -> Iterator[Value]:
        for index in self.range(stop):
            yield stop - 1 - index

    def cases(self, value: Value, *numbers: int) -> Iterator[int | None]:
        """For `for`: each number in turn and then None for all others, as branches of which one is taken."""
        if not numbers:
            yield None
            return
        with self.builder.if_else(value.equals(numbers[0]).raw) as (then, otherwise):
            with then:
                yield numbers[0]
            with otherwise:
                yield from self.cases(value, *numbers[1:])

    def function(self, name: str, *arguments: Value) -> Value:
        """sin, cos, exp, log, pow or tanh, from the C library."""
        double = ELEMENTS["float64"]
        # LLVM drops its own functions if they are not used. Older versions have no tanh.
        symbol = name if name == "tanh" else f"llvm.{name}.f64"
        function = self.module.globals.get(symbol) or ir.Function(
            self.module, ir.FunctionType(double, [double] * len(arguments)), symbol
        )
        raws = [self.cast(argument, Kind.SCALAR) for argument in arguments]
        return Value(self, Kind.SCALAR, self.builder.call(function, raws))

    def sqrt(self, value: Value) -> Value:
        return self.unary("sqrt", value)

    def combine(self, name: str, kind: Kind, left: Any, right: Any) -> Any:
        # The vectoriser needs to know that indices do not overflow.
        if kind is Kind.COUNT:
            return getattr(self.builder, name)(left, right, flags=("nsw",))
        return super().combine(name, kind, left, right)
