"""What a kernel does at each row of a segment: step to it, and take its measurements."""

from collections.abc import Mapping, Sequence

import numpy as np

from ctsid.engine.censoring import tail
from ctsid.engine.crossings import Course, Locator, Sides, rate_of, thresholds_in
from ctsid.engine.cutting import Cutter
from ctsid.engine.elementary import call
from ctsid.engine.exact import CUBIC, ExactStepper
from ctsid.engine.filter import Augmented, Covariance
from ctsid.engine.formulas import Scope, values_in
from ctsid.engine.impulses import Impulses
from ctsid.engine.inputs import DelayedInput, Input, SettlingInput, inputs_in, stage_inputs
from ctsid.engine.jumps import Jumps
from ctsid.engine.kernel import Arguments, Design, Keep
from ctsid.engine.likelihood import Tally
from ctsid.engine.pacing import Pace
from ctsid.engine.readings import Readings
from ctsid.engine.settling import RestingStart, Settler, circumstances
from ctsid.engine.solvers import STAGE_TIMES, STEPS, Field, Step, Vector
from ctsid.engine.stepping import Accept, Attempt, Control, Locate, Stepper
from ctsid.engine.sticking import Sticking
from ctsid.expr.expressions import ZERO, Expr, Role, Variable, variables
from ctsid.model.timing import timed_functions
from ctsid.tracing.program import Cell, Program, Real, Value

_LOAD_SCALE = 100.0
"""A load's mean is held to the tolerance times this many deviations: it need be stable, but not exact."""
_TRACE = 1e-20


