"""A scan for dead times by regression on smoothed derivatives, since a fit finds only those nearby."""

from dataclasses import replace

import numpy as np

from ctsid.expr.expressions import Role, Variable
from ctsid.model.equations import Form
from ctsid.model.family import Family
from ctsid.model.signals import Signals
from ctsid.numerics.priors import Prior

_MOST_DELAYS = 200


def likely_delays(family: Family, signals: Signals) -> np.ndarray:
    """Shift each input in turn. A weak input's dead time may show only once a stronger one's is known."""
    delays = [parameter for parameter in family.parameters if parameter.kind == "delay"]
    rows = len(signals.polynomials)
    per_scale = signals.time_scale * rows / sum(time[-1] - time[0] for time in signals.times)
    width = max(min(round(0.4 * per_scale), rows // (40 * len(signals.times))), 1)
    signals = replace(signals, delays={index: delay.value for index, delay in enumerate(delays)})
    for _ in delays:
        before = signals
        for index, parameter in enumerate(delays):
            if parameter.status != "fixed":
                signals = _with_likely_delay(index, parameter.prior, signals, width)
        if signals is before:
            break
    return np.array(list(signals.delays.values()))


def _with_likely_delay(index: int, prior: Prior, signals: Signals, width: int) -> Signals:
    """One input shifted to where a linear regression fits clearly better, if anywhere."""
    longest = max(float(time[-1] - time[0]) for time in signals.times) / 5
    interval = float(np.ptp(signals.times[0])) / (len(signals.times[0]) - 1)
    high = min(prior.high, max(longest, 2 * prior.low))
    spacing = max(interval * max(width / 2, 1), (high - prior.low) / _MOST_DELAYS)
    trials = np.arange(prior.low, high + spacing / 2, spacing)
    present, *others = _misfits(signals, index, [signals.delays[index], *trials], width)
    # A periodic input fits equally well a period later: take the first delay that is nearly best.
    best = int(np.argmax(np.array(others) <= min(others) + 0.02))
    if others[best] < present - 0.1:
        return replace(signals, delays={**signals.delays, index: float(trials[best])})
    return signals


def _misfits(signals: Signals, index: int, delays: list[float], width: int) -> list[float]:
    """For each delay of one input, the log of the error that a linear regression leaves, up to a constant."""

    def averaged(variables: list[Variable], source: Signals = signals) -> np.ndarray:
        return np.column_stack([source.averaged(source.column(variable), width) for variable in variables])

    states, inputs = Form(signals.orders, signals.holds).states, range(len(signals.holds))
    known = averaged(states + [Variable(Role.INPUT, other) for other in inputs if other != index])
    basis = np.linalg.qr(np.column_stack([np.ones(len(known)), known]))[0]
    targets = averaged([Variable(Role.OUTPUT, output, order) for output, order in enumerate(signals.orders)])
    shifted = np.hstack(
        [averaged([Variable(Role.INPUT, index)], replace(signals, delays={index: d})) for d in delays]
    )
    targets, shifted = (columns - basis @ (basis.T @ columns) for columns in (targets, shifted))
    energies = np.outer(np.sum(shifted**2, axis=0), np.sum(targets**2, axis=0))
    explained = (shifted.T @ targets) ** 2 / (energies + 1e-300)
    return np.log(np.maximum(1 - explained, 1e-12)).sum(axis=1).tolist()
