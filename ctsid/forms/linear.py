"""The linear form: its holds, dead times, order and integrators."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from ctsid.data.holds import Hold
from ctsid.data.records import Dataset, Record
from ctsid.forms.grid import Grid, deviations
from ctsid.forms.growing import best, first_fits, grown, pruned
from ctsid.forms.judging import Bench
from ctsid.forms.modal import Modal, regressors
from ctsid.forms.plant import Filter, Mode, Plant, filter_of, initial_states, tag
from ctsid.forms.pricing import Merit
from ctsid.forms.regression import Regression
from ctsid.forms.shapes import coefficient, constant
from ctsid.model.family import Parameter
from ctsid.numerics.priors import Prior
from ctsid.work import Work

_COLOUR_LAGS = 4
_SHORTEST_LAG = 0.05
"""In samples."""
_ENDLESS, _SLOW = 0.5, 0.1
"""In record lengths. A mode with the first time constant may be an integrator, which others help to mimic."""


class Rung(Struct, frozen=True, eq=False):
    """The linear model of one order."""

    plant: Plant
    merit: Merit


class Orders(Struct, frozen=True, eq=False):
    chosen: Rung
    tried: tuple[Rung, ...]
    """By rising order."""
    whitened: Plant | None
    """The choice on whitened signals, where the errors are slow enough for that to differ."""


def linear_orders(data: Dataset, holds: Sequence[tuple[Hold, ...]], work: Work) -> Orders:
    levels = _levels(data)
    records = [Record(record.time, record.inputs - levels, record.outputs) for record in data.records]
    path = _path([Grid.of(records, hold) for hold in holds], work)
    fit, whitened = pruned(best(path)), None
    chosen, *tried = (Rung(_plant(each.model, fit.grid, data, levels), each.merit) for each in (fit, *path))
    if fit.merit.rests_on_little:
        model = pruned(best(_path([fit.grid.whitened(fit.errors)], work))).model
        # The filter has changed the initial states and the offsets, and only those.
        model = replace(model, starts=0 * model.starts, gains=model.gains.copy())
        model.gains[:, -1] += np.nanmean(
            fit.grid.fitted.measured.T - model.gains @ regressors(model, fit.samples), axis=1
        )
        whitened = _plant(model, fit.grid, data, levels)
    return Orders(chosen, tuple(tried), whitened)


def _path(grids: Sequence[Grid], work: Work) -> list[Regression]:
    paths = work.map(
        _begun, tuple(grids), [(n, delayed) for delayed in (False, True) for n in range(len(grids))]
    )
    leader = best([best(path) for path in paths])
    return grown(next(path for path in paths if leader in path))


def _begun(grids: tuple[Grid, ...], choice: tuple[int, bool]) -> list[Regression]:
    return first_fits(grids[choice[0]], choice[1])


def with_colour(plant: Plant, data: Dataset) -> Plant:
    """With autoregressive noise, which is slow as a first guess."""
    colour = {
        f"colour({name}, {lag})": Parameter("", "colour", Prior(0.0, 1.0), value=0.9 * (lag == 1))
        for name in data.output_names
        for lag in range(1, _COLOUR_LAGS + 1)
    }
    return structs.replace(plant, common=colour | plant.common)


def _levels(data: Dataset) -> np.ndarray:
    """A round number near each input's mean."""
    inputs = np.concatenate([record.inputs for record in data.records])
    pairs = zip(np.nanmean(inputs, axis=0).tolist(), deviations(inputs).tolist(), strict=True)
    return np.array(
        [round(mean, -math.floor(math.log10(size))) * (abs(mean) > size / 2) for mean, size in pairs]
    )


def _plant(model: Modal, grid: Grid, data: Dataset, levels: np.ndarray) -> Plant:
    common = {}
    longest = float(np.diff(grid.whole.edges).max() * grid.interval)
    for index, (name, lag) in enumerate(zip(data.input_names, model.lags, strict=True)):
        if levels[index]:
            common["level" + tag((data.input_names, index))] = constant(levels[index])
        if lag > _SHORTEST_LAG:
            prior = Prior(0.0, float(max(lag, 1) * grid.interval), low=0.0, high=longest)
            common[f"delay({name})"] = Parameter("", "delay", prior, value=float(lag * grid.interval))
    offsets = grid.output_means + grid.output_sizes * model.gains[:, -1]
    for name, offset, size in zip(
        data.output_names, offsets.tolist(), grid.output_sizes.tolist(), strict=True
    ):
        common[f"offset({name})"] = Parameter("", "offset", Prior(offset, size), value=offset)
    return Plant(grid.whole.holds, filter_of(model, grid, data), common)


def with_integrator(bench: Bench, plant: Plant) -> Plant | None:
    """With one in place of all the slow modes, and silent as yet; if the slowest outlasts the records."""
    data, main = bench.data, plant.main
    longest, first = max(record.time[-1] - record.time[0] for record in data.records), main.modes[0]

    def lasts(mode: Mode, share: float) -> bool:
        if mode.kind == "pair":
            return 1 / main.parameters[f"omega{mode.label}"].value > share * longest
        return main.parameters[f"tau{mode.label}"].value > share * longest

    if not lasts(first, _ENDLESS):
        return None
    quick = (mode.label for mode in main.modes if not lasts(mode, _SLOW))
    rest = main.relabelled({label: str(number) for number, label in enumerate(quick, 2)})
    records, label = data.records, first.label
    inputs = deviations(np.concatenate([record.inputs for record in records]))
    outputs = deviations(np.concatenate([record.outputs for record in records]))
    size = inputs[first.lead] * longest * _SLOW
    own = {f"bias{label}": coefficient(0.0, inputs[first.lead])}
    own |= initial_states(f"x{label}", [0.0] * len(records), size)
    for index, spread in enumerate(outputs):
        own[f"gain{label}{tag((data.output_names, index))}"] = coefficient(0.0, spread / size)
    for index in sorted(set(range(len(inputs))) - {first.lead}):
        own[f"b{label}{tag((data.input_names, index))}"] = coefficient(
            0.0, inputs[first.lead] / inputs[index]
        )
    modes = (Mode(label, first.lead, "integrator"), *rest.modes)
    return structs.replace(plant, main=Filter(modes, own | rest.parameters))