class Segment:
    """One vector of particles on its way through one segment, or through other `rows` of its record."""

    def __init__(
        self,
        program: Program,
        design: Design,
        given: Arguments,
        lane: Value,
        number: Value,
        rows: tuple[Value, Value] | None = None,
    ) -> None:
        self._program, self._design, self._given, self._lane = program, design, given, lane
        self._space, self._model = space, model = design.space, Augmented(design.space)
        self.start, self.stop, record, first = (given.segments[number * 4 + k] for k in range(4))
        self.start, self.stop = rows or (self.start, self.stop)
        self._values: dict[Expr, Real] = {
            v: given.thetas.lanes(
                self._place(v.index + record * given.own_parameters * (v.index >= space.shared))
            )
            for v in space.used(Role.PARAMETER)
        }
        self._parameters = parameters = Scope(program, self._values)
        self._limits = [
            (limit.state, clip, parameters(bound))
            for limit in space.limits
            for clip, bound in ((program.at_least, limit.low), (program.at_most, limit.high))
            if bound is not None
        ]
        self._inputs = [self._input(index, record, first) for index in range(len(design.holds))]
        for source in self._inputs:
            if isinstance(source, SettlingInput):
                with program.each(source.earliest, self.start) as row:
                    source.settle_if(program.any(self._is_steady(row)), row)

        self._carried: list[Cell] = []
        self._impulses = impulses = Impulses(model.drift, design.holds, self._carried_cell)
        self._drift, self._outputs = ([*map(impulses.between, each)] for each in (model.drift, model.outputs))
        self._noises = [impulses.between(sensor.noise) for sensor in space.sensors]
        self._driving = inputs_in([*self._drift, *model.diffusion])
        self._striking = [*impulses.used, *impulses.gains]
        self._jumping = [expr for event in space.events for expr in (event.condition, *event.values)]
        self._jumps = Jumps(program, space.events, self._drift, self._limited, self._carried_cell)
        self._thresholds = thresholds_in(
            [*self._drift, *(each.condition for each in space.events)], design.holds
        )
        self._locator = Locator(program, given.interval)
        control = Control(given.tolerance, given.least_steps, given.budget, given.interval)
        self.stepper = Stepper(program, control, len(model.drift), self._carried_cell)
        self._exact = ExactStepper(parameters, space, design.holds, self._driving) if design.exact else None
        pace = None
        if design.clock is not None:
            timed, clock = timed_functions(space, design.clock), Variable(Role.INPUT, design.clock)
            pace = Pace(program, timed, clock, given.tolerance, given.interval)
        self._cutter = Cutter(
            program, self._values, self._drift, space.limits, self._inputs, self.stepper, pace
        )
        self._covariance = Covariance(model, self._carried_cell)
        self._tallies = [
            Tally(program, shape, len(s.colour), self._carried_cell)
            for s, shape in zip(space.sensors, space.shapes, strict=True)
        ]
        self._settler = Settler(program, control, given.scales, self._limited)
        resting = RestingStart(space, self._settler, self._carried_cell) if space.rest else None
        with program.when(self.start <= first):
            fresh = Scope(program, self._values)
            scales: list[Real] = [given.scales[index] for index in range(len(space.drift))]
            scales += [fresh(load.size) * _LOAD_SCALE for load in space.loads]
            scales += [np.inf] * len(model.errors)
            impulses.deliver(dict.fromkeys(impulses.used, 0.0))
            read = [*self._jumping, *circumstances(space), *model.initial]
            at_start: dict[Expr, Real] = {
                v: self._inputs[v.index].at_start(first, v.shift) for v in inputs_in(read)
            }
            before = Scope(program, self._values | at_start)
            before = before.at(resting.state(before)) if resting else before
            self.stepper.reset(self._limited(before.vector(model.initial)), scales)
            self._covariance.reset(fresh)
            self._jumps.reset(self._values | at_start, self.stepper.state)
        self._slope = self._first_slope(program.at_least(self.start - 1, first))

    def advance(self, row: Value) -> None:
        given, stiff = self._given, self._design.method == "stiff"
        if self._exact:
            self._exact.advance(self.stepper, self._inputs, row, given.intervals[row], given.least_steps)
        else:
            cut = self._cutter.towards(row, given.intervals[row])
            attempt, accept, locate = self._step_towards(row)
            self.stepper.advance(given.time[row], given.intervals[row], attempt, accept, stiff, cut, locate)

    def leap(self, row: Value) -> None:
        self.stepper.leap(self._given.intervals[row], self._design.sprint_steps, *self._step_towards(row)[:2])

    def _step_towards(self, row: Value) -> tuple[Attempt, Accept, Locate | None]:
        program, method, stepper = self._program, self._design.method, self.stepper
        # The stiff solver also needs the inputs' rates of change, and so does a threshold.
        changing = inputs_in([each.comparisons[0] for each in self._thresholds])
        rates = map(rate_of, [*self._driving * (method == "stiff"), *changing])
        needed = list(dict.fromkeys([*self._driving, *rates, *inputs_in([*self._striking, *self._jumping])]))
        scopes, known = dict[float, Scope](), dict[float, dict[Expr, Real]]()
        field: Field
        start: Vector

        def resolved(outer: Scope, x: Vector, held: Mapping[Expr, Real]) -> Scope:
            return Sticking(program, self._drift, self._space.sticking, start, held).scope(outer, x)

        def attempt(elapsed: Value, h: Value) -> Step:
            nonlocal field, start
            for time, own in stage_inputs(
                self._inputs, needed, row, (elapsed, h), STAGE_TIMES[method]
            ).items():
                known[time] = self._values | own
                scopes[time] = Scope(program, known[time])
            start = self._struck(scopes[0])
            sides = Sides(
                self._thresholds, self._drift, resolved, scopes[0], start, self._given.intervals[row]
            )
            for scope in scopes.values():
                scope.known |= sides.held
            sticking = Sticking(program, self._drift, self._space.sticking, start, sides.held)
            field = Field(self._drift, scopes, self._driving, self._limited, sticking, sides)
            slope = values_in(self._slope) if self._slope else None
            step = STEPS[method](field, start, h, slope)
            return step._replace(state=sticking.landed(scopes[1], step.state, h, self._limited))

        def locate(step: Step, h: Value, alive: Value) -> tuple[Value, Value]:
            ends = field.within_limits(0, start), field.within_limits(1, step.state)
            slopes = [end.vector(self._drift) for end in ends]
            free = start + (slopes[0] + slopes[1]) * (h * 0.5)
            unlimited = [
                x if held is own else program.where(held.equals(x), own, x)
                for x, own, held in zip(step.state, free, self._limited(free), strict=True)
            ]
            beyond = field.within_limits(1, np.array(unlimited, dtype=object))
            courses = [
                Course(
                    field.sides,
                    each,
                    each.gap(ends[1]),
                    each.gap(beyond),
                    [each.speed(*pair) * h for pair in zip(ends, slopes, strict=True)],
                )
                for each in self._thresholds
            ]
            return self._locator.aim(courses, h, self._given.intervals[row], alive)

        def accept(step: Step, h: Value) -> Vector:
            self._covariance.propagate(step, h, scopes[0].at(stepper.state))
            self._impulses.deliver(scopes[0].known)
            for cell, value in zip(self._slope, () if step.slope is None else step.slope, strict=False):
                cell.value = value
            return self._jumps.after_step(known[1], step.state, field.sides)

        return attempt, accept, locate if self._thresholds else None

    def observe(self, row: Value, blind: Value | None = None) -> None:
        program, given, space = self._program, self._given, self._space
        self._note_rest(row)
        readings = self._readings([*self._outputs, *self._noises])
        known = self._values | self._inputs_after(row, [*readings.needs, *self._striking, *self._jumping])
        state = self._jumps.applied(known, self._struck(Scope(program, known)))
        self._impulses.deliver(known)
        if space.steady_rows is not None:
            state = self._at_rest_if_steady(row, state)
        for index, size in self._model.errors.items():
            state[index] = 0.0
            self._covariance.renew(index, Scope(program, known)(size))
        self.stepper.state = state
        at = readings.scopes(program, known, state, given.interval)
        with program.when(given.keep > Keep.NOTHING.value, False):
            self._keep(Keep.INNOVATIONS, row, lambda: [0.0, 1.0] * len(space.sensors))
            scope = at(self.stepper.state)
            self._keep(Keep.OUTPUTS, row, lambda: scope.vector(self._outputs))
        for output in range(len(space.sensors)):
            place = row * len(space.sensors) + output
            present = given.measured[place].is_number()
            present = program.any(present) if self._design.abreast else present
            present = present if blind is None else present & ~blind
            cases: list[tuple[Value, Value | None]] = [(present, None)]
            if self._design.censored:
                side = given.sides[place]
                cases = [(present & side.equals(0.0), None), (present & ~side.equals(0.0), side)]
            for applies, beyond in cases:
                with program.when(applies, beyond is None):
                    scope = at(self.stepper.state)
                    error, weight = self._innovation(output, place, scope, beyond)
                    self._keep(Keep.INNOVATIONS, row, lambda pair=(error, weight): pair, 2 * output)
        self._keep(Keep.STATES, row, lambda: self.stepper.state[: len(space.drift)])

    def _readings(self, expressions: Sequence[Expr]) -> Readings:
        return Readings(self._drift, self._design.holds, self._outputs, expressions)

    def _is_steady(self, row: Value) -> Value:
        """The marks belong to the rows, whatever dead time their input has."""
        condition = self._space.steady_rows or ZERO
        marks: dict[Expr, Real] = {
            v: self._inputs[v.index].logged(row, v.shift) for v in inputs_in([condition])
        }
        return self._program.cell(Scope(self._program, self._values | marks)(condition)).value > 0.0

    def _note_rest(self, row: Value) -> None:
        for source in self._inputs:
            if isinstance(source, SettlingInput):
                source.settle_if(self._program.any(self._is_steady(row)), row)

    def _at_rest_if_steady(self, row: Value, state: Vector) -> Vector:
        program, cells = self._program, [self._program.cell(value) for value in state]
        known = self._values | self._inputs_after(row, self._drift)
        held = Scope(program, known | {v: 0.0 for v in inputs_in(self._drift) if v.shift})
        marked = self._is_steady(row)
        with program.when(program.any(marked), False):
            for cell, value in zip(cells, self._settler.settled(self._drift, held, state), strict=True):
                cell.value = program.where(marked, value, cell.value)
        return values_in(cells)

    def watch(self, row: Value, kept_at: Value) -> None:
        watched = [self._impulses.between(each) for each in self._model.watched]

        def moments() -> list[Real]:
            readings, state = self._readings(watched), self.stepper.state
            known = self._values | self._inputs_after(row, readings.needs)
            scope = readings.scopes(self._program, known, state, self._given.interval)(state)
            states = [Variable(Role.STATE, index) for index in range(len(self._model.drift))]
            return [*scope.vector(watched), *map(self._covariance.variance, scope.jacobian(watched, states))]

        if watched:
            self._keep(Keep.MOMENTS, kept_at, moments)

    def save(self) -> None:
        memory, outputs = self._given.memory, len(self._tallies)
        for output, (tally, sensor) in enumerate(zip(self._tallies, self._space.sensors, strict=True)):
            misfit, log_weight = self._place(output), self._place(outputs + output)
            memory.set_lanes(misfit, tally.misfit(memory.wide_lanes(misfit)))
            constant = None
            if not self._weight_varies(output):
                ratio = self._given.spreads[output] / self._parameters(sensor.noise)
                constant = ratio * ratio
            memory.set_lanes(log_weight, memory.wide_lanes(log_weight) + tally.log_weight(constant))
        # The misfits miss a loss that no measurement follows, and the next record starts afresh.
        lost = self._place(2 * outputs)
        memory.set_lanes(lost, sum((x - x for x in self.stepper.state), memory.wide_lanes(lost)))
        for index, cell in enumerate(self._carried, 2 * outputs + 1):
            memory.set_lanes(self._place(index), cell.value)

    def _innovation(self, output: int, place: Value, scope: Scope, side: Value | None) -> tuple[Real, Real]:
        """The filter and the colour take a censored sample, which has a `side`, at its expected value."""
        program, given, space = self._program, self._given, self._space
        sensor, tally = space.sensors[output], self._tallies[output]
        measured, predicted, deviation = (
            given.measured[place],
            scope(self._outputs[output]),
            scope(self._noises[output]),
        )
        level, logarithmic = predicted, space.log_outputs[output]
        if side is not None and logarithmic:
            # Nothing at all is below any limit, and it is at the limit that the logarithm's slope matters.
            predicted, level = program.at_least(predicted, measured * _TRACE), measured
        error = call(program, "log", measured / predicted) if logarithmic else measured - predicted
        if space.disturbed:
            states = [Variable(Role.STATE, index) for index in range(len(self._model.drift))]
            slopes = scope.jacobian([self._outputs[output]], states)[0] * (
                1.0 / level if logarithmic else 1.0
            )
        colour, beyond = list(scope.vector(sensor.colour)), None
        if side is not None:
            variance = deviation * deviation + (self._covariance.variance(slopes) if space.disturbed else 0.0)
            gap, weight = tally.whitened(error, 1.0 / variance, colour, given.seen[place], trial=True)
            root = side * call(program, "sqrt", weight)
            beyond = tail(program, space.shapes[output], -gap * root, scope(space.freedom))
            error = error - gap + beyond.mean / root
        if space.disturbed:
            share = 1.0 if beyond is None else beyond.share
            gain, weight = self._covariance.update(slopes, deviation * deviation, share)
            self.stepper.state = self._limited(self.stepper.state + gain * error)
        else:
            weight = 1.0 / (deviation * deviation)
        error, weight = tally.whitened(error, weight, colour, given.seen[place])
        if beyond is not None:
            tally.add_censored(beyond.log_probability)
            return side * call(program, "sqrt", -2.0 * beyond.log_probability), 1.0
        tally.add(error, weight, scope(space.freedom))
        if self._weight_varies(output):
            tally.weigh(weight * (given.spreads[output] * given.spreads[output]))
        return error, weight

    def _weight_varies(self, output: int) -> bool:
        sensor = self._space.sensors[output]
        steady = all(variable.role is Role.PARAMETER for variable in variables(sensor.noise))
        return self._space.disturbed or bool(sensor.colour) or not steady or self._design.censored

    def _first_slope(self, row: Value) -> list[Cell]:
        """Where nothing jumps between steps, the slope at one's end serves as the first of the next."""
        jumps = any(v.shift >= self._inputs[v.index].degree for v in [*self._driving, *self._impulses.used])
        space = self._space
        if jumps or self._design.repeats_a_time or space.disturbed or space.switches or space.steady_rows:
            return []
        scope = Scope(self._program, self._values | self._inputs_after(row, self._drift))
        slope = scope.at(self.stepper.state).vector(self._drift)
        return [self._program.cell(value) for value in slope if self._design.method == "explicit"]

    def _input(self, index: int, record: Value, first: Value) -> Input:
        layout = self._given.polynomials, record, len(self._design.holds), index, self._design.holds[index]
        if index >= len(self._space.delays) or self._space.delays[index] == ZERO:
            return Input(*layout)
        kind = DelayedInput if self._space.steady_rows is None else SettlingInput
        delayed, delay = kind(*layout), self._parameters(self._space.delays[index])
        delayed.start_segment(
            self._program, self._given.time, delay, first, self.start, CUBIC * self._design.exact
        )
        return delayed

    def _inputs_after(self, row: Value, expressions: list[Expr]) -> dict[Expr, Real]:
        return {v: self._inputs[v.index].after(row, v.shift) for v in inputs_in(expressions)}

    def _struck(self, scope: Scope) -> Vector:
        state = self.stepper.state
        return (
            self._limited(self._impulses.struck(scope, state, scope.known)) if self._impulses.used else state
        )

    def _limited(self, state: Vector) -> Vector:
        held = state.copy()
        for index, clip, bound in self._limits:
            held[index] = clip(held[index], bound)
        return held

    def _keep(self, keep: Keep, row: Value, values: Real, offset: int = 0) -> None:
        given = self._given
        if self._design.sprint_steps or (self._design.looks_ahead and keep is not Keep.MOMENTS):
            return
        with self._program.when((given.keep >= keep.value) & (given.keep <= keep.value), False):
            first = (row - given.segments[given.first_segment * 4]) * keep.width(self._space) + offset
            for index, value in enumerate(values()):
                given.kept.set_lanes(self._place(first + index), value)

    def _carried_cell(self) -> Cell:
        index = 2 * len(self._space.sensors) + 1 + len(self._carried)
        self._carried.append(self._program.cell(self._given.memory.lanes(self._place(index))))
        return self._carried[-1]

    def _place(self, row: Real) -> Value:
        return self._given.particles * row + self._lane
