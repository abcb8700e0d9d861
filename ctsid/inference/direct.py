"""A small fit's simulations, made from within a traced loop.

`Objective.values` and `Objective.quadratic` serve every model, but on a short record their calls to NumPy
take far longer than the kernel. These methods give the same numbers without a return to Python, where the
noise is Gaussian and one run fits in the processor's cache.
"""

from typing import Any, NamedTuple

import numpy as np

from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Entry, Simulator
from ctsid.inference.coordinates import Coordinate
from ctsid.inference.densities import log_likelihoods
from ctsid.inference.objective import Fit, Objective, fill_scores
from ctsid.numerics.elimination import DampedSteps
from ctsid.tracing.blas import Gram
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Real, Value

_MOST_VALUES, _VALUES_A_RECORD = 2**19, 2**11
"""Of one run's innovations. Each record costs the objective as much as so many more would."""


def is_small(objective: Objective, simulator: Simulator, varied: np.ndarray) -> bool:
    layout, samples = objective.layout(varied), objective.samples
    plain = set(simulator.space.shapes) == {"gaussian"} and samples.beyond is None
    lanes = simulator.padded_length(layout.places.shape[1])
    return (
        plain
        and simulator.solver.methods[0] == "explicit"
        and not objective.coordinates.coupled
        and 2 * samples.measured.size * lanes <= _MOST_VALUES + _VALUES_A_RECORD * len(layout.places)
    )


class _Run(NamedTuple):
    """A kernel's arrays, as in `kernel.Arguments`."""

    table: Any
    memory: Any
    kept: Any

    @classmethod
    def of(cls, simulator: Simulator, parameters: int, particles: int, keep: Keep) -> "_Run":
        lanes = simulator.padded_length(particles)
        kept = len(simulator.samples), keep.width(simulator.space), lanes
        return cls(*map(np.empty, ((parameters, lanes), (simulator.memory_rows, lanes), kept)))


