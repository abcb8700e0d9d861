"""A sweep's settings, and the searches that they spell out."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

from msgspec.structs import replace

from ctsid.discrete.options import CandidateOptions
from ctsid.discrete.staged.splits import Preprocessing
from ctsid.discrete.subsets.problem import Criterion
from ctsid.discrete.subsets.search import Method, Search

_PAPER = {
    **{"lags": 4, "input_lags": (1, 4), "degree": 2, "noise_lags": 4},
    "criterion": ("aic", "fpe", "mdl"),
    "preprocessing": ("pp0", "pp1", "pp2", "pp3"),
    "swarm_size": (10, 20, 30, 40, 50),
    "iterations": (500, 1000, 1500),
    "limit": (0.25, 0.5, 0.75, 1.0),
}
_DEFAULTS = {
    "search": ("babc", "bpso"),
    "criterion": ("mdl",),
    "preprocessing": ("none",),
    "swarm_size": (10, 30, 50),
    "iterations": (500,),
    "limit": (0.5,),
    "seeds": (0, 10_000, 20_000),
}


class Settings(CandidateOptions, frozen=True, kw_only=True):
    """Every combination of the listed values is run. What is given overrides the preset.

    `terms` lists the only candidates, and `seed` is added to each of `seeds`.
    """

    preset: Literal["paper"] | None = None
    search: tuple[Method, ...] = ()
    criterion: tuple[Criterion, ...] = ()
    preprocessing: tuple[Preprocessing, ...] = ()
    swarm_size: tuple[int, ...] = ()
    iterations: tuple[int, ...] = ()
    limit: tuple[float, ...] = ()
    seeds: tuple[int, ...] = ()

    def completed(self) -> "Settings":
        """With the preset's and the default values filled in, and no value listed twice."""
        values: dict[str, object] = {**_DEFAULTS, **(_PAPER if self.preset else {})}
        if self.preset and self.lags is not None:
            values["input_lags"] = (min(1, self.lags), self.lags)
        for name in values:
            if (given := getattr(self, name)) not in (None, ()):
                values[name] = tuple(dict.fromkeys(given)) if name in _DEFAULTS else given
        return replace(self, constant=self.constant and not self.preset, **values)

    def axes(self, method: Method) -> tuple[Sequence, ...]:
        """The values of each field of `Search` after the method."""
        seeds = [self.seed + seed for seed in self.seeds]
        if method in ("babc", "bpso"):
            return seeds, self.swarm_size, self.iterations, self.limit if method == "babc" else [None]
        return seeds[:1] if method == "exact" else seeds, [None], [None], [None], [self.budget]

    def searches(self) -> tuple[Search, ...]:
        return tuple(
            Search(method, *values) for method in self.search for values in product(*self.axes(method))
        )
