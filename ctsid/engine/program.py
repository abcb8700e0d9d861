"""Python arithmetic recorded as a vectorised LLVM function.

The solvers and the filter are ordinary Python on `Value`s. Running them once writes the kernel. A plain
number stays a number, so the zeros and ones of a sparse Jacobian cost nothing.

A value is a count (int64), a scalar that all particles share (float64), or a vector with a lane for each
particle. Mixing them promotes in that order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from llvmlite import ir

Precision = Literal["float64", "float32"]
Real = Any
"""A `Value` or a plain number."""

_COUNT, _DOUBLE = ir.IntType(64), ir.DoubleType()
_ARGUMENTS = {
    "count": _COUNT,
    "scalar": _DOUBLE,
    "counts": _COUNT.as_pointer(),
    "reals": _DOUBLE.as_pointer(),
}
_FUSED = ("contract",)


def _is(value: Real, number: float) -> bool:
    return not isinstance(value, Value) and value == number


class Value:
    __slots__ = ("program", "raw")

    def __init__(self, program: "Program", raw: Any) -> None:
        self.program, self.raw = program, raw

    def __add__(self, other: Real) -> Real:
        return self if _is(other, 0) else self.program.arithmetic("add", self, other)

    def __sub__(self, other: Real) -> Real:
        return self if _is(other, 0) else self.program.arithmetic("sub", self, other)

    def __rsub__(self, other: Real) -> Real:
        return -self if _is(other, 0) else self.program.arithmetic("sub", other, self)

    def __mul__(self, other: Real) -> Real:
        if _is(other, 0) or _is(other, 1):
            return self if other else other
        return self.program.arithmetic("mul", self, other)

    def __truediv__(self, other: Real) -> Real:
        return self.program.arithmetic("div", self, other) if isinstance(other, Value) else self * (1 / other)

    def __rtruediv__(self, other: Real) -> Real:
        return other if _is(other, 0) else self.program.arithmetic("div", other, self)

    def __neg__(self) -> "Value":
        return Value(self.program, self.program.builder.fneg(self.raw, flags=_FUSED))

    def __abs__(self) -> "Value":
        return self.program.intrinsic("fabs", self)

    # Every comparison with NaN is false.
    def __lt__(self, other: Real) -> "Value":
        return self.program.compared("<", self, other)

    def __le__(self, other: Real) -> "Value":
        return self.program.compared("<=", self, other)

    def __gt__(self, other: Real) -> "Value":
        return self.program.compared(">", self, other)

    def __ge__(self, other: Real) -> "Value":
        return self.program.compared(">=", self, other)

    def __and__(self, other: Real) -> "Value":
        return Value(self.program, self.program.builder.and_(*self.program.alike(self, other)))

    def __or__(self, other: Real) -> "Value":
        return Value(self.program, self.program.builder.or_(*self.program.alike(self, other)))

    def __invert__(self) -> "Value":
        return Value(self.program, self.program.builder.not_(self.raw))

    def __bool__(self) -> bool:
        raise TypeError("A value is known only when the kernel runs: branch with `Program.when`.")

    def is_number(self) -> "Value":
        return self.program.compared("==", self, self)

    __radd__, __rmul__ = __add__, __mul__


class Cell:
    """A variable, for values that change in a loop or a branch."""

    def __init__(self, program: "Program", kind: Any, initial: Real) -> None:
        self._program, self._kind = program, kind
        self._place = program.allocator.alloca(kind)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._program, self._program.builder.load(self._place))

    @value.setter
    def value(self, value: Real) -> None:
        self._program.builder.store(self._program.cast(value, self._kind), self._place)


class Array:
    """An argument in memory. Reals are stored as float64, whatever the lanes' precision."""

    def __init__(self, program: "Program", raw: Any) -> None:
        self._program, self._raw = program, raw

    def __getitem__(self, index: Real) -> Value:
        return Value(self._program, self._program.builder.load(self._place(index)))

    def lanes(self, index: Real) -> Value:
        return Value(self._program, self._program.cast(self.wide_lanes(index), self._program.vector))

    def wide_lanes(self, index: Real) -> Value:
        """Always in float64, for sums along a record."""
        return Value(self._program, self._program.builder.load(self._lanes_place(index), align=8))

    def set_lanes(self, index: Real, value: Real) -> None:
        program = self._program
        program.builder.store(program.cast(value, program.wide), self._lanes_place(index), align=8)

    def _place(self, index: Real) -> Any:
        return self._program.builder.gep(self._raw, [self._program.cast(index, _COUNT)])

    def _lanes_place(self, index: Real) -> Any:
        return self._program.builder.bitcast(self._place(index), self._program.wide.as_pointer())


