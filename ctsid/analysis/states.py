"""A differential equation's states along a record, from its measurements."""

from collections import deque

import numpy as np
from msgspec import Struct

from ctsid.analysis.initial_states import lanes, starts
from ctsid.analysis.intervals import Interval, around, draws_for, normal_reach
from ctsid.analysis.ode_model import OdeModel
from ctsid.analysis.starting import objective_of
from ctsid.analysis.windows import kept, watching
from ctsid.data.records import Dataset, Record
from ctsid.engine.kernel import Keep
from ctsid.inference.objective import Objective
from ctsid.work import keyed_rng


class States(Struct, frozen=True, eq=False):
    """`estimate`, `low` and `high` each hold one (rows, states) array for each record."""

    names: tuple[str, ...]
    level: float
    estimate: tuple[np.ndarray, ...]
    low: tuple[np.ndarray, ...]
    high: tuple[np.ndarray, ...]


def estimated_states(model: OdeModel, record: Record, level: float) -> Interval:
    """The initial state is fitted to the whole record. With process noise, the filter goes on from it."""
    [(_, start)] = deque(starts(model, record), maxlen=1)
    count = draws_for(len(record), level) * model.uncertain
    return _followed(model, start.whole, lanes(model, start, count, keyed_rng("states")), level)


def training_states(
    model: OdeModel, training: Dataset, record: int, rows: int | None, level: float
) -> Interval:
    """On a training record's first rows, where the posterior already holds the initial state."""
    head, shared = training.records[record].rows(0, rows), model.family.space.shared
    thetas = np.vstack([model.fit.theta, model.thetas(draws_for(len(head), level) * model.uncertain)])
    own = np.split(thetas[:, shared:], len(training.records), axis=1)[record]
    return _followed(model, objective_of(model.family, [head]), np.hstack([thetas[:, :shared], own]), level)


@np.errstate(all="ignore")
def over_draws(variances: np.ndarray) -> np.ndarray:
    """Their mean along the last axis or, if a draw has diverged, the first one, which is the estimate's."""
    mean = variances.mean(axis=-1)
    return np.where(np.isfinite(mean), mean, variances[..., 0]).clip(0)


def _followed(model: OdeModel, objective: Objective, thetas: np.ndarray, level: float) -> Interval:
    simulator, parts = watching(objective, model.family.readings, model.fit.solver), []
    for moments in kept(simulator, thetas, Keep.MOMENTS):
        means, variances = np.split(moments, 2, axis=1)
        reach = normal_reach(level) ** 2 * over_draws(variances)
        parts.append(around(means[:, :, 0].copy(), means[:, :, 1:], level, reach))
    return Interval(*map(np.concatenate, zip(*parts, strict=True)))
