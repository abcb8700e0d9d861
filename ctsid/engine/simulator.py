"""A state space run along records, for a batch of parameter vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p, cast
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, structs

from ctsid.engine.abreast import Abreast
from ctsid.engine.compiling import Kernel, compiled
from ctsid.engine.exact import modes_of
from ctsid.engine.kernel import SPRINTERS, Design, Keep, memory_rows
from ctsid.engine.samples import SEGMENT_ROWS, Samples
from ctsid.engine.solvers import Method
from ctsid.model.state_space import StateSpace
from ctsid.model.timing import timed_functions
from ctsid.tracing.calling import address
from ctsid.tracing.lanes import vector_bytes
from ctsid.tracing.program import Precision

LOOSEST = 1e-3
_BUDGETS = {"explicit": 8.0, "stiff": 256.0}
"""The steps a sample that a particle may average at the loosest tolerance."""
_WINDOW_VALUES = 2**16
"""What is kept of a run comes in windows of this size, which stay in the processor's cache."""
_LANE_ROWS_PER_CALL = 2**25
"""Python gets control back this often, so that Ctrl-C works."""
_WORTH_STOPPING = 0.9
_SMALL_MODEL = 16
"""With no more values than this in memory, a step is a chain of operations that leaves the processor idle.

Two vectors then run together, whatever the batch: a second width would be a second kernel to compile.
"""
_SPRINT_PARTICLES, _SPRINT_SEGMENTS, _SPRINT_STEPS, _SPRINT_NODES = 128, 4, 2, 100
"""A sprinting kernel takes twice as long to compile, and gains only on short equations.

The particles are a multiple of the lanes that sprint together, so padding alone never makes a ragged sprint.
"""


class Solver(Struct, frozen=True):
    tolerance: float = LOOSEST
    """The error allowed in a step, as a share of how far each state moves."""
    least_steps: int = 1
    """For each sample. The error estimate cannot see a switch, or an input's own detail."""
    methods: tuple[Method, ...] = ("explicit", "stiff")
    """A particle that one cannot follow within its budget of steps goes to the next."""
    frugal: bool = False
    """Whether the budget stays that of the loosest tolerance."""
    exact: bool = True
    """Whether a model of separate linear modes takes exact steps in place of explicit ones."""


class Sums(NamedTuple):
    """Each is (particles, outputs), and NaN for a particle that diverged."""

    misfits: np.ndarray
    """Infinite for a particle that was stopped at its limit."""
    log_weights: np.ndarray
    """With twice the log probability of each censored sample."""


class _Bound(NamedTuple):
    """A kernel, with the arguments that are the same in every call."""

    kernel: Kernel
    settled: tuple[float, ...]
    arrays: list[np.ndarray]
    """Those behind the addresses. Two threads may both build a cached property, which then keeps only one."""


class Entry(NamedTuple):
    """How a traced loop calls the first method's kernel, to run through all the records."""

    address: int
    """Zero if there is none."""
    segments: int
    own: int
    settled: tuple[float, ...]
    retries: bool
    """Whether a lane that fails would go to another method."""


