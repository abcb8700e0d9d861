"""What the plant may be: the chosen model, the other modes of its posterior, and its rival structures."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import structs

from ctsid.analysis.ode_model import OdeModel
from ctsid.data.records import Dataset
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import LOOSEST, Solver
from ctsid.errors import InputError
from ctsid.excitation.information import Probe, lanes_for, probe_at, varied_in
from ctsid.excitation.plant import Batch, Plant
from ctsid.excitation.request import Request
from ctsid.excitation.rig import Rig
from ctsid.excitation.starts import starts_of
from ctsid.excitation.waveforms import resting
from ctsid.inference.fitting import descended
from ctsid.inference.identifiability import modes_of
from ctsid.inference.objective import Fit, Objective, filled
from ctsid.model.family import STRUCTURE, Family, order_label
from ctsid.work import keyed_rng

MOST_RIVALS = 5
_RUNS = 512
_PROBE_LANES, _MOST_PROBES = 64, 4
_FRESH_PROBES = 3
"""For each one that the search sees. They give the forecast, which the search thus cannot flatter."""
_DISTURBANCE_DEVIATIONS = 3.5
ON_A_BOUND = 0.05
"""A rest that passes a bound by no more than this share of the span is on it, like an empty tank."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    kind: Literal["chosen", "mode", "structure"]
    name: str
    probability: float
    plant: Plant
    runs: np.ndarray
    """(draws, parameters) that must keep within the outputs' bounds. The first is the estimate."""
    probes: tuple[Probe, ...]
    """The first is at the estimate."""
    fresh: tuple[Probe, ...]
    names: tuple[str, ...]
    """Of the probes' parameters."""
    wanted: np.ndarray
    """Which of those the design is to narrow."""
    start: str
    """Where the runs begin, in words."""


def plant_of(model: OdeModel, dt_ratio: float) -> Plant:
    """The information is that of Gaussian noise. Another shape scales the old and the new data's alike."""
    family, solver = model.family, model.fit.solver
    gaussian = structs.replace(family, space=structs.replace(family.space, shape="gaussian"))
    least_steps = math.ceil(solver.least_steps * dt_ratio - 1e-9)
    return Plant(gaussian, Solver(LOOSEST, max(least_steps, 1), solver.methods))


def plant_parameters(family: Family) -> tuple[str, ...]:
    """The estimated ones that the next experiment shares with the earlier ones, without the offsets."""
    shared = np.arange(len(family.parameters)) < family.space.shared
    return family.names(family.of_kind("term", "named", "delay", "constant") & family.having("free") & shared)


def hypotheses_of(
    model: OdeModel, data: Dataset, rig: Rig, request: Request, dt_ratio: float
) -> tuple[Hypothesis, ...]:
    """The chosen model first."""
    chosen = _Source(model, data, rig, request, dt_ratio)
    own, rivals = plant_parameters(model.family), sorted(model.rivals, key=lambda pair: -pair[0])
    share, modes = 1 - sum(probability for probability, _ in rivals), chosen.modes()
    chance = share * (1 - sum(part for part, _, _ in modes))
    found = [chosen.hypothesis("chosen", "the chosen model", chance, model.fit, request.focus or own)]
    if found[0] is None:
        raise InputError(
            "The model diverges on its own data or starts outside the outputs' bounds, so it cannot guide an "
            "experiment. Give the starting state with --initial, or widen the bounds."
        )
    found += [chosen.hypothesis("mode", name, share * part, fit, ()) for part, name, fit in modes]
    for probability, rival in rivals[:MOST_RIVALS]:
        extra = tuple(name for name in plant_parameters(rival.family) if name not in own)
        source, name = _Source(rival, data, rig, request, dt_ratio), _difference(rival.family, model.family)
        found.append(source.hypothesis("structure", name, probability, rival.fit, extra))
    return tuple(filter(None, found))


def disturbance_margins(model: OdeModel) -> np.ndarray:
    """How far each output may stray from its free run, where the errors were not the sensor's alone."""
    family = model.family
    unexplained = [family.space.disturbed or bool(sensor.colour) for sensor in family.space.sensors]
    sensors = np.where(family.stated_noises, 0.0, model.fit.theta[family.of_kind("noise")])
    excess = np.nan_to_num(model.residual_quantiles.var(axis=0)) - sensors**2
    return _DISTURBANCE_DEVIATIONS * np.sqrt(np.maximum(excess, 0)) * unexplained