class Direct(NamedTuple):
    """Its methods are traced. Each returns whether it has succeeded, and else the objective must be asked."""

    entry: Any
    """An `Entry`."""
    coordinates: Any
    free: Any
    nudge: Any
    indices: Any
    places: Any
    """These two are a `Layout`'s."""
    edges: Any
    outputs: Any
    """(2, outputs): the number of observations, and the spread."""
    trials: _Run
    nudged: _Run
    scores: Any
    """(2, rows, outputs, lanes)."""
    factors: Any
    gram: Gram

    @classmethod
    def of(cls, objective: Objective, fit: Fit, varied: np.ndarray, trials: int, entry: Entry) -> "Direct":
        """Without a kernel to enter, it has no room and never succeeds."""
        simulator, samples = objective.simulator(fit.free | varied, fit.solver), objective.samples
        layout, size = objective.layout(varied), len(varied)
        lanes = layout.places.shape[1] if entry.address else 0
        return cls(
            entry,
            objective.coordinates.table,
            np.ascontiguousarray(fit.free),
            objective.nudge,
            np.ascontiguousarray(layout.indices),
            np.ascontiguousarray(layout.places),
            np.ascontiguousarray(samples.edges, np.int64),
            np.array([samples.exact_counts, simulator.spreads], float),
            _Run.of(simulator, size, trials if lanes else 0, Keep.NOTHING),
            _Run.of(simulator, size, lanes, Keep.INNOVATIONS),
            np.empty((2, *samples.measured.shape, lanes)),
            np.empty(lanes),
            Gram.of(lanes),
        )

    def evaluate(self, loops: Loops, thetas: Table, values: Table) -> Value:
        """As `Objective.values`, but with NaN where a trial diverges."""
        table = self.trials.table
        for place in loops.range(table.length):
            for lane in loops.range(table.shape[1]):
                table[place, lane] = thetas[loops.at_most(lane, thetas.length - 1), place]
        with loops.when(followed := self._simulate(loops, self.trials, Keep.NOTHING)):
            for lane in loops.range(values.length):
                values[lane] = self._value(loops, self.trials, lane, thetas[lane])
        return followed

    def linearise(
        self, loops: Loops, theta: Table, varied: Table, value: Table, errors: Table, local: DampedSteps
    ) -> Value:
        """As `Objective.quadratic`, in the parameters at the `varied` places."""
        table, sound = self.nudged.table, loops.count_cell(0)
        for place in loops.range(theta.length):
            for lane in loops.range(table.shape[1]):
                table[place, lane] = theta[place]
        for record in loops.range(self.indices.length):
            for lane in loops.range(1, self.factors.length):
                place, step = self._nudge(loops, theta, record, lane, local)
                table[place, lane] = theta[place] + step
        with loops.when(self._simulate(loops, self.nudged, Keep.INNOVATIONS)):
            self._sum_grams(loops, theta, local)
            found = self._value(loops, self.nudged, 0, theta)
            # A run that diverges, nudged or not, needs the objective's care.
            sound.value = loops.where(abs(found) < np.inf, 1, 0)
            for i, block, k in local.curvature.diagonal(loops):
                pull, bend = Coordinate(loops, self.coordinates, theta, varied[i]).fitted_terms()
                local.slope[i] += pull
                block[k, k] += bend
                sound.value = loops.where(block[k, k] < np.inf, sound.value, 0)
            with loops.when(sound.value > 0):
                value[0] = found
                self._measure(loops, errors)
        return sound.value > 0

    def _nudge(
        self, loops: Loops, theta: Table, record: Value, lane: Value, local: DampedSteps
    ) -> tuple[Value, Value]:
        """The parameter that a lane moves in that record, and by how much."""
        place, varies = self.indices[record, lane - 1], self.places[record, lane] <= local.slope.length
        step = Coordinate(loops, self.coordinates, theta, place).nudge(self.nudge)
        return place, loops.where(varies, step, 0.0)

    def _simulate(self, loops: Loops, run: _Run, keep: Keep) -> Value:
        """Whether no lane waits for another method."""
        entry, memory, followed = self.entry, run.memory, loops.count_cell(0)
        lanes = memory.shape[1]
        with loops.when(entry.address > 0):
            loops.clear(memory)
            loops.call(entry.address, *run, lanes, int(keep), 0, entry.segments, entry.own, *entry.settled)
            followed.value = 1
            for row in loops.range(loops.where(entry.retries, 2 * self.outputs.shape[1] + 1, 0)):
                for lane in loops.range(lanes):
                    followed.value = loops.where(memory[row, lane].is_number(), followed.value, 0)
        return followed.value > 0

    def _value(self, loops: Loops, run: _Run, lane: Real, theta: Table) -> Value:
        total, outputs = loops.scalar_cell(0.0), self.outputs.shape[1]
        for output in loops.range(outputs):
            count, spread = self.outputs[0, output], self.outputs[1, output]
            log_weights = run.memory[outputs + output, lane] - 2.0 * count * loops.log(spread)
            total.value -= 2.0 * log_likelihoods("gaussian", run.memory[output, lane], log_weights, count, 0)
        for place in loops.range(theta.length):
            with loops.when(free := self.free[place]):
                total.value += Coordinate(loops, self.coordinates, theta, place).penalty(free)
        return total.value

    def _measure(self, loops: Loops, errors: Table) -> None:
        kept = self.nudged.kept
        for output in loops.range(errors.length):
            squares = loops.scalar_cell(0.0)
            for row in loops.range(kept.length):
                squares.value += kept[row, 2 * output, 0] * kept[row, 2 * output, 0]
            count = loops.at_least(self.outputs[0, output], 1.0)
            errors[output] = loops.sqrt(squares.value / count) / self.outputs[1, output]

    def _sum_grams(self, loops: Loops, theta: Table, local: DampedSteps) -> None:
        slope, factors, gram = local.slope, self.factors, self.gram
        loops.clear(slope)
        local.curvature.clear(loops)
        fill_scores(loops, self.nudged.kept, self.scores[0], self.scores[1], factors)
        for record in loops.range(self.places.length):
            first, places = self.edges[record], self.places[record]
            rows = (self.edges[record + 1] - first) * self.outputs.shape[1]
            gram.fill(loops, [self.scores[part, first] for part in (0, 1)], rows)
            for lane in loops.range(1, factors.length):
                place, step = self._nudge(loops, theta, record, lane, local)
                factors[lane] = Coordinate(loops, self.coordinates, theta, place).unit() / step
            for i in loops.range(1, factors.length):
                with loops.when(places[i] <= slope.length):
                    slope[places[i] - 1] += gram.matrix[0, i] * factors[i]
                    for j in loops.range(1, factors.length):
                        with loops.when(places[j] <= slope.length):
                            share = gram.matrix[i, j] * (factors[i] * factors[j])
                            local.curvature.add(loops, record, places[i] - 1, places[j] - 1, share)
