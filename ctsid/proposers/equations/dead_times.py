"""Guesses of an equation's dead times, since a fit finds only those nearby."""

from dataclasses import replace

import numpy as np

from ctsid.expr.expressions import Role, Variable
from ctsid.inference.objective import Fit, Objective
from ctsid.model.equations import Form
from ctsid.model.family import Family, Parameter
from ctsid.model.signals import Signals
from ctsid.numerics.dead_times import scan_dead_times

_MOST_DELAYS, _SHIFTS = 200, 15
_WORTH_A_FIT = 3.0
"""In deviance."""


def other_delays(objective: Objective, fit: Fit) -> list[Fit]:
    """With one input's dead time changed, if a scan finds one that helps the equation as it stands."""
    family, samples = objective.family, objective.samples
    scanned = family.of_kind("delay") & family.having("optional")
    if not len(places := np.flatnonzero(scanned)):
        return []
    # A step reads every row between its lanes' dead times, so the scan costs as much as it spans.
    span = np.clip(np.diff(samples.edges).max() / 5, 1, _MOST_DELAYS)
    shifts = samples.interval * np.geomspace(0.5, span, _SHIFTS)
    shifts, priors = np.r_[0.0, shifts, -shifts], family.priors
    thetas = np.tile(fit.theta, (len(places), len(shifts), 1))
    thetas[np.arange(len(places)), :, places] += shifts
    thetas = np.where(scanned, thetas.clip(priors.low, priors.high), thetas).reshape(-1, len(scanned))
    values = objective.values(thetas, Fit(fit.theta, fit.free | scanned, fit.solver))
    best = thetas[values.argmin()]
    guess = Fit(best, np.where(scanned, best > 0, fit.free), fit.solver)
    return [guess] if values.min() < values[0] - _WORTH_A_FIT else []


def likely_delays(family: Family, signals: Signals) -> np.ndarray:
    """From the equation's weak form on smoothed derivatives."""
    rows = len(signals.polynomials)
    per_scale = signals.time_scale * rows / sum(time[-1] - time[0] for time in signals.times)
    width = max(min(round(0.4 * per_scale), rows // (40 * len(signals.times))), 1)
    longest = max(float(time[-1] - time[0]) for time in signals.times) / 5
    interval = float(np.ptp(signals.times[0])) / (len(signals.times[0]) - 1)

    def averaged(variables: list[Variable], source: Signals = signals) -> np.ndarray:
        return np.column_stack([source.averaged(source.column(variable), width) for variable in variables])

    def trials(delay: Parameter) -> list[float]:
        low, high = delay.prior.low, min(delay.prior.high, max(longest, 2 * delay.prior.low))
        spacing = max(interval * max(width / 2, 1), (high - low) / _MOST_DELAYS)
        return [
            delay.value,
            *np.arange(low, high + spacing / 2, spacing).tolist() * (delay.status != "fixed"),
        ]

    return np.array(
        scan_dead_times(
            averaged([Variable(Role.OUTPUT, output, order) for output, order in enumerate(signals.orders)]),
            averaged(Form(signals.orders, signals.holds).states),
            lambda index, delay: averaged(
                [Variable(Role.INPUT, index)], replace(signals, delays={index: delay})
            ),
            [trials(parameter) for parameter in family.parameters if parameter.kind == "delay"],
        )
    )
