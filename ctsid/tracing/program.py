"""Python arithmetic recorded as a kernel.

The engine's solvers and filter are ordinary Python on `Value`s. Running them once writes the kernel: for the
processor's vectors in `vector_program`, or for a card's threads in `thread_program`. A plain number stays a
number, so the zeros and ones of a sparse Jacobian cost nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import Any, Literal

Precision = Literal["float64", "float32"]
Real = Any
"""A `Value` or a plain number."""


class Kind(IntEnum):
    """Mixing two numbers, or two truths, gives the later kind."""

    COUNT = 0
    """An int64."""
    SCALAR = 1
    """A float64 that all particles share."""
    NARROW = 2
    """A float32 for each particle."""
    WIDE = 3
    """A float64 for each particle."""
    FLAG = 4
    """A truth that all particles share."""
    MASK = 5
    """A truth for each particle."""


def _is(value: Real, number: float) -> bool:
    return not isinstance(value, Value) and value == number


class Value:
    __slots__ = ("kind", "program", "raw")

    def __init__(self, program: "Program", kind: Kind, raw: Any) -> None:
        self.program, self.kind, self.raw = program, kind, raw

    def __add__(self, other: Real) -> Real:
        return self if _is(other, 0) else self.program.arithmetic("add", self, other)

    def __sub__(self, other: Real) -> Real:
        return self if _is(other, 0) else self.program.arithmetic("sub", self, other)

    def __rsub__(self, other: Real) -> Real:
        negation = _is(other, 0) and self.kind is not Kind.COUNT
        return -self if negation else self.program.arithmetic("sub", other, self)

    def __mul__(self, other: Real) -> Real:
        if _is(other, 0) or _is(other, 1):
            return self if other else other
        return self.program.arithmetic("mul", self, other)

    def __truediv__(self, other: Real) -> Real:
        return self.program.arithmetic("div", self, other) if isinstance(other, Value) else self * (1 / other)

    def __rtruediv__(self, other: Real) -> Real:
        return other if _is(other, 0) else self.program.arithmetic("div", other, self)

    def __neg__(self) -> "Value":
        return self.program.unary("neg", self)

    def __abs__(self) -> "Value":
        return self.program.unary("fabs", self)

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
        return self.program.arithmetic("and", self, other)

    def __or__(self, other: Real) -> "Value":
        return self.program.arithmetic("or", self, other)

    def __invert__(self) -> "Value":
        return self.program.unary("not", self)

    def __bool__(self) -> bool:
        raise TypeError("A value is known only when the kernel runs: branch with `Program.when`.")

    def equals(self, other: Real) -> "Value":
        return self.program.compared("==", self, other)

    def is_number(self) -> "Value":
        return self.equals(self)

    __radd__, __rmul__ = __add__, __mul__


class Cell:
    """A variable, for values that change in a loop or a branch."""

    def __init__(self, program: "Program", kind: Kind, initial: Real) -> None:
        self._program, self._kind, self._place = program, kind, program.variable(kind)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._program, self._kind, self._program.read(self._place, self._kind))

    @value.setter
    def value(self, value: Real) -> None:
        self._program.write(self._place, self._program.cast(value, self._kind))


class Array:
    """An argument in memory. Reals are stored as float64, whatever the lanes' precision."""

    def __init__(self, program: "Program", kind: Kind, raw: Any) -> None:
        self._program, self._kind, self.raw = program, kind, raw

    def __getitem__(self, index: Real) -> Value:
        return self._loaded(index, self._kind)

    def lanes(self, index: Real) -> Value:
        return self._program.converted(self.wide_lanes(index), self._program.vector)

    def wide_lanes(self, index: Real) -> Value:
        """Always in float64, for sums along a record."""
        return self._loaded(index, Kind.WIDE)

    def by_lane(self, lane: Value, width: Value) -> "Array":
        """As a table of that width, whose entries are its rows from that column on."""
        return _Columns(self, lane, width)

    def set_lanes(self, index: Real, value: Real) -> None:
        program = self._program
        program.store(self.raw, program.cast(index, Kind.COUNT), program.cast(value, Kind.WIDE))

    def _loaded(self, index: Real, kind: Kind) -> Value:
        program = self._program
        return Value(program, kind, program.load(self.raw, program.cast(index, Kind.COUNT), kind))


class _Columns(Array):
    def __init__(self, table: Array, lane: Value, width: Value) -> None:
        super().__init__(table._program, table._kind, table.raw)
        self._lane, self._width = lane, width

    def __getitem__(self, index: Real) -> Value:
        return self.lanes(self._width * index + self._lane)


