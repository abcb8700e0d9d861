"""The plants, inputs and nuisances from which `trials` draws its experiments.

Time constants and gains are near one, and inputs lie between −1 and 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

DT = 0.2
_STEPS_A_ROW = 4
_SETTLING_ROWS = 80

Vector = Sequence[float]


class Plant(NamedTuple):
    rates: Callable[[Vector, Vector], Vector]
    states: int
    sensors: Callable[[Vector, Vector], Vector] = lambda x, u: x[:1]
    inputs: int = 1
    late_rows: int = 0
    loop_gain: float = 0.5
    """Of a PI controller that keeps it stable."""


def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def plants(p: float, q: float, r: float) -> dict[str, Plant]:
    """The three factors lie between 0.6 and 1.6."""

    def last(x: Vector, _: Vector) -> Vector:
        return x[-1:]

    def spring(force: Callable[[Vector], float]) -> Plant:
        return Plant(lambda x, u: [x[1], 3 * p * (u[0] - force(x))], 2, loop_gain=0.15)

    def shaped(curve: Callable[[float], float]) -> Plant:
        return Plant(lambda x, u: [p * (curve(u[0]) - x[0])], 1)

    return {
        "one lag": shaped(lambda u: q * u),
        "three lags": Plant(
            lambda x, u: [p * (u[0] - x[0]), 2 * (x[0] - x[1]), 4 * q * (x[1] - x[2])], 3, last
        ),
        "transport": Plant(lambda x, u: [0.7 * p * (u[0] - x[0])], 1, late_rows=round(5 * q), loop_gain=0.25),
        "inverse response": Plant(
            lambda x, u: [0.6 * p * (u[0] - x[0]), 3 * q * (u[0] - x[1])],
            2,
            lambda x, u: [1.5 * x[0] - 0.5 * x[1]],
        ),
        "lead": Plant(lambda x, u: [0.5 * p * (u[0] - x[0])], 1, lambda x, u: [0.6 * x[0] + 0.3 * q * u[0]]),
        "ringing": spring(lambda x: x[0] + 0.15 * q * x[1]),
        "pendulum": spring(lambda x: 1.6 * math.sin(x[0]) + 0.45 * q * x[1]),
        "drag": spring(lambda x: x[0] + 0.15 * x[1] + 0.3 * q * x[1] * abs(x[1])),
        "lopsided spring": spring(lambda x: x[0] + 0.4 * r * x[0] ** 2 + 0.5 * x[0] ** 3 + 0.4 * q * x[1]),
        "saturating drive": shaped(lambda u: _within(u, 0.45 * q)),
        "equal percentage": shaped(lambda u: 0.6 * math.expm1(0.8 * q * u)),
        "heater": shaped(lambda u: 0.4 * (u + 1) ** 2 - 0.4),
        "enzyme": Plant(lambda x, u: [p * (0.5 * u[0] - 1.5 * x[0] / (1.5 + 0.4 * q * x[0]))], 1),
        "radiator": Plant(lambda x, u: [p * (0.7 * u[0] + 1 - (1 + 0.25 * x[0]) ** 4)], 1),
        "soft sensor": Plant(
            lambda x, u: [p * (u[0] - x[0]), 2 * q * (x[0] - x[1])],
            2,
            lambda x, u: [0.6 * math.tanh(2 * r * x[1])],
        ),
        "end stop": spring(lambda x: x[0] + 3 * max(x[0] - 0.3 * r, 0) + 0.5 * q * x[1]),
        "mixer": Plant(lambda x, u: [p * (u[0] - x[0]) + 0.4 * q * u[1] * (1 - 0.5 * x[0])], 1, inputs=2),
        "two tanks": Plant(
            lambda x, u: [p * (u[0] - x[0]) - 0.3 * x[0] ** 3, 0.7 * q * (x[0] - x[1])], 2, lambda x, u: x
        ),
        "disconnected": Plant(lambda x, u: [-p * x[0]], 1),
    }


def _steps(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(3, 30, rows))[:rows]


def _waves(rng: np.random.Generator, rows: int) -> np.ndarray:
    phases = np.outer(np.arange(rows), rng.uniform(0.01, 0.5, 30)) + rng.uniform(0, math.tau, 30)
    waves = np.sin(phases).sum(axis=1)
    return np.interp(waves, [waves.min(), waves.max()], [-1, 1])


def _chirp(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.sin(np.cumsum(np.geomspace(0.03, rng.uniform(0.5, 0.8), rows)))


def _staircase(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.sort(np.r_[-1, rng.uniform(-0.6, 0.6), 1])[3 * np.arange(rows) // rows]


def _pulse(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.where(np.abs(np.arange(rows) / rows - rng.uniform(0.3, 0.7)) < 0.15, 1.0, -1.0)


class Excitation(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]
    rich: bool
    smooth: bool = False


STEPS, WAVES = Excitation(_steps, True), Excitation(_waves, True, True)
EXCITATIONS = {
    "steps": STEPS,
    "waves": WAVES,
    "chirp": Excitation(_chirp, True, True),
    "relay": Excitation(lambda rng, rows: np.sign(_steps(rng, rows)), False),
    "staircase": Excitation(_staircase, False),
    "pulse": Excitation(_pulse, False),
    "sine": Excitation(lambda rng, rows: np.sin(rng.uniform(0.08, 0.3) * np.arange(rows)), False, True),
}
NUISANCES = (
    *("white", "coloured", "drift", "gusts", "growing", "heavy tails"),
    *("spikes", "noisy input", "late input", "feedback", "coarse"),
)


def response(
    plant: Plant,
    inputs: np.ndarray,
    smooth: bool,
    load: np.ndarray | None = None,
    control: Callable[[int, float], float] | None = None,
) -> np.ndarray:
    """From rest. The load adds to the first input, and a controller overwrites that one in `inputs`."""
    rows, h, x = len(inputs), DT / _STEPS_A_ROW, np.zeros(plant.states)
    spline, outputs = CubicSpline(np.arange(rows), inputs), []
    offsets, idle = np.linspace(0, 1, 2 * _STEPS_A_ROW + 1), not any(plant.rates(x, [1.0] * plant.inputs))
    for row in range(-_SETTLING_ROWS, rows):
        acting, push = max(row - plant.late_rows, 0), load[row] if load is not None and row >= 0 else 0.0
        if row >= 0 and control:
            inputs[row, 0] = control(row, plant.sensors(x, inputs[max(acting - 1, 0)])[0])
        if row >= 0:
            outputs.append(plant.sensors(x, inputs[acting]))
        moving = smooth and row >= plant.late_rows and acting < rows - 1
        course = spline(acting + offsets) if moving else np.tile(inputs[acting], (len(offsets), 1))
        course[:, 0] += push

        def slope(state: np.ndarray, u: np.ndarray, extra: float = push * idle) -> np.ndarray:
            return np.add(plant.rates(state, u), extra)

        for begin, middle, end in zip(course[:-1:2], course[1::2], course[2::2], strict=True):
            first = slope(x, begin)
            second = slope(x + h / 2 * first, middle)
            third = slope(x + h / 2 * second, middle)
            x = x + h / 6 * (first + 2 * (second + third) + slope(x + h * third, end))
    return np.array(outputs)


def logged(
    rng: np.random.Generator,
    plant: Plant,
    inputs: np.ndarray,
    smooth: bool,
    nuisance: str,
    noise: float,
    training: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the outputs. A fresh record has disturbances, but a sound logger and no loop."""
    rows, inputs, load, control = len(inputs), inputs.copy(), None, None
    shape = rows, len(plant.sensors(np.zeros(plant.states), inputs[0]))
    errors = noise * (rng.standard_t(3, shape) if nuisance == "heavy tails" else rng.standard_normal(shape))
    if nuisance in ("drift", "feedback"):
        load = lfilter([0.01], [1, -0.996], rng.standard_normal(rows))
    if nuisance == "gusts":
        load = 0.12 * rng.standard_normal(rows)
    if nuisance == "feedback" and training:
        setpoint, integral = 0.5 * inputs[:, 0], 0.0

        def control(row: int, output: float) -> float:
            nonlocal integral
            miss = setpoint[row] - output - errors[row, 0]
            integral = _within(integral + 0.6 * plant.loop_gain * DT * miss, 1)
            return _within(plant.loop_gain * miss + integral, 1)

    clean = response(plant, inputs, smooth, load, control)
    if nuisance == "coloured":
        errors = lfilter([0.5], [1, -1.2, 0.3], errors, axis=0)
    if nuisance == "growing":
        errors *= np.hypot(0.2, 3 * clean)
    if nuisance == "spikes" and training:
        errors += (rng.random(shape) < 0.015) * rng.normal(0, 0.8, shape)
    if nuisance == "noisy input" and training:
        inputs += 0.06 * rng.standard_normal(inputs.shape)
    if nuisance == "late input":
        inputs = inputs[np.maximum(np.arange(rows) - plant.late_rows - 2, 0)]
    return inputs, np.round((clean + errors) * 25) / 25 if nuisance == "coarse" else clean + errors