class Program:
    """A function called `kernel`. `kinds` gives each argument: count, scalar, counts or reals."""

    def __init__(self, kinds: Sequence[str], lanes: int, precision: Precision) -> None:
        self.lanes, self.module = lanes, ir.Module()
        self.wide = ir.VectorType(_DOUBLE, lanes)
        self.vector = self.wide if precision == "float64" else ir.VectorType(ir.FloatType(), lanes)
        signature = ir.FunctionType(ir.VoidType(), [_ARGUMENTS[kind] for kind in kinds])
        self._function = ir.Function(self.module, signature, "kernel")
        self.allocator, self.builder = (ir.IRBuilder(self._function.append_basic_block()) for _ in range(2))
        self._first_lane = ir.VectorType(ir.IntType(32), lanes)([0] * lanes)
        self.arguments: list[Any] = []
        for raw, kind in zip(self._function.args, kinds, strict=True):
            if kind.endswith("s"):
                raw.add_attribute("noalias")
            self.arguments.append(Array(self, raw) if kind.endswith("s") else Value(self, raw))

    def finished(self) -> str:
        self.allocator.branch(self._function.blocks[1])
        self.builder.ret_void()
        # Without a frame pointer the stack is not realigned, and spilled vectors straddle cache lines.
        return str(self.module).replace("\n{", ' "frame-pointer"="all" "stackrealign" alignstack(64) {', 1)

    def count_cell(self, initial: Real) -> Cell:
        return Cell(self, _COUNT, initial)

    def scalar_cell(self, initial: Real) -> Cell:
        return Cell(self, _DOUBLE, initial)

    def cell(self, initial: Real) -> Cell:
        return Cell(self, self.vector, initial)

    def wide_cell(self, initial: Real) -> Cell:
        return Cell(self, self.wide, initial)

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self._function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def each(self, start: Real, stop: Real, stride: int = 1) -> Iterator[Value]:
        index = self.count_cell(start)
        with self.repeat_while(lambda: index.value < stop):
            yield index.value
            index.value += stride

    def where(self, condition: Value | bool, chosen: Real, other: Real) -> Real:
        if not isinstance(condition, Value):
            return chosen if condition else other
        least = self.vector if isinstance(condition.raw.type, ir.VectorType) else _COUNT
        return Value(self, self.builder.select(condition.raw, *self.alike(chosen, other, least)))

    def at_least(self, value: Real, low: Real) -> Real:
        """A NaN in `value` passes on, which is how a divergence gets noticed."""
        return self.where(value < low, low, value)

    def at_most(self, value: Real, high: Real) -> Real:
        return self.where(value > high, high, value)

    def any(self, mask: Value) -> Value:
        bits = self.builder.bitcast(mask.raw, ir.IntType(self.lanes))
        return Value(self, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def extremes(self, value: Real) -> tuple[Real, Real]:
        """The least and the greatest lane."""
        if not (isinstance(value, Value) and isinstance(value.raw.type, ir.VectorType)):
            return value, value
        wide = Value(self, self.cast(value, self.wide))
        low, high = (self.intrinsic(f"vector.reduce.{name}", wide, _DOUBLE) for name in ("fmin", "fmax"))
        return low, high

    def intrinsic(self, name: str, value: Value, returned: Any = None) -> Value:
        kind = value.raw.type
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if hasattr(kind, "count") else "f64"
        function = self.module.globals.get(full_name := f"llvm.{name}.{suffix}") or ir.Function(
            self.module, ir.FunctionType(returned or kind, [kind]), full_name
        )
        return Value(self, self.builder.call(function, [value.raw]))

    def on_bits(self, value: Value, *operations: tuple[str, int]) -> Value:
        """Integer operations with constants, such as ("shl", 52), on a float64's bits."""
        kind = value.raw.type
        whole = ir.VectorType(_COUNT, self.lanes) if isinstance(kind, ir.VectorType) else _COUNT
        bits = self.builder.bitcast(value.raw, whole)
        for name, constant in operations:
            bits = getattr(self.builder, name)(bits, self.cast(constant, whole))
        return Value(self, self.builder.bitcast(bits, kind))

    def in_float64(self, function: Callable[[Value], Value], value: Value) -> Value:
        if value.raw.type != self.vector:
            return function(value)
        return Value(self, self.cast(function(Value(self, self.cast(value, self.wide))), self.vector))

    def arithmetic(self, name: str, left: Real, right: Real) -> Value:
        a, b = self.alike(left, right)
        if a.type == _COUNT:
            return Value(self, getattr(self.builder, name)(a, b))
        return Value(self, getattr(self.builder, f"f{name}")(a, b, flags=_FUSED))

    def compared(self, operator: str, left: Real, right: Real) -> Value:
        a, b = self.alike(left, right)
        compare = self.builder.icmp_signed if a.type == _COUNT else self.builder.fcmp_ordered
        return Value(self, compare(operator, a, b))

    def alike(self, left: Real, right: Real, least: Any = _COUNT) -> tuple[Any, Any]:
        kinds = [
            v.raw.type if isinstance(v, Value) else _COUNT if type(v) is int else _DOUBLE
            for v in (left, right)
        ]
        kind = max(*kinds, least, key=self._rank)
        return self.cast(left, kind), self.cast(right, kind)

    def _rank(self, kind: Any) -> int:
        if isinstance(kind, ir.VectorType):
            return 3 if isinstance(kind.element, ir.DoubleType) else 2
        return isinstance(kind, ir.DoubleType)

    def cast(self, value: Real, kind: Any) -> Any:
        builder, element = self.builder, getattr(kind, "element", kind)
        raw = value.raw if isinstance(value, Value) else element(value if element == _COUNT else float(value))
        if raw.type == kind:
            return raw
        if isinstance(raw.type, ir.VectorType):
            return (builder.fpext if kind == self.wide else builder.fptrunc)(raw, kind)
        if raw.type != element:
            raw = (builder.sitofp if raw.type == _COUNT else builder.fptrunc)(raw, element)
        if element is kind:
            return raw
        first = builder.insert_element(kind(ir.Undefined), raw, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, self._first_lane)