@dataclass(frozen=True, eq=False)
class Simulator:
    """`thetas` is (particles, parameters): the shared parameters, then each record's own."""

    space: StateSpace
    samples: Samples
    spreads: np.ndarray
    """A typical size of each output, or of its logarithm where the noise adds to that."""
    scales: np.ndarray
    """For each state, a change that is small beside those that matter."""
    solver: Solver = field(default_factory=Solver)
    precision: Precision = "float64"
    horizon: int = 0
    """If positive, `Keep.MOMENTS` looks ahead through this many rows, or to the record's end."""
    shared_by: int = 1
    """So many rows share one look ahead, from the measurements before the first. That is as much quicker."""
    abreast: Abreast | None = None
    """If given, `samples` is its longest experiment, and `thetas` has a row for each of its lanes."""

    def __getstate__(self) -> dict[str, Any]:
        """What is cached holds addresses, which mean nothing in another process."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def sums(self, thetas: np.ndarray, limit: float = np.inf) -> Sums:
        """A particle stops early once its misfit, over all outputs, has passed the `limit`."""
        outputs, segments = len(self.space.sensors), len(self.samples.segments)
        table, memory = self._started(thetas)
        live, sums = np.arange(len(thetas)), np.full((2 * outputs, len(thetas)), np.inf)
        first, longest = 0, max(_LANE_ROWS_PER_CALL // (SEGMENT_ROWS * table.shape[1] or 1), 1)
        length = 1 if limit < np.inf else segments
        while first < segments and len(live):
            last = min(first + min(longest, length), segments)
            self._run(table, memory, first, last, Keep.NOTHING)
            first, total = last, self._total(memory[:outputs, : len(live)])
            going = (total <= limit) & (total < np.inf)
            left = np.count_nonzero(going)
            # Looking again soon pays only while it stops a fair share of them.
            length = max(length, first // 2 + 1 if left < _WORTH_STOPPING * len(live) else 4 * first)
            if left < len(live):
                sums[:, live[~(total < np.inf)]] = np.nan
                live, lanes = live[going], self._padded(np.flatnonzero(going))
                table, memory = table.take(lanes, axis=1), memory.take(lanes, axis=1)
        sums[:, live] = memory[: 2 * outputs, : len(live)]
        return Sums(sums[:outputs].T, sums[outputs:].T)

    def sums_by_record(self, thetas: np.ndarray) -> Sums:
        """(records × particles, outputs). A particle that diverges in one record goes on in the next."""
        (table, memory), outputs = self._started(thetas), len(self.space.sensors)
        edges = np.searchsorted(self.samples.segments[:, 0], self.samples.edges).tolist()
        sums = np.empty((2 * outputs, len(edges) - 1, len(thetas)))
        for record, (first, last) in enumerate(pairwise(edges)):
            memory[:] = 0.0
            self._run(table, memory, first, last, Keep.NOTHING)
            sums[:, record] = memory[: 2 * outputs, : len(thetas)]
        return Sums(*sums.reshape(2, outputs, -1).mT)

    def windows(self, thetas: np.ndarray, keep: Keep) -> Iterator[tuple[slice, np.ndarray]]:
        """Stretches of rows, each with its (rows, quantities, particles)."""
        table, memory = self._started(thetas)
        edges = self.samples.segments[:, :2]
        length = max(_WINDOW_VALUES // (SEGMENT_ROWS * keep.width(self.space) * table.shape[1]), 4)
        for first in range(0, len(edges), length):
            last = min(first + length, len(edges))
            kept = self._run(table, memory, first, last, keep)
            yield slice(edges[first, 0], edges[last - 1, 1]), kept[:, :, : len(thetas)]

    def along(self, theta: np.ndarray, keep: Keep, apart: bool = False) -> np.ndarray:
        """(rows, quantities) for one parameter vector.

        Experiments that run abreast share the shortest of their steps. Kept `apart`, each takes its own.
        """
        if not apart and (kept := self._along_abreast(theta, keep)) is not None:
            return kept
        return np.concatenate([kept[:, :, 0] for _, kept in self.windows(theta[None], keep)])

    def _along_abreast(self, theta: np.ndarray, keep: Keep) -> np.ndarray | None:
        """None if they cannot run so, or if the first method loses one."""
        if (simulator := self._abreast) is None or (abreast := simulator.abreast) is None:
            return None
        shared, own = np.split(theta, [self.space.shared])
        own = own.reshape(len(self.samples.edges) - 1, self._own_parameters(len(theta)))[abreast.experiments]
        windows = simulator.windows(np.hstack([np.tile(shared, (len(own), 1)), own]), keep)
        rows, lanes = abreast.places
        kept = np.concatenate([each for _, each in windows])[rows, :, lanes]
        return None if np.isnan(kept).any() else kept

    @cached_property
    def _abreast(self) -> "Simulator | None":
        # These follow one record's rests, time or end, in all lanes at once.
        tied = self.space.steady_rows is not None or self._clock is not None or self.horizon
        if tied or self.precision != "float64" or (abreast := Abreast.of(self.samples)) is None:
            return None
        solver = structs.replace(self.solver, methods=self.solver.methods[:1])
        return Simulator(self.space, abreast.longest, self.spreads, self.scales, solver, abreast=abreast)

    @contextmanager
    def entry(self, parameters: int, particles: int) -> Iterator[Entry]:
        """For about so many particles in all, and without a kernel for none. Its addresses hold meanwhile."""
        method, *others = self.solver.methods
        bound, segments = self._bound(method, False), len(self.samples.segments)
        code = bound.kernel.suiting(particles, segments, self.solver.least_steps) if particles else None
        start = cast(code, c_void_p).value or 0  # type: ignore[arg-type]
        yield Entry(start, segments, self._own_parameters(parameters), bound.settled, bool(others))

    def _total(self, misfits: np.ndarray) -> np.ndarray:
        return misfits.max(axis=0) if self.space.shape == "uniform" else misfits.sum(axis=0)

    def _own_parameters(self, parameters: int) -> int:
        return (parameters - self.space.shared) // (len(self.samples.edges) - 1)

    def _started(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = np.empty((thetas.shape[1], self.padded_length(len(thetas))))
        table[:, : len(thetas)], table[:, len(thetas) :] = thetas.T, thetas[-1:].T if len(thetas) else 0
        return table, np.zeros((self.memory_rows, table.shape[1]))

    def _padded(self, particles: np.ndarray) -> np.ndarray:
        """Spare lanes repeat the last particle, so that they ask for no steps of their own."""
        return particles.take(np.arange(self.padded_length(len(particles))), mode="clip")

    def padded_length(self, particles: int) -> int:
        return particles + -particles % (self.lanes * (SPRINTERS if self._sprints(particles) else 1))

    def _sprints(self, particles: int) -> bool:
        return particles >= _SPRINT_PARTICLES and self._may_sprint

    @cached_property
    def _may_sprint(self) -> bool:
        return (
            len(self.samples) >= _SPRINT_SEGMENTS * SEGMENT_ROWS * (len(self.samples.edges) - 1)
            and self.solver.least_steps <= _SPRINT_STEPS
            and not self.samples.repeats_a_time
            and self.memory_rows <= _SMALL_MODEL
            and self.space.size <= _SPRINT_NODES
            and not self._is_exact
            and not (self.space.compares or self.space.rest or self.space.steady_rows)
            and self._clock is None
            and self.samples.beyond is None
            and self.abreast is None
        )

    def _run(
        self, table: np.ndarray, memory: np.ndarray, first: int, last: int, keep: Keep, attempt: int = 0
    ) -> np.ndarray:
        """Advance `memory` through these segments, and return what is kept of their rows."""
        segments, methods, particles = self.samples.segments, self.solver.methods, table.shape[1]
        sums = 2 * len(self.space.sensors)
        kept = np.empty((segments[last - 1, 1] - segments[first, 0], keep.width(self.space), particles))
        memory[sums] = 0.0
        before = memory.copy() if attempt + 1 < len(methods) else None
        sprints = keep is Keep.NOTHING and methods[attempt] == "explicit" and self._sprints(particles)
        bound, own = self._bound(methods[attempt], sprints), self._own_parameters(len(table))
        bound.kernel(*map(address, (table, memory, kept)), particles, keep, first, last, own, *bound.settled)
        if before is not None and (failed := np.isnan(memory[: sums + 1])).any():
            retried = np.flatnonzero(failed.any(axis=0) & ~np.isnan(before[:sums]).any(axis=0))
            if len(retried):
                again = self._padded(retried)
                anew = before.take(again, axis=1)
                more = self._run(table.take(again, axis=1), anew, first, last, keep, attempt + 1)
                memory[:, retried], kept[:, :, retried] = anew[:, : len(retried)], more[:, :, : len(retried)]
        return kept

    def _bound(self, method: Method, sprints: bool) -> _Bound:
        kernels = self._kernels
        if (method, sprints) not in kernels:
            arrays = self._arrays
            settled = *map(address, arrays), *map(float, self._control(method))
            kernels[method, sprints] = _Bound(compiled(self._design(method, sprints)), settled, arrays)
        return kernels[method, sprints]

    def _design(self, method: Method, sprints: bool = False) -> Design:
        timing = self.samples.holds, self.samples.repeats_a_time
        ways = self.shared_by * (self.horizon > 0), self.solver.least_steps if sprints else 0
        exact = method == "explicit" and self._is_exact
        design = Design(self.space, *timing, method, self.lanes, self.precision, *ways, exact, self._clock)
        return structs.replace(design, censored=self.samples.beyond is not None, abreast=bool(self.abreast))

    @cached_property
    def _clock(self) -> int | None:
        clock = self.samples.clock
        return clock if timed_functions(self.space, clock) else None

    @cached_property
    def _is_exact(self) -> bool:
        return self.solver.exact and bool(modes_of(self.space, self.samples.holds))

    def _control(self, method: Method) -> tuple[float, ...]:
        solver = self.solver
        budget = _BUDGETS[method] * (1 if solver.frugal else LOOSEST / solver.tolerance) ** 0.25
        return solver.tolerance, solver.least_steps, budget + solver.least_steps, self.samples.interval

    @cached_property
    def _kernels(self) -> dict[tuple[Method, bool], _Bound]:
        return {}

    @cached_property
    def lanes(self) -> int:
        vector = vector_bytes() // np.dtype(self.precision).itemsize
        return 2 * vector if self.memory_rows <= _SMALL_MODEL else vector

    @cached_property
    def memory_rows(self) -> int:
        return memory_rows(self.space, self.samples.holds)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        samples = self.samples
        sides = () if samples.beyond is None else samples.sides
        read = self.abreast or samples
        signals = (samples.time, samples.intervals, read.pieces, read.measured, sides)
        rows = np.arange(len(samples) * bool(self.horizon))
        return [
            np.ascontiguousarray(samples.segments, np.int64),
            *(np.ascontiguousarray(signal, float) for signal in signals),
            np.ascontiguousarray(samples.seen, np.int64),
            np.minimum(rows + self.horizon, samples.edges[samples.record_of[rows] + 1], dtype=np.int64),
            *(np.ascontiguousarray(sizes, float) for sizes in (self.spreads, self.scales)),
        ]
