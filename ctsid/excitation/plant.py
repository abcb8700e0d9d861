"""One model of the plant, run on many candidate inputs at once. Each candidate is a record."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from msgspec import structs

from ctsid.data.holds import Hold
from ctsid.data.records import Record
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.inference.objective import Objective
from ctsid.model.family import Family
from ctsid.model.wiring import Wiring


class Batch:
    """Candidates' samples, each (rows, inputs), laid out once for all the models that read them alike."""

    def __init__(self, time: np.ndarray, inputs: Sequence[np.ndarray], outputs: int) -> None:
        unmeasured = np.full((len(time), outputs), np.nan)
        self.records = [Record(time, each, unmeasured) for each in inputs]
        self._samples: dict[tuple[tuple[Hold, ...], Wiring], Samples] = {}

    def samples(self, family: Family) -> Samples:
        # A designed input is the one that acts, however late a logger may write it down.
        if (key := (family.holds, structs.replace(family.wiring, leads=()))) not in self._samples:
            self._samples[key] = Samples.of(self.records, *key)
        return self._samples[key]

    def only(self, chosen: np.ndarray) -> "Batch":
        """Without laying the chosen candidates out again."""
        fewer, rows = copy(self), np.repeat(chosen, len(self.records[0]))
        fewer.records = list(compress(self.records, chosen))
        fewer._samples = {
            key: structs.replace(
                whole,
                time=whole.time[rows],
                polynomials=whole.polynomials[rows],
                measured=whole.measured[rows],
                edges=whole.edges[: len(fewer.records) + 1],
            )
            for key, whole in self._samples.items()
        }
        return fewer


@dataclass(frozen=True, eq=False)
class Plant:
    """`thetas` is (lanes, parameters): the shared ones, then those of one experiment."""

    family: Family
    solver: Solver

    @cached_property
    def size(self) -> int:
        """The number of parameters, up to the first experiment's last."""
        return int(self.family.first_initials[-1]) + 1

    def run(self, samples: Samples, thetas: np.ndarray, keep: Keep) -> Iterator[tuple[slice, np.ndarray]]:
        """As `Simulator.windows`. Only innovations need the noise."""
        space, shared = self.family.space, self.family.space.shared
        each = np.hstack([thetas[:, :shared], np.tile(thetas[:, shared:], len(samples.edges) - 1)])
        space = space if keep is Keep.INNOVATIONS else space.noise_free
        return Objective(self.family, samples).simulator_of(space, self.solver).windows(each, keep)

    def whole(self, samples: Samples, thetas: np.ndarray, keep: Keep) -> np.ndarray:
        """(rows, quantities, lanes)."""
        return np.concatenate([kept for _, kept in self.run(samples, thetas, keep)])
