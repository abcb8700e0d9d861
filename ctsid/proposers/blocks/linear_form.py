"""The linear form: its holds, dead times, order and integrators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset
from ctsid.model.family import Parameter
from ctsid.model.physics import MAX_STATES
from ctsid.numerics.priors import Prior
from ctsid.proposers.blocks.model import BlockModel, LinearBlock, LinearMode, filter_of, initial_states, tag
from ctsid.proposers.blocks.shapes import coefficient, constant
from ctsid.proposers.linear.forward_selection import (
    TRIAL_STATES,
    best,
    chosen,
    first_fits,
    from_poles,
    grown,
    smallest_good,
)
from ctsid.proposers.linear.grid import Grid, deviations, input_levels, is_coloured, levelled
from ctsid.proposers.linear.modal import Modal, regressors
from ctsid.proposers.linear.regression import Regression
from ctsid.proposers.study import Study
from ctsid.selection.criterion import Score
from ctsid.work import Work

_NOT_FAR_WORSE = 2.0
_SHORTEST_LAG = 0.05
"""In samples."""
_ENDLESS, _SLOW = 0.5, 0.1
"""In record lengths. A mode with the first time constant may be an integrator, which others help to mimic."""


class LinearFit(Struct, frozen=True, eq=False):
    """The linear model of one order."""

    plant: BlockModel
    score: Score


class Orders(Struct, frozen=True, eq=False):
    chosen: LinearFit
    tried: tuple[LinearFit, ...]
    """By rising order."""
    whitened: BlockModel | None
    """The choice on whitened signals, unless the errors are white already."""
    feedback: bool


def linear_orders(study: Study, feedback: bool, work: Work) -> Orders:
    data, whitened = study.comparison, None
    levels, records = input_levels(data), levelled(data)
    holds = study.holds[:1] if study.is_linear_look else study.holds
    fit, path = _searched(study, [Grid.of(records, each) for each in holds], feedback, work)
    choice, *tried = (
        LinearFit(_plant(each.model, fit.grid, data, levels), each.score) for each in (fit, *path)
    )
    # Spare modes can memorise a drift, so the filter comes from the smallest model that is not far worse.
    plain = next(each for each in (*path, fit) if each.score.error < _NOT_FAR_WORSE * fit.score.error)
    if is_coloured(plain.score, fit.samples.counts):
        model = _searched(study, [fit.grid.whitened(plain.errors)], feedback, work)[0].model
        # The filter has changed the initial states and the offsets, and only those.
        model = replace(model, starts=0 * model.starts, gains=model.gains.copy())
        model.gains[:, -1] += np.nanmean(
            fit.samples.measured.T - model.gains @ regressors(model, fit.samples), axis=1
        )
        whitened = _plant(model, fit.grid, data, levels)
    return Orders(choice, tuple(tried), whitened, feedback)


def _searched(
    study: Study, grids: Sequence[Grid], feedback: bool, work: Work
) -> tuple[Regression, list[Regression]]:
    """The choice, and the models of rising order that led to it.

    A model has either dead times or direct gains. Under feedback, the latter would be the controller's.
    """
    choices = [(number, delayed) for delayed in (False, True)[feedback:] for number in range(len(grids))]
    paths, orders = work.map(_begun, tuple(grids), choices), study.settings.states
    earlier = [fit for grid in grids for fit in _from_start(study, grid, feedback)]
    if orders and max(orders) < TRIAL_STATES:
        fits = {chosen(path, orders): path for path in (*paths, *([fit] for fit in earlier))}
        return (fit := smallest_good(list(fits))), fits[fit]
    leader = best([*(best(path) for path in paths), *earlier])
    path = next((path for path in paths if leader in path), [leader])
    path = grown(path, max(orders)) if orders else grown(path)
    return chosen(path, orders), path


def _from_start(study: Study, grid: Grid, delayed: bool) -> list[Regression]:
    """With the poles and the dead times of the result that the user starts from, if that has modes."""
    values, poles = study.settings.start, list[tuple[float, float | None]]()
    for label in range(1, MAX_STATES + 1):
        omega, zeta, tau = (values.get(f"{name}{label}", 0.0) for name in ("omega", "zeta", "tau"))
        if min(omega, zeta) > 0:
            poles.append((omega * grid.interval, zeta))
        elif tau > 0:
            poles.append((grid.interval / tau, None))
    lags = np.array([max(values.get(f"delay({name})", 0.0), 0.0) for name in study.data.input_names])
    return [from_poles(grid, lags / grid.interval if delayed or lags.any() else None, poles)] if poles else []


def _begun(grids: tuple[Grid, ...], choice: tuple[int, bool]) -> list[Regression]:
    return first_fits(grids[choice[0]], choice[1])


def _plant(model: Modal, grid: Grid, data: Dataset, levels: np.ndarray) -> BlockModel:
    common = {}
    longest = float(np.diff(grid.samples.edges).max() * grid.interval)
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
    return BlockModel(grid.samples.holds, filter_of(model, grid, data), common)


def with_integrator(data: Dataset, plant: BlockModel) -> list[BlockModel]:
    """If the slowest mode outlasts the records: in place of all such modes, and of all the slow ones."""
    main, longest = plant.main, _longest(data)
    slowest = main.modes[0]
    if slowest.kind == "integrator" or slowest.label in _quicker(main, _ENDLESS * longest):
        return []
    kept = (_quicker(main, share * longest) for share in (_SLOW, _ENDLESS))
    return [_integrating(data, plant, labels, longest) for labels in dict.fromkeys(kept)]


def without_slow_modes(data: Dataset, plant: BlockModel) -> BlockModel | None:
    """None unless it has both slow and quick ones."""
    kept = _quicker(plant.main, _SLOW * _longest(data))
    if len(kept) in (0, len(plant.main.modes)):
        return None
    return structs.replace(plant, main=plant.main.relabelled({old: str(n) for n, old in enumerate(kept, 1)}))


def _longest(data: Dataset) -> float:
    return max(float(record.time[-1] - record.time[0]) for record in data.records)


def _quicker(block: LinearBlock, time: float) -> tuple[str, ...]:
    """The labels of the modes whose time constant, or time for a radian, is no longer."""

    def time_of(mode: LinearMode) -> float:
        if mode.kind == "pair":
            return 1 / block.parameters[f"omega{mode.label}"].value
        return block.parameters[f"tau{mode.label}"].value if mode.kind == "lag" else np.inf

    return tuple(mode.label for mode in block.modes if time_of(mode) <= time)


def _integrating(data: Dataset, plant: BlockModel, kept: Sequence[str], longest: float) -> BlockModel:
    """With the `kept` modes. The integrator begins like the lag that it replaces, or silent for several."""
    main, (first, *others) = plant.main, plant.main.modes
    rest, label = main.relabelled({label: str(n) for n, label in enumerate(kept, 2)}), first.label
    inputs, outputs = deviations(data.all_inputs), deviations(data.all_outputs)
    alone = first.kind == "lag" and len(kept) == len(others)
    old = {name: each.value for name, each in main.parameters.items() if alone}
    tau, starts = (
        old.get(f"tau{label}", 1.0),
        [old.get(f"x{label}@{n}", 0.0) for n in range(len(data.records))],
    )
    level, size, common = float(np.mean(starts)), inputs[first.lead] * longest * _SLOW, dict(plant.common)
    own = {f"bias{label}": coefficient(-level, inputs[first.lead])}
    own |= initial_states(f"x{label}", [tau * (start - level) for start in starts], size)
    for index, (output, spread) in enumerate(zip(data.output_names, outputs, strict=True)):
        gain = old.get(name := f"gain{label}{tag((data.output_names, index))}", 0.0)
        own[name], offset = coefficient(gain / tau, spread / size), common[f"offset({output})"]
        common[f"offset({output})"] = structs.replace(offset, value=offset.value + gain * level)
    for index in sorted(set(range(len(inputs))) - {first.lead}):
        name = f"b{label}{tag((data.input_names, index))}"
        own[name] = coefficient(old.get(name, 0.0), inputs[first.lead] / inputs[index])
    modes = (LinearMode(label, first.lead, "integrator"), *rest.modes)
    return structs.replace(plant, main=LinearBlock(modes, own | rest.parameters), common=common)
