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
from ctsid.forms.judging import Bench, Trial
from ctsid.forms.modal import Modal, regressors
from ctsid.forms.plant import Filter, Plant, filter_of, initial_states, tag
from ctsid.forms.pricing import Merit
from ctsid.forms.regression import Regression
from ctsid.forms.shapes import coefficient, constant
from ctsid.model.family import Parameter
from ctsid.numerics.priors import Prior
from ctsid.work import Work

_COLOUR_LAGS = 4
_SHORTEST_LAG = 0.05
"""In samples."""
_ENDLESS = 3.0
"""A time constant of this many record lengths cannot be told from an integrator."""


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


def with_integrator(bench: Bench, trial: Trial) -> Plant | None:
    """If the slowest mode outlasts the records and makes most of an output. A mere drift does not."""
    plant, data = trial.plant, bench.data
    mode, own, common = plant.main.modes[0], dict(plant.main.parameters), dict(plant.common)
    longest = max(record.time[-1] - record.time[0] for record in data.records)
    if mode.kind != "lag" or (tau := own.pop(f"tau{mode.label}").value) < _ENDLESS * longest:
        return None
    signals, [state] = bench.signals(trial), mode.states
    course = signals.of(signals.wiring.states[state])
    names = [f"gain{mode.label}{tag((data.output_names, n))}" for n in range(len(data.output_names))]
    gains = np.array([own[name].value if name in own else 0.0 for name in names])
    shares = np.abs(gains) * course.std() / deviations(signals.samples.measured)
    if shares.max() < 0.7:
        return None
    # The state takes the place of the offset of the output that it moves most.
    offsets = [f"offset({name})" for name in data.output_names]
    most = int(np.argmax(shares))
    shift = common.pop(offsets[most]).value / gains[most] if offsets[most] in common else 0.0
    for name, offset, gain in zip(names, offsets, gains, strict=True):
        own[name] = coefficient(gain / tau, abs(gains[most]) / tau)
        if offset in common:
            common[offset] = structs.replace(common[offset], value=float(common[offset].value - gain * shift))
    integral = tau * (course + shift)
    own[f"bias{mode.label}"] = coefficient(-course.mean(), integral.std() / longest)
    own |= initial_states(
        state, integral[signals.samples.edges[:-1]].tolist(), integral.std(), integral.mean()
    )
    modes = (structs.replace(mode, kind="integrator"), *plant.main.modes[1:])
    return structs.replace(plant, main=Filter(modes, own), common=common)
