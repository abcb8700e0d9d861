"""The modal table of a linear or block model."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs
from scipy.ndimage import uniform_filter1d

from ctsid.data.records import Dataset
from ctsid.data.units import seconds_in
from ctsid.expr.equations import Estimate
from ctsid.proposers.blocks.building import BlockDiagram
from ctsid.proposers.blocks.model import BlockModel, tag
from ctsid.proposers.linear.grid import Grid, levelled
from ctsid.results.modal import VibrationMode

_SMOOTHED_BINS = 7
_LEAST_POWER = 0.01
"""Within the band, as a share of the greatest."""


def modal_table(
    plant: BlockModel, parameters: Sequence[Estimate], data: Dataset
) -> tuple[VibrationMode, ...]:
    """From the slowest. An integrator is no mode of vibration, and is left out."""
    # A parameter is printed under another name if a channel has its own.
    diagram = BlockDiagram(plant, data)
    own_names = dict(zip(diagram.vocabulary().parameters, diagram.named, strict=True))
    estimates = {own_names.get(row.name): row for row in parameters}
    hertz, (lowest, highest) = 1 / (seconds_in(data) or 1.0) / (2 * np.pi), input_band(data)
    outputs, modes = data.output_names, []
    for mode in (each for each in plant.main.modes if each.kind != "integrator"):

        def weights(kind: str, label: str = mode.label) -> np.ndarray:
            rows = (estimates.get(kind + label + tag((outputs, n))) for n in range(len(outputs)))
            return np.array([row.estimate if row else 0.0 for row in rows])

        damping = estimates.get(f"zeta{mode.label}")
        rate = estimates[f"omega{mode.label}"] if damping else _scaled(estimates[f"tau{mode.label}"], 1.0, -1)
        # In the free motion, a pair's second state is its first times the pole over the natural frequency.
        ratio = -damping.estimate + np.sqrt(damping.estimate**2 - 1 + 0j) if damping else 0j
        amplitudes = weights("gain") + ratio * weights("lead")
        largest = int(np.argmax(np.abs(amplitudes)))
        shape = amplitudes / (amplitudes[largest] or 1.0)
        modes.append(
            VibrationMode(
                int(mode.label),
                structs.replace(_scaled(rate, hertz, 1), name=f"frequency{mode.label}"),
                damping,
                float(weights("gain")[largest]),
                dict(zip(outputs, np.copysign(np.abs(shape), shape.real).tolist(), strict=True)),
                dict(zip(outputs, np.degrees(np.angle(shape)).tolist(), strict=True)),
                not lowest <= rate.estimate <= highest,
            )
        )
    return tuple(sorted(modes, key=lambda mode: mode.frequency.estimate))


def _scaled(row: Estimate, factor: float, exponent: int) -> Estimate:
    ends = [end and factor * end**exponent for end in (row.q05, row.q95)][::exponent]
    return Estimate(row.name, factor * row.estimate**exponent, ends[0], ends[1])


def input_band(data: Dataset) -> tuple[float, float]:
    """In radians per unit of time: from the lowest to the highest frequency at which some input has power.

    Steps have most of theirs at the lowest, and yet excite all. So the inputs' changes count too.
    """
    grid = Grid.of(levelled(data), ["zero" for _ in data.input_names])
    pieces = grid.samples.by_record(grid.samples.polynomials[:, :, 0])
    length = max(map(len, pieces))
    tapered = ((each - each.mean(axis=0)) * np.hanning(len(each))[:, None] for each in pieces)
    powers = np.sum([np.abs(np.fft.rfft(each, length, axis=0)) ** 2 for each in tapered], axis=0)
    turns = 2 * np.pi * np.fft.rfftfreq(length)
    both = np.hstack([powers, powers * np.sin(turns / 2)[:, None] ** 2])
    smooth = uniform_filter1d(both, _SMOOTHED_BINS, axis=0)
    excited = turns[np.any(smooth >= _LEAST_POWER * smooth.max(axis=0), axis=1)] / grid.interval
    return float(excited[0]), float(excited[-1])
