"""One way to start any of the searches."""

from typing import Literal

from msgspec import Struct

from ctsid.discrete.subsets.exact import branch_and_bound, default_budget
from ctsid.discrete.subsets.problem import Found, SubsetProblem
from ctsid.discrete.subsets.stepwise import stepwise
from ctsid.discrete.subsets.swarms import fly
from ctsid.work import keyed_rng

Method = Literal["auto", "babc", "bpso", "exact"]


class Search(Struct, frozen=True):
    """A method with its settings. Those that it has no use for are None."""

    method: Method
    seed: int
    swarm_size: int | None = None
    iterations: int | None = None
    limit: float | None = None
    budget: int | None = None

    def run(self, problem: SubsetProblem) -> Found:
        """The random numbers depend on the seed alone, so `narmax` can repeat any run of a sweep."""
        rng = keyed_rng("subset search", self.seed)
        if self.method in ("babc", "bpso"):
            return fly(
                problem, self.method, self.swarm_size or 0, self.iterations or 0, self.limit or 0.0, rng
            )
        found = stepwise(problem, rng)
        if self.method == "auto":
            return found
        return branch_and_bound(problem, found, self.budget or default_budget(problem.size))