class Program(ABC):
    """A function called `kernel`. `kinds` gives each argument: count, scalar, counts or reals.

    A back end supplies the abstract methods. Those that are typed `Any` deal in its own raw values.
    """

    def __init__(self, kinds: Sequence[str], raws: Sequence[Any], precision: Precision) -> None:
        self.vector = Kind.WIDE if precision == "float64" else Kind.NARROW
        self.arguments: list[Any] = [
            (Array if kind.endswith("s") else Value)(
                self, Kind.COUNT if kind.startswith("count") else Kind.SCALAR, raw
            )
            for kind, raw in zip(kinds, raws, strict=True)
        ]

    def cell_like(self, initial: Real) -> Cell:
        """In lanes only if its first value is."""
        return Cell(self, max(_kind(initial), Kind.SCALAR), initial)

    def count_cell(self, initial: Real) -> Cell:
        return Cell(self, Kind.COUNT, initial)

    def scalar_cell(self, initial: Real) -> Cell:
        return Cell(self, Kind.SCALAR, initial)

    def cell(self, initial: Real) -> Cell:
        return Cell(self, self.vector, initial)

    def wide_cell(self, initial: Real) -> Cell:
        return Cell(self, Kind.WIDE, initial)

    @contextmanager
    def each(self, start: Real, stop: Real, stride: int = 1) -> Iterator[Value]:
        index = self.count_cell(start)
        with self.repeat_while(lambda: index.value < stop):
            yield index.value
            index.value += stride

    def where(self, condition: Value | bool, chosen: Real, other: Real) -> Real:
        if not isinstance(condition, Value):
            return chosen if condition else other
        kind = max(_kind(chosen), _kind(other), self.vector if condition.kind is Kind.MASK else Kind.COUNT)
        return Value(
            self, kind, self.select(condition, kind, self.cast(chosen, kind), self.cast(other, kind))
        )

    def at_least(self, value: Real, low: Real) -> Real:
        """A NaN in `value` passes on, which is how a divergence gets noticed."""
        return self.where(value < low, low, value)

    def at_most(self, value: Real, high: Real) -> Real:
        return self.where(value > high, high, value)

    def extremes(self, value: Real) -> tuple[Real, Real]:
        """The least and the greatest lane."""
        if _kind(value) <= Kind.SCALAR:
            return value, value
        low, high = self.lane_range(self.cast(value, Kind.WIDE))
        return Value(self, Kind.SCALAR, low), Value(self, Kind.SCALAR, high)

    def in_float64(self, function: Callable[[Value], Value], value: Value) -> Value:
        if value.kind is not self.vector:
            return function(value)
        return self.converted(function(self.converted(value, Kind.WIDE)), self.vector)

    def arithmetic(self, name: str, left: Real, right: Real) -> Value:
        kind = max(_kind(left), _kind(right))
        return Value(self, kind, self.combine(name, kind, self.cast(left, kind), self.cast(right, kind)))

    def compared(self, operator: str, left: Real, right: Real) -> Value:
        kind = max(_kind(left), _kind(right))
        truth = self.compare(operator, kind, self.cast(left, kind), self.cast(right, kind))
        return Value(self, Kind.FLAG if kind <= Kind.SCALAR else Kind.MASK, truth)

    def converted(self, value: Real, kind: Kind) -> Value:
        return Value(self, kind, self.cast(value, kind))

    @abstractmethod
    def finished(self) -> str:
        """The source. It holds indices and numbers only, never a user's names."""

    @abstractmethod
    def each_lane(self, particles: Value, groups: int) -> AbstractContextManager[Value]:
        """Runs for all particles, this many groups of lanes at a time, and gives the first one's index."""

    @abstractmethod
    def when(self, condition: Value, likely: bool | None = None) -> AbstractContextManager[None]: ...

    @abstractmethod
    def repeat_while(self, condition: Callable[[], Value]) -> AbstractContextManager[None]: ...

    @abstractmethod
    def any(self, mask: Value) -> Value:
        """Whether it holds for one of the particles that go together."""

    @abstractmethod
    def unary(self, name: str, value: Value) -> Value:
        """neg, not, fabs, floor or sqrt."""

    @abstractmethod
    def on_bits(self, value: Value, *operations: tuple[str, int]) -> Value:
        """add, and, or, shl or lshr with constants, such as ("shl", 52), on a float64's bits."""

    @abstractmethod
    def cast(self, value: Real, kind: Kind) -> Any: ...

    @abstractmethod
    def combine(self, name: str, kind: Kind, left: Any, right: Any) -> Any:
        """add, sub, mul or div of numbers; and or or of truths."""

    @abstractmethod
    def compare(self, operator: str, kind: Kind, left: Any, right: Any) -> Any: ...

    @abstractmethod
    def select(self, condition: Value, kind: Kind, chosen: Any, other: Any) -> Any: ...

    @abstractmethod
    def lane_range(self, wide: Any) -> tuple[Any, Any]: ...

    @abstractmethod
    def variable(self, kind: Kind) -> Any: ...

    @abstractmethod
    def read(self, variable: Any, kind: Kind) -> Any: ...

    @abstractmethod
    def write(self, variable: Any, value: Any) -> None: ...

    @abstractmethod
    def load(self, array: Any, index: Any, kind: Kind) -> Any: ...

    @abstractmethod
    def store(self, array: Any, index: Any, wide: Any) -> None: ...


def _kind(value: Real) -> Kind:
    return value.kind if isinstance(value, Value) else Kind.COUNT if type(value) is int else Kind.SCALAR
