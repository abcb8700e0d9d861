"""The Levenberg-Marquardt loop of a fit, traced.

A search makes thousands of small fits, and each runs from start to end in one call, without Python's lock.
Where it cannot simulate directly, the loop returns with a request, and goes on once the objective has met it.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ctsid.inference.coordinates import Coordinate, fill_limits, move
from ctsid.inference.direct import Direct, is_small
from ctsid.inference.objective import Fit, Objective
from ctsid.numerics.elimination import Arrow, DampedSteps
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops

_DAMPING_FAN = (0.0, 1e-2, 1e-1, 1.0, 30.0, 1e4)
"""Lanes are free, so each iteration tries this whole fan around the last damping that worked."""
_STRIDES = (0.4, 5.0)
"""Of the undamped step. The long one is for where Fisher's information overstates the curvature."""
_STEPS = len(_DAMPING_FAN) + len(_STRIDES)
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_AFTER_FAILURE = 1e-3, 1e-10, 100.0
_USUAL_ITERATIONS = 4


class _Next(IntEnum):
    """The first and the third are the requests."""

    LINEARISE = 0
    STEP = 1
    EVALUATE = 2
    JUDGE = 3
    END = 4


_VALUE, _DAMPING = range(2)
_NEXT, _LEFT, _SIMULATIONS = range(3)


class _State(NamedTuple):
    theta: Any
    numbers: Any
    counts: Any
    places: Any
    """Of the varied parameters."""
    errors: Any
    trials: Any
    values: Any


def descend(
    objective: Objective, start: Fit, varied: np.ndarray, gain: float, iterations: int, bar: float
) -> tuple[np.ndarray, float, np.ndarray, int]:
    """The last θ, its value as in `Objective.values`, its relative errors, and the simulations spent.

    It ends when an iteration gains less than `gain`, or too little ever to bring the value below `bar`.
    """
    simulator, layout = objective.simulator(start.free | varied, start.solver), objective.layout(varied)
    trials = _STEPS * (1 + bool(objective.coordinates.axes.signed[varied].any()))
    particles = _USUAL_ITERATIONS * sum(map(simulator.padded_length, (trials, layout.places.shape[1])))
    local = DampedSteps.empty(Arrow.empty(*layout.shape), len(_DAMPING_FAN), len(_STRIDES))
    state = _State(
        start.theta.copy(),
        np.array([math.inf, _FIRST_DAMPING]),
        np.array([_Next.LINEARISE if iterations else _Next.END, iterations, 0], np.int64),
        np.flatnonzero(varied),
        np.ones(len(objective.family.spreads)),
        np.empty((trials, len(varied))),
        np.empty(trials),
    )
    with simulator.entry(len(varied), particles * is_small(objective, simulator, varied)) as entry:
        direct = Direct.of(objective, start, varied, trials, entry)
        iterate = _iterate.bound(state, local, direct, float(gain), float(bar))
        iterate()
        while state.counts[_NEXT] != _Next.END:
            _meet_request(objective, start, varied, state, local)
            iterate()
    return state.theta, float(state.numbers[_VALUE]), state.errors, int(state.counts[_SIMULATIONS])


def _meet_request(
    objective: Objective, start: Fit, varied: np.ndarray, state: _State, local: DampedSteps
) -> None:
    if state.counts[_NEXT] == _Next.EVALUATE:
        state.values[:], state.counts[_NEXT] = objective.values(state.trials, start), _Next.JUDGE
    elif (quadratic := objective.quadratic(structs.replace(start, theta=state.theta), varied)) is None:
        state.counts[_NEXT] = _Next.END
    else:
        state.numbers[_VALUE], state.errors[:] = quadratic.value, quadratic.errors
        local.slope[:], state.counts[_NEXT] = quadratic.slope, _Next.STEP
        quadratic.curvature.copy_to(local.curvature)


@traced
def _iterate(loops: Loops, state: _State, local: DampedSteps, direct: Direct, gain: Any, bar: Any) -> None:
    counts, going = state.counts, loops.count_cell(1)
    with loops.repeat_while(lambda: (going.value > 0) & (counts[_NEXT] < int(_Next.END))):
        for stage in loops.cases(counts[_NEXT], *map(int, (_Next.LINEARISE, _Next.STEP, _Next.EVALUATE))):
            if stage == _Next.LINEARISE:
                counts[_SIMULATIONS] += 1 + state.places.length
                succeeded = direct.linearise(
                    loops, state.theta, state.places, state.numbers, state.errors, local
                )
            elif stage == _Next.EVALUATE:
                counts[_SIMULATIONS] += state.values.length
                succeeded = direct.evaluate(loops, state.trials, state.values)
            elif stage == _Next.STEP:
                _step(loops, state, local, direct, gain)
            else:
                _judge(loops, state, local, gain, bar)
            if stage in (_Next.LINEARISE, _Next.EVALUATE):
                going.value = loops.where(succeeded, 1, 0)
                counts[_NEXT] += going.value


def _step(loops: Loops, state: _State, local: DampedSteps, direct: Direct, gain: Any) -> None:
    theta, places, trials, steps = state.theta, state.places, state.trials, local.steps
    for number, share in enumerate(_DAMPING_FAN):
        local.dampings[number] = loops.at_least(state.numbers[_DAMPING], _LEAST_DAMPING) * share
    fill_limits(loops, direct.coordinates, theta, places, local.limits)
    local.find(loops)
    state.counts[_NEXT] = loops.where(local.greatest_gain(loops) < gain, int(_Next.END), int(_Next.EVALUATE))
    for column in loops.range(places.length):
        for number, stride in enumerate(_STRIDES, len(_DAMPING_FAN)):
            steps[number, column] = stride * steps[0, column]
    move(loops, direct.coordinates, theta, places, steps, trials)
    for trial in loops.range(_STEPS, trials.length):
        for place in loops.range(theta.length):
            own = Coordinate(loops, direct.coordinates, theta, place)
            trials[trial, place] = own.by_ratio(trials[trial - _STEPS, place])


def _judge(loops: Loops, state: _State, local: DampedSteps, gain: Any, bar: Any) -> None:
    numbers, counts, best = state.numbers, state.counts, loops.count_cell(-1)
    value, damping = numbers[_VALUE], numbers[_DAMPING]
    for trial in loops.range(state.values.length):
        with loops.when(state.values[trial] < numbers[_VALUE]):
            best.value, numbers[_VALUE] = trial, state.values[trial]
    numbers[_DAMPING] = _DAMPING_AFTER_FAILURE
    counts[_NEXT] = loops.where(damping <= 1.0, int(_Next.STEP), int(_Next.END))
    with loops.when(best.value >= 0):
        for place in loops.range(state.theta.length):
            state.theta[place] = state.trials[best.value, place]
        numbers[_DAMPING], step = (
            damping / 10,
            loops.where(best.value < _STEPS, best.value, best.value - _STEPS),
        )
        with loops.when((step > 0) & (step < len(_DAMPING_FAN))):
            numbers[_DAMPING] = local.dampings[step]
        gained = value - numbers[_VALUE]
        ended = (gained < gain) | (numbers[_VALUE] - counts[_LEFT] * gained > bar) | (counts[_LEFT] <= 1)
        counts[_NEXT] = loops.where(ended, int(_Next.END), int(_Next.LINEARISE))
        counts[_LEFT] -= 1
