"""First guesses of an equation's dead times, from its weak form on smoothed derivatives."""

from dataclasses import replace

import numpy as np

from ctsid.expr.expressions import Role, Variable
from ctsid.model.equations import Form
from ctsid.model.family import Family, Parameter
from ctsid.model.signals import Signals
from ctsid.numerics.dead_times import scan_dead_times

_MOST_DELAYS = 200


def likely_delays(family: Family, signals: Signals) -> np.ndarray:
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
