"""A kernel as an LLVM function on vectors, with a lane for each particle."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir

from ctsid.tracing.program import Kind, Precision, Program, Real, Value

_COUNT, _DOUBLE, _TRUTH = ir.IntType(64), ir.DoubleType(), ir.IntType(1)
_ARGUMENTS = {
    "count": _COUNT,
    "scalar": _DOUBLE,
    "counts": _COUNT.as_pointer(),
    "reals": _DOUBLE.as_pointer(),
}
_FUSED = ("contract",)
_KEYWORDS = {"and": "and_", "or": "or_"}


class VectorProgram(Program):
    def __init__(self, kinds: Sequence[str], lanes: int, precision: Precision, name: str = "kernel") -> None:
        self._lanes, self.module = lanes, ir.Module()
        self._types = {
            Kind.COUNT: _COUNT,
            Kind.SCALAR: _DOUBLE,
            Kind.NARROW: ir.VectorType(ir.FloatType(), lanes),
            Kind.WIDE: ir.VectorType(_DOUBLE, lanes),
            Kind.FLAG: _TRUTH,
            Kind.MASK: ir.VectorType(_TRUTH, lanes),
        }
        signature = ir.FunctionType(ir.VoidType(), [_ARGUMENTS[kind] for kind in kinds])
        self._function = ir.Function(self.module, signature, name)
        self._allocator, self.builder = (ir.IRBuilder(self._function.append_basic_block()) for _ in range(2))
        self._first_lane = ir.VectorType(ir.IntType(32), lanes)([0] * lanes)
        for raw, kind in zip(self._function.args, kinds, strict=True):
            if kind.endswith("s"):
                raw.add_attribute("noalias")
        super().__init__(kinds, self._function.args, precision)

    def finished(self) -> str:
        self._allocator.branch(self._function.blocks[1])
        self.builder.ret_void()
        # Without a frame pointer the stack is not realigned, and spilled vectors straddle cache lines.
        return str(self.module).replace("\n{", ' "frame-pointer"="all" "stackrealign" alignstack(64) {', 1)

    def each_lane(self, particles: Value, groups: int) -> AbstractContextManager[Value]:
        return self.each(0, particles, groups * self._lanes)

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

    def any(self, mask: Value) -> Value:
        bits = self.builder.bitcast(mask.raw, ir.IntType(self._lanes))
        return Value(self, Kind.FLAG, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def unary(self, name: str, value: Value) -> Value:
        if name == "neg":
            return Value(self, value.kind, self.builder.fneg(value.raw, flags=_FUSED))
        raw = self.builder.not_(value.raw) if name == "not" else self._intrinsic(name, value.raw)
        return Value(self, value.kind, raw)

    def on_bits(self, value: Value, *operations: tuple[str, int]) -> Value:
        whole = _COUNT if value.kind is Kind.SCALAR else ir.VectorType(_COUNT, self._lanes)
        bits = self.builder.bitcast(value.raw, whole)
        for name, constant in operations:
            bits = getattr(self.builder, _KEYWORDS.get(name, name))(bits, self._as(constant, whole))
        return Value(self, value.kind, self.builder.bitcast(bits, value.raw.type))

    def cast(self, value: Real, kind: Kind) -> Any:
        if isinstance(value, Value) and value.kind is kind:
            return value.raw
        return self._as(value, self._types[kind])

    def combine(self, name: str, kind: Kind, left: Any, right: Any) -> Any:
        if Kind.SCALAR <= kind <= Kind.WIDE:
            return getattr(self.builder, f"f{name}")(left, right, flags=_FUSED)
        return getattr(self.builder, _KEYWORDS.get(name, name))(left, right)

    def compare(self, operator: str, kind: Kind, left: Any, right: Any) -> Any:
        compare = self.builder.icmp_signed if kind is Kind.COUNT else self.builder.fcmp_ordered
        return compare(operator, left, right)

    def select(self, condition: Any, chosen: Any, other: Any) -> Any:
        return self.builder.select(condition, chosen, other)

    def lane_range(self, wide: Any) -> tuple[Any, Any]:
        low, high = (self._intrinsic(f"vector.reduce.{name}", wide, _DOUBLE) for name in ("fmin", "fmax"))
        return low, high

    def variable(self, kind: Kind) -> Any:
        return self._allocator.alloca(self._types[kind])

    def read(self, variable: Any, kind: Kind) -> Any:
        return self.builder.load(variable)

    def write(self, variable: Any, value: Any) -> None:
        self.builder.store(value, variable)

    def load(self, array: Any, index: Any, kind: Kind) -> Any:
        return self.builder.load(self._place(array, index, kind), align=8)

    def store(self, array: Any, index: Any, wide: Any) -> None:
        self.builder.store(wide, self._place(array, index, Kind.WIDE), align=8)

    def _place(self, array: Any, index: Any, kind: Kind) -> Any:
        return self.builder.bitcast(self.builder.gep(array, [index]), self._types[kind].as_pointer())

    def _intrinsic(self, name: str, raw: Any, returned: Any = None) -> Any:
        kind = raw.type
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if hasattr(kind, "count") else "f64"
        function = self.module.globals.get(full_name := f"llvm.{name}.{suffix}") or ir.Function(
            self.module, ir.FunctionType(returned or kind, [kind]), full_name
        )
        return self.builder.call(function, [raw])

    def _as(self, value: Real, kind: Any) -> Any:
        """In this LLVM type."""
        builder, element = self.builder, getattr(kind, "element", kind)
        raw = (
            value.raw
            if isinstance(value, Value)
            else element(int(value) if isinstance(element, ir.IntType) else float(value))
        )
        if isinstance(raw.type, ir.VectorType):
            return (builder.fpext if element == _DOUBLE else builder.fptrunc)(raw, kind)
        if raw.type != element:
            raw = (builder.sitofp if raw.type == _COUNT else builder.fptrunc)(raw, element)
        if element is kind:
            return raw
        first = builder.insert_element(kind(ir.Undefined), raw, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, self._first_lane)
