"""Where the plant stands when the experiment begins, and the inputs that hold it there."""

from collections.abc import Mapping

import numpy as np
from msgspec import structs

from ctsid.analysis.ode_model import OdeModel
from ctsid.engine.kernel import Keep
from ctsid.excitation.plant import Batch, Plant
from ctsid.excitation.rig import ON_A_BOUND, Rig
from ctsid.work import keyed_rng

_SETTLING_ROWS = 8192
_SETTLED = 0.05
"""What a state may still move in the last quarter of those rows, as a share of its scale."""
_OTHER_RESTS = 64


def starts_of(plant: Plant, model: OdeModel, rig: Rig, initial: Mapping[str, float]) -> dict[str, np.ndarray]:
    """By description, what to add to the first record's initial states. The likelier start comes first.

    Unless the user says, the plant may be at rest or where the first record began, and both must serve.
    """
    family, recorded = plant.family, model.initial_state
    if stated := {name: value for name, value in initial.items() if name in family.state_names}:
        return {"as stated": np.array(list(map(stated.get, family.state_names, recorded))) - recorded}
    states = _last_quarter(plant, model, rig, rig.rest[None], Keep.STATES)[0]
    free = family.having("free")[family.first_initials]
    with np.errstate(invalid="ignore"):
        settled = np.all(np.ptp(states, axis=0) <= _SETTLED * np.array(family.state_scales), where=free)
        at_rest = np.where(free, states.mean(axis=0) - recorded, 0.0)
    starts = {"settled under the first row's inputs": at_rest} if settled and free.any() else {}
    return starts | {"where the first record began": np.zeros(len(recorded))}


def with_rest_inside(plant: Plant, model: OdeModel, rig: Rig) -> Rig:
    """If the usual rest would take an output beyond its bounds, the one that keeps furthest within them."""
    if not np.isfinite(rig.outputs).any():
        return rig

    def excess(levels: np.ndarray) -> np.ndarray:
        return rig.excess(_last_quarter(plant, model, rig, levels, Keep.OUTPUTS)).max(axis=(1, 2))

    if excess(rig.rest[None])[0] <= ON_A_BOUND / 2:
        return rig
    others = keyed_rng("rests").uniform(rig.inputs[0], rig.inputs[1], (_OTHER_RESTS, len(rig.rest)))
    others = np.where([hold == "impulse" for hold in rig.holds], 0.0, others)
    excesses = excess(others)
    return structs.replace(rig, rest=others[np.argmin(excesses)]) if excesses.min() <= 0 else rig


def _last_quarter(plant: Plant, model: OdeModel, rig: Rig, levels: np.ndarray, keep: Keep) -> np.ndarray:
    """(levels, rows, quantities) under constant inputs."""
    time = rig.time[0] + rig.dt * np.arange(_SETTLING_ROWS)
    batch = Batch(time, [np.tile(each, (len(time), 1)) for each in levels], len(rig.strides))
    values = plant.whole(batch.samples(plant.family), model.fit.theta[None, : plant.size], keep)
    return values.reshape(len(levels), len(time), -1)[:, -len(time) // 4 :]