class _Source:
    """A fitted model beside its data."""

    def __init__(self, model: OdeModel, data: Dataset, rig: Rig, request: Request, dt_ratio: float) -> None:
        self._model, self._seed, self._plant = model, request.seed, plant_of(model, dt_ratio)
        family = self._plant.family
        samples = Samples.of(model.experiments(data).records, family.holds, family.wiring)
        self._training = Objective(family, samples)
        self._draws = filled(model.fit.theta, model.fit.free, model.draws)
        self._stated = bool(request.initial)
        starts = starts_of(self._plant, model, rig, request.initial)
        starts = {name: start for name, start in starts.items() if self._is_inside(start, rig)}
        self._starts, self._start = np.array(list(starts.values())), ", or ".join(starts)

    def modes(self) -> list[tuple[float, str, Fit]]:
        """Those without the estimate, each with its share and its name."""
        fit, family = self._model.fit, self._plant.family
        named = family.of_kind("named") & fit.free
        groups = modes_of(self._draws[:, named]) if named.any() else []
        if len(groups) < 2:
            return []
        scale, found = self._draws[:, named].std(axis=0) + 1e-300, []

        def gaps(thetas: np.ndarray, centre: np.ndarray) -> np.ndarray:
            return np.abs((thetas - centre)[:, named] / scale).sum(axis=1)

        nearest = np.argmin(gaps(self._draws, fit.theta))
        for group in [group for group in groups if not group[nearest]][:MOST_RIVALS]:
            own = self._draws[group]
            start = structs.replace(fit, theta=own[np.argmin(gaps(own, np.median(own, axis=0)))])
            peak = descended(self._training, start, fit.free, 0.01)[0]
            values = zip(family.names(named), peak.theta[named], strict=True)
            found.append((float(group.mean()), ", ".join(f"{n} = {v:.4g}" for n, v in values), peak))
        return found

    def hypothesis(
        self,
        kind: Literal["chosen", "mode", "structure"],
        name: str,
        probability: float,
        fit: Fit,
        wanted: tuple[str, ...],
    ) -> Hypothesis | None:
        """None if it cannot be run. A mode has no runs of its own, since the chosen model's span them all."""
        plant, rng = self._plant, keyed_rng(self._seed, "design draws")
        if not len(self._starts):
            return None
        thetas = np.vstack([fit.theta, rng.permutation(self._draws)[: (_RUNS - 1) * (kind != "mode")]])
        runs, varied = self._begun(thetas), varied_in(plant)[: plant.size]
        searched = min(max(_PROBE_LANES // lanes_for(int(varied.sum())), 1), _MOST_PROBES)
        count = searched * (1 + _FRESH_PROBES) if kind == "chosen" else 1
        probes = [
            probe_at(plant, self._training, structs.replace(fit, theta=theta), run)
            for theta, run in zip(thetas[:count], runs, strict=False)
        ]
        if probes[0] is None:
            return None
        names, found = plant.family.names(varied), tuple(filter(None, probes))
        fresh, mask = (found[0], *found[searched:]), np.isin(names, wanted)
        return Hypothesis(
            kind, name, probability, plant, runs, found[:searched], fresh, names, mask, self._start
        )

    def _begun(self, thetas: np.ndarray) -> np.ndarray:
        """For one new experiment. The draws take turns at the starts, and at each record's own values."""
        family, size, turns = self._plant.family, self._plant.size, np.arange(len(thetas))
        shared, initial = family.space.shared, family.of_kind("initial")[:size]
        own = thetas[:, shared:].reshape(len(thetas), -1, size - shared)
        runs = np.hstack([thetas[:, :shared], own[turns, turns % own.shape[1]]])
        # The record's doubt about where it began is none about a rest or a stated start.
        shifts = self._starts[turns % len(self._starts)]
        certain = shifts.any(axis=1, keepdims=True) | self._stated
        runs[:, initial] = np.where(certain, self._model.fit.theta, thetas)[:, :size][:, initial] + shifts
        return runs

    def _is_inside(self, start: np.ndarray, rig: Rig) -> bool:
        """Whether the outputs keep to their bounds from there, with the inputs at rest."""
        plant = self._plant
        theta = self._model.fit.theta[: plant.size].copy()
        theta[plant.family.of_kind("initial")[: plant.size]] += start
        batch = Batch(rig.time, [resting(rig)], len(rig.strides))
        outputs = plant.whole(batch.samples(plant.family), theta[None], Keep.OUTPUTS)[:, :, 0]
        low, high = rig.outputs + [[-ON_A_BOUND], [ON_A_BOUND]] * rig.spans
        return bool(np.all((outputs >= low) & (outputs <= high)))


def _difference(rival: Family, chosen: Family) -> str:
    own, others = (
        each.names(each.of_kind(*STRUCTURE, "constant") & each.having("free")) for each in (rival, chosen)
    )
    if rival.orders != chosen.orders:
        return f"order {order_label(rival.orders)} with {', '.join(own)}"
    changes = {"with": [n for n in own if n not in others], "without": [n for n in others if n not in own]}
    listed = (f"{word} {', '.join(names)}" for word, names in changes.items() if names)
    return " but ".join(listed) or "the same terms with another hold or origin"
