"""What a fit's residuals and dynamics say about it."""

import numpy as np
from msgspec import structs

from ctsid.engine.kernel import Keep
from ctsid.expr.derivatives import values_and_slopes
from ctsid.expr.expressions import Role, Variable
from ctsid.inference.objective import Fit, Objective
from ctsid.model.noise import NOISE_FLOOR
from ctsid.numerics.correlation import Correlations, correlation_tests
from ctsid.numerics.quadratics import covariance_root
from ctsid.work import keyed_rng

MISFIT_P_VALUE = 0.002
"""Stricter than the tests' own 5%, since this verdict tells the user that no candidate fits."""
FEEDBACK_P_VALUE = 0.001

_DRAWS = 8
_UNSTABLE_GROWTH = 1e4


def residual_tests(objective: Objective, fit: Fit) -> Correlations:
    samples, family = objective.samples, objective.family
    errors, weights = objective.innovations(_with_drawn_starts(objective, fit))
    measured = np.log(samples.measured) if family.space.logarithmic else samples.measured
    # The paper's methods may return a model that diverges.
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.sqrt(np.nansum(errors**2, axis=0) / samples.counts)
        # Residuals under the noise floor are rounding and integration error: the tests skip them as zeros.
        residuals = errors * np.sqrt(weights) * sizes * (sizes > NOISE_FLOOR * np.array(family.spreads))
        signals = map(samples.by_record, (residuals, samples.polynomials[:, :, 0], measured))
        return correlation_tests(
            *signals, family.vocabulary.inputs, family.vocabulary.outputs, feedthrough=False
        )  # type: ignore[call-arg]


def _with_drawn_starts(objective: Objective, fit: Fit) -> Fit:
    """Each experiment's own parameters drawn from their posterior, which gives the residuals the noise's law.

    At their mode they take a share of the noise out, and in short records that shows as a pattern.
    """
    own = fit.free & (np.arange(len(fit.free)) >= objective.family.space.shared)
    quadratic = objective.quadratic(fit, own) if len(objective.samples.edges) > 2 and own.any() else None
    if quadratic is None:
        return fit
    steps = keyed_rng("starts").standard_normal((_DRAWS, own.sum())) @ covariance_root(quadratic.curvature).T
    thetas = objective.coordinates.moved(fit.theta, steps, own)
    typical = np.argmin(np.abs(objective.values(thetas, fit) - quadratic.value - own.sum()))
    return structs.replace(fit, theta=thetas[typical])


def patternless(tests: Correlations) -> bool:
    """Whether the residuals are unpredictable. Their size may vary, which no term would mend."""
    p_values = [test.p_value for test in tests.tests if not test.name.endswith("e²")]
    return not p_values or min(p_values) * len(p_values) >= MISFIT_P_VALUE


def size_varies(tests: Correlations) -> bool:
    return any(
        test.name.endswith("e²") and test.p_value * len(tests.tests) < MISFIT_P_VALUE for test in tests.tests
    )


def is_unstable(objective: Objective, fit: Fit) -> bool:
    """Whether a free run magnifies a tiny change of its initial state, as chaos and instability do."""
    family, share = objective.family, 1e-9
    nudged = fit.theta + share * family.priors.unit * family.of_kind("initial")
    with np.errstate(all="ignore"):
        runs = objective.free_runs(np.array([fit.theta, nudged]), fit)
        gaps = np.max(
            [np.abs(outputs[:, :, 1] - outputs[:, :, 0]).max(axis=0) for _, outputs in runs], axis=0
        )
    return not np.all(gaps < _UNSTABLE_GROWTH * share * np.nanstd(objective.samples.measured, axis=0))


def fastest_rate(objective: Objective, fit: Fit) -> float:
    """The largest pole's size, at the median state and inputs."""
    simulator = objective.simulator(fit.free, fit.solver)
    state = np.median(simulator.along(fit.theta, Keep.STATES), axis=0)
    inputs = np.median(objective.samples.polynomials[:, :, 0], axis=0)
    point = {Role.STATE: state, Role.INPUT: inputs, Role.PARAMETER: fit.theta}
    drift = objective.family.space_without(objective.family.absent(fit.free)).drift
    states = [Variable(Role.STATE, index) for index in range(len(drift))]
    with np.errstate(all="ignore"):
        slopes = values_and_slopes(drift, lambda v: 0.0 if v.shift else point[v.role][v.index], states)[1]
    return float(np.abs(np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0))).max())
