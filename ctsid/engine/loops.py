"""A kernel's source: its loops over the lanes, the segments and their rows."""

from ctsid.engine.kernel import KINDS, SPRINTERS, Arguments, Design
from ctsid.engine.segment import Segment
from ctsid.tracing.program import Program, Value
from ctsid.tracing.thread_program import ThreadProgram
from ctsid.tracing.vector_program import VectorProgram


def kernel_source(design: Design) -> str:
    """LLVM's text."""
    return _traced(VectorProgram(KINDS, design.lanes, design.precision), design)


def thread_source(design: Design) -> str:
    """Python for a card."""
    return _traced(ThreadProgram(KINDS, design.precision), design)


def _traced(program: Program, design: Design) -> str:
    given = Arguments(*program.arguments)
    with program.each_lane(given.particles, SPRINTERS if design.sprint_steps else 1) as lane:
        if design.abreast:
            given = given._replace(
                polynomials=given.polynomials.by_lane(lane, given.particles),
                measured=given.measured.by_lane(lane, given.particles),
            )
        if design.sprint_steps:
            _sprint_where_calm(program, design, given, lane)
        else:
            with program.each(given.first_segment, given.last_segment) as number:
                (_look_ahead if design.looks_ahead else _follow)(program, design, given, lane, number)
    return program.finished()


def _follow(program: Program, design: Design, given: Arguments, lane: Value, number: Value) -> Value:
    """Returns whether a step needed judging."""
    segment = Segment(program, design, given, lane, number)
    with program.each(segment.start, segment.stop) as row:
        segment.advance(row)
        segment.observe(row)
        segment.watch(row, row)
    segment.save()
    return segment.stepper.has_judged


def _sprint_where_calm(program: Program, design: Design, given: Arguments, lane: Value) -> None:
    """After a segment in which no step needed judging, the next is first tried without the control of steps.

    That leaves room for more vectors in one loop, which share the inputs' arithmetic and fill each other's
    waits. If a step would have needed judging, the segment is begun again from its memory in the usual way.
    """
    calm = program.count_cell(0)
    with program.each(given.first_segment, given.last_segment) as number:
        # A record's first row takes no step.
        with program.when(given.intervals[given.segments[number * 4]] <= 0.0):
            calm.value = 0
        with program.when(calm.value > 0):
            lanes = [lane + group * design.lanes for group in range(SPRINTERS)]
            segments = [Segment(program, design, given, own, number) for own in lanes]
            with program.each(segments[0].start, segments[0].stop) as row:
                for segment in segments:
                    segment.leap(row)
                    segment.observe(row)
            for segment in segments:
                calm.value = program.where(segment.stepper.has_leapt_too_far, 0, calm.value)
            with program.when(calm.value > 0):
                for segment in segments:
                    segment.save()
        with program.when(calm.value <= 0):
            calm.value = 1
            with program.each(lane, lane + SPRINTERS * design.lanes, design.lanes) as own:
                calm.value = program.where(_follow(program, design, given, own, number), 0, calm.value)


def _look_ahead(program: Program, design: Design, given: Arguments, lane: Value, number: Value) -> None:
    """Each group of rows is begun twice from one memory: to run on unmeasured, then to take its own."""
    end = given.segments[number * 4 + 1]
    with (
        program.each(given.segments[number * 4], end, design.looks_ahead) as origin,
        program.each(0, 2) as turn,
    ):
        blind, later = turn < 1, program.at_most(origin + design.looks_ahead, end)
        rows = origin, program.where(blind, given.reaches[later - 1], later)
        segment, served = Segment(program, design, given, lane, number, rows), program.count_cell(origin)
        with program.each(*rows) as row:
            segment.advance(row)
            segment.observe(row, blind)
            with program.repeat_while(
                lambda: (
                    blind
                    & (served.value < later)
                    & (given.reaches[program.at_most(served.value, later - 1)] <= row + 1)
                )
            ):
                segment.watch(row, served.value)
                served.value += 1
        with program.when(~blind):
            segment.save()
