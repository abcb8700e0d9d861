"""Coefficients that minimise a model's one-step or free-run error.

Both errors are handled alike: the model is run, linearised in its coefficients, and moved by a damped
Gauss-Newton step. Without noise terms the one-step error is linear, and the first step is least squares.
"""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.factoring import Factored
from ctsid.discrete.linearising import linearise
from ctsid.discrete.model import NarmaxModel, Term, is_noise
from ctsid.discrete.timeline import Table
from ctsid.discrete.trial import Trial, attempt
from ctsid.numerics import factorising
from ctsid.numerics.levenberg_marquardt import Step, levenberg_marquardt

Limits = Mapping[Term, tuple[float, float]]
"""Terms that the model must hold, each with its coefficient's range. Equal ends fix the coefficient."""

UNBOUNDED = (-np.inf, np.inf)
_RANK_TOLERANCE = 1e-13
_LEAST_DAMPING = 1e-11


def free_terms(model: NarmaxModel, limits: Limits) -> list[Term]:
    return [term for term in model.terms if np.not_equal(*limits.get(term, UNBOUNDED))]


def fit(
    model: NarmaxModel,
    table: Table,
    limits: Limits,
    *,
    iterations: int = 12,
    tolerance: float = 1e-3,
    filtered: bool = True,
    precise: bool = False,
) -> Trial:
    """Levenberg-Marquardt from the model's coefficients, until the loss falls by less than `tolerance`."""
    low, high = np.array([limits.get(term, UNBOUNDED) for term in model.terms]).reshape(-1, 2).T
    trial = attempt(replace(model, coefficients=np.clip(model.coefficients, low, high)), table)
    free, terms = low < high, free_terms(model, limits)
    linear = not table.free_run and not any(map(is_noise, model.terms))
    tolerance = min(tolerance, 1000 * tolerance / max(table.rows, 1)) if not table.free_run else tolerance

    def linearised(here: Trial) -> tuple[float, Callable[[float], Step[Trial]]]:
        regression, now = linearise(here, terms, filtered=filtered, precise=precise), here.model.coefficients

        def step(damping: float) -> Step[Trial]:
            coefficients, damping = now.copy(), damping * (damping >= _LEAST_DAMPING)
            coefficients[free] += _step(regression, damping, (low - now)[free], (high - now)[free])
            moved = attempt(replace(model, coefficients=np.clip(coefficients, low, high)), table)
            at_minimum = 0 <= moved.loss - here.loss < tolerance * 1e-3
            return Step(moved, moved.loss, np.inf if at_minimum else damping)

        return here.loss, step

    iterations = (1 if linear else iterations) if terms and np.isfinite(trial.loss) else 0
    start = Step(trial, trial.loss, 0.0)
    return levenberg_marquardt(start, linearised, iterations, tolerance, _LEAST_DAMPING).point


def _step(regression: Factored, damping: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    factor, _, lengths = regression
    count, unit = len(low), lengths[-1] / lengths[:-1]
    matrix = np.vstack([factor[:-1, :-1], np.sqrt(damping) * np.eye(count)])
    target = np.concatenate([factor[:-1, -1], np.zeros(count)])
    step = factorising.lstsq(matrix, target, _RANK_TOLERANCE) * unit
    if not np.any((step < low) | (step > high)):
        return step
    from scipy.optimize import lsq_linear

    return lsq_linear(matrix, target, (low / unit, high / unit), method="bvls").x * unit


def fit_closely(model: NarmaxModel, table: Table, limits: Limits) -> Trial:
    """The fit of a chosen structure: by QR, and to convergence.

    Noise terms are fitted by extended least squares, whose steps ignore that the residuals depend on the
    coefficients. Exact steps then take that estimate on to the minimum of the prediction error.
    """
    if not table.free_run and any(map(is_noise, model.terms)):
        model = fit(model, table, limits, filtered=False, precise=True).model
    return fit(model, table, limits, iterations=30, tolerance=1e-5, precise=True)
