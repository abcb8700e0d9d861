"""What a fitted model's own dynamics are like along the record."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from msgspec import structs

from ctsid.data.records import Record
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import Role, Variable, evaluate
from ctsid.inference.objective import Fit, Objective
from ctsid.numerics import factorising
from ctsid.numerics.exponentials import exponentials
from ctsid.numerics.regression import least_squares
from ctsid.selection.stability import magnifies, runs_away
from ctsid.selection.tuning import TUNING

_MOST_ROWS = 4096


def is_unstable(objective: Objective, fit: Fit) -> bool:
    """Whether the model magnifies a small change of state along a stretch of any record, as chaos does."""
    jacobians, samples = _jacobians(objective, fit), objective.samples
    stretches = (
        np.arange(start, min(start + _MOST_ROWS, end - 1))
        for first, end in pairwise(samples.edges)
        for start in range(first, end - 1, _MOST_ROWS)
    )
    return any(
        magnifies(exponentials(jacobians(rows) * samples.intervals[rows + 1, None, None]))
        for rows in stretches
    )


def can_run_away(objective: Objective, fit: Fit) -> bool:
    """The stability check of every model, for a differential equation."""
    samples, family = objective.samples, objective.family
    wiring, impulses = (
        structs.replace(family.wiring, start=None),
        [hold == "impulse" for hold in family.holds],
    )
    in_use = structs.replace(fit, solver=structs.replace(fit.solver, methods=Solver().methods))

    def simulate(inputs: np.ndarray) -> np.ndarray:
        time, unseen = (
            samples.interval * np.arange(len(inputs)),
            np.full((len(inputs), len(family.spreads)), np.nan),
        )
        probe = Samples.of([Record(time, np.where(impulses, 0.0, inputs), unseen)], family.holds, wiring)
        if samples.clock is not None:
            probe.polynomials[:, samples.clock, 0] = np.resize(_times_seen(samples, samples.clock), len(time))
        return Objective(family, probe, is_probe=True).free_run(in_use)

    return runs_away(
        simulate, samples.by_record(samples.polynomials[:, : len(family.holds), 0]), samples.measured
    )


def _times_seen(samples: Samples, clock: int) -> np.ndarray:
    """Even steps through the longest record, which a probe repeats: a model says nothing of later times."""
    times = max(samples.by_record(samples.polynomials[:, clock, 0]), key=np.ptp)
    steps = np.clip(np.ptp(times) // samples.interval, 1, TUNING.probe_rows)
    return times[0] + samples.interval * np.arange(steps)


def is_too_fast(objective: Objective, fit: Fit) -> bool:
    """Whether a pole typically lies far beyond the sampling rate, or an output shows no dynamics at all."""
    rows = np.arange(0, len(objective.samples), len(objective.samples) // _MOST_ROWS + 1)
    poles = factorising.eigvals(np.median(_jacobians(objective, fit)(rows), axis=0))
    return bool(np.abs(poles).max() * objective.samples.interval > 2 * np.pi) or _is_static(objective, fit)


def _jacobians(objective: Objective, fit: Fit) -> Callable[[np.ndarray], np.ndarray]:
    """From rows of any records, their (rows, states, states)."""
    family, samples = objective.family, objective.samples
    states = objective.simulator(fit.free, fit.solver).along(fit.theta, Keep.STATES)
    drift, shared = family.space_without(family.absent(fit.free)).drift, family.space.shared
    slopes = {
        (i, j): derivative(rate, Variable(Role.STATE, j))
        for i, rate in enumerate(drift)
        for j in range(len(drift))
    }

    def at(rows: np.ndarray) -> np.ndarray:
        def value(v: Variable) -> np.ndarray | float:
            if v.role is not Role.PARAMETER:
                signals = states if v.role is Role.STATE else samples.polynomials[:, :, 0]
                return 0.0 if v.shift else signals[rows, v.index]
            if v.index < shared:
                return fit.theta[v.index]
            return fit.theta[family.by_experiment[samples.record_of[rows], v.index - shared]]

        jacobians = np.zeros((len(rows), len(drift), len(drift)))
        with np.errstate(all="ignore"):
            for (i, j), slope in slopes.items():
                jacobians[:, i, j] = evaluate(slope, value)
        return np.nan_to_num(jacobians, posinf=0, neginf=0)

    return at


def _is_static(objective: Objective, fit: Fit) -> bool:
    """Whether cubics in the present inputs explain an output well, and about as well as the model does."""
    samples, stride = objective.samples, len(objective.samples) // _MOST_ROWS + 1
    inputs, errors = (
        samples.polynomials[::stride, :, 0],
        (samples.measured - objective.free_run(fit))[::stride],
    )
    columns = np.hstack(
        [np.ones((len(inputs), 1)), *((inputs - inputs.mean(axis=0)) ** k for k in (1, 2, 3))]
    )
    for values, own, seen in zip(
        samples.measured[::stride].T, errors.T, samples.observed[::stride].T, strict=True
    ):
        if seen.sum() > 10 * columns.shape[1]:
            left = least_squares(columns[seen], values[seen])[1] / seen.sum()
            with np.errstate(over="ignore"):
                if left < min(1.1 * np.mean(own[seen] ** 2), 0.1 * np.var(values[seen])):
                    return True
    return False
