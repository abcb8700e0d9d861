"""The most probable parameters of one structure, by Levenberg-Marquardt on the likelihood."""

import math

import numpy as np
from msgspec import structs

from ctsid.engine.simulator import LOOSEST, Solver
from ctsid.inference.fit_loop import descend
from ctsid.inference.objective import Fit, Objective

_TOLERANCE_PER_NOISE = 0.01
_TIGHTEST = 1e-6
_NEGLIGIBLE = 0.01
"""Integration error that adds no more than this to χ² moves no estimate by over a tenth of its deviation."""
_MOST_TIGHTENINGS = 6


def fitted(objective: Objective, start: Fit, gain: float, iterations: int = 20, bar: float = math.inf) -> Fit:
    """As `optimised`, in all free parameters, and with a tolerance that follows the noise."""
    fit, errors = optimised(objective, start, start.free, gain, iterations, bar)
    if not math.isfinite(fit.deviance) and start.solver.tolerance < LOOSEST:
        loose = structs.replace(start, solver=structs.replace(start.solver, tolerance=LOOSEST))
        fit, errors = optimised(objective, loose, start.free, gain, iterations, bar)
    if not math.isfinite(fit.deviance):
        return fit
    # In half decades, so that fits of like quality share their steps.
    digits = math.floor(2 * math.log10(max(_TOLERANCE_PER_NOISE * errors.min(), _TIGHTEST)) + 0.5) / 2
    tolerance = min(10**digits, LOOSEST)
    while tolerance < fit.solver.tolerance / 4:
        solver = structs.replace(fit.solver, tolerance=tolerance)
        finer = optimised(objective, structs.replace(fit, solver=solver), fit.free, gain, iterations, bar)[0]
        if math.isfinite(finer.deviance):
            return finer
        tolerance *= 10
    return structs.replace(
        fit, solver=structs.replace(fit.solver, tolerance=max(tolerance, fit.solver.tolerance))
    )


def optimised(
    objective: Objective,
    start: Fit,
    varied: np.ndarray,
    gain: float,
    iterations: int = 20,
    bar: float = math.inf,
) -> tuple[Fit, np.ndarray]:
    """The fit with the `varied` parameters moving, and its relative errors.

    It ends when an iteration gains less than `gain`, or too little ever to bring the deviance below `bar`.
    """
    first = structs.replace(start, theta=objective.coordinates.within_bounds(start.theta, varied))
    if bar < math.inf:
        bar += float(objective.penalties(first.theta, start.free))
    theta, value, errors, spent = descend(objective, first, varied, gain, iterations, bar)
    deviance = value - float(objective.penalties(theta, start.free))
    return Fit(theta, start.free, start.solver, deviance, start.simulations + spent), errors


def refine_tolerance(
    objective: Objective, fit: Fit, gain: float, inflation: float = 1.0, iterations: int = 40
) -> Fit:
    """Fitted with either solver at hand, and with steps that a tighter tolerance shows to be short enough.

    So no fit owes anything to its integration error, or to a solver's limits. With `inflation` rows for each
    independent one, that much more error is negligible.
    """
    solver = Solver(fit.solver.tolerance, fit.solver.least_steps)
    for _ in range(_MOST_TIGHTENINGS):
        refitted = optimised(objective, structs.replace(fit, solver=solver), fit.free, gain, iterations)[0]
        if not math.isfinite(refitted.deviance):
            break
        fit, solver = refitted, tightened(objective, refitted, _NEGLIGIBLE * inflation)
        if solver == fit.solver:
            break
    explicit = structs.replace(fit, solver=structs.replace(fit.solver, methods=("explicit",)))
    if math.isfinite(objective.values(fit.theta[None], explicit)[0]):
        return fit
    return structs.replace(fit, solver=structs.replace(fit.solver, methods=("stiff",)))


def tightened(objective: Objective, fit: Fit, allowed: float) -> Solver:
    """The first solver, from the fit's own, that a tighter one changes by no more than `allowed` in χ².

    It stops short where tightening no longer helps, as where chaos or a switch sets the error.
    """
    solver, last = fit.solver, math.inf
    # The steps must be those of a fit, in which each experiment takes its own.
    errors, weights = objective.innovations(fit, apart=True)
    for _ in range(_MOST_TIGHTENINGS):
        tighter = Solver(solver.tolerance / 16, 2 * solver.least_steps, solver.methods)
        finer, finer_weights = objective.innovations(structs.replace(fit, solver=tighter), apart=True)
        with np.errstate(all="ignore"):
            changes = (finer - errors) ** 2 * weights + np.log(finer_weights / weights) ** 2 / 2
        change = float(changes[objective.samples.observed].sum())
        if not allowed < change < last / 2:
            break
        solver, errors, weights, last = tighter, finer, finer_weights, change
    return solver
