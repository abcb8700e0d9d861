"""One way to start any of the searches."""

from typing import Literal

from msgspec import Struct

from ctsid.discrete.subsets.problem import Found, SubsetProblem
from ctsid.discrete.subsets.stepwise import stepwise
from ctsid.work import keyed_rng

Method = Literal["auto", "babc", "bpso", "exact"]
MAX_EXACT_CANDIDATES = 256


def default_budget(candidates: int) -> int:
    """The exact search's nodes for about a minute. A node's cost grows with the cube of the candidates."""
    return int(2e7 * min(1.0, (50 / max(candidates, 1)) ** 2.5))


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
            from ctsid.discrete.subsets.swarms import fly  # Numba takes a while to load.

            return fly(
                problem, self.method, self.swarm_size or 0, self.iterations or 0, self.limit or 0.0, rng
            )
        found = stepwise(problem, rng)
        if self.method == "auto":
            return found
        from ctsid.discrete.subsets.exact import branch_and_bound

        return branch_and_bound(problem, found, self.budget or default_budget(problem.size))
