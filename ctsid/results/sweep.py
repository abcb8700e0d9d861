"""What the sweep job returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ctsid.discrete.staged.selection import StageReport
from ctsid.discrete.staged.splits import Preprocessing
from ctsid.discrete.subsets.problem import Criterion, Found
from ctsid.discrete.subsets.search import Search
from ctsid.expr.tables import aligned
from ctsid.results.base import Result
from ctsid.results.narmax import search_summary

if TYPE_CHECKING:
    import pandas
    import xarray

_SAME_FITNESS = 1e-9


class Case(Struct, frozen=True, eq=False):
    """One selection problem, on which every search of the grid is run."""

    preprocessing: Preprocessing
    criterion: Criterion
    best: StageReport
    """The optimum if `best.proved`, and otherwise the best subset that any search found."""

    def labels(self) -> dict[str, Any]:
        own = {"preprocessing": self.preprocessing, "criterion": self.criterion}
        return {"output": self.best.output, "stage": self.best.stage} | own


class Runs(Struct, frozen=True, eq=False):
    """Searches' outcomes as columns. Subsets and curves vary in length, so they are stored end to end."""

    fitness: np.ndarray
    evaluations: np.ndarray
    evaluations_to_best: np.ndarray
    """For searches other than swarms, all their evaluations."""
    sizes: np.ndarray
    members: np.ndarray
    """The chosen candidates: `sizes[run]` of them for each run."""
    steps: np.ndarray
    step_iteration: np.ndarray
    step_fitness: np.ndarray
    """A convergence curve is a staircase of `steps[run]` steps, each an iteration and a fitness."""

    @classmethod
    def of(cls, runs: Sequence[Found]) -> "Runs":
        curves = [np.array([run.fitness]) if run.curve is None else run.curve for run in runs]
        falls = [np.flatnonzero(np.concatenate([[True], curve[1:] < curve[:-1]])) for curve in curves]
        return cls(
            np.array([run.fitness for run in runs]),
            np.array([run.evaluations for run in runs]),
            np.array([run.evaluations_to_best or run.evaluations for run in runs]),
            np.array([run.chosen.sum() for run in runs]),
            np.concatenate([np.flatnonzero(run.chosen) for run in runs]).astype(np.int32),
            np.array([len(steps) for steps in falls]),
            np.concatenate(falls).astype(np.int32),
            np.concatenate([curve[steps] for curve, steps in zip(curves, falls, strict=True)]),
        )

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def chosen(self, run: int, candidates: int) -> np.ndarray:
        return np.isin(np.arange(candidates), self.members[self.sizes[:run].sum() :][: self.sizes[run]])


class SweepResult(Result, frozen=True, kw_only=True, eq=False):
    """Every search on every case. Runs are numbered case by case, in the order of `searches`."""

    cases: tuple[Case, ...]
    searches: tuple[Search, ...]
    runs: Runs

    @property
    def fitness(self) -> np.ndarray:
        """(cases, searches): what the paper's histograms count."""
        return self.runs.fitness.reshape(len(self.cases), -1)

    @property
    def hits(self) -> np.ndarray:
        """(cases, searches): whether the run ended on its case's best fitness."""
        best = np.array([case.best.found.fitness for case in self.cases])
        return self.fitness <= best[:, None] * (1 + _SAME_FITNESS)

    def convergence(self, case: int, runs: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """(runs, iterations + 1): the best fitness so far in one case's runs, NaN after a run's end.

        `runs` are places in `searches`, by default all of them.
        """
        places = range(len(self.searches)) if runs is None else runs
        lengths = [(self.searches[place].iterations or 0) + 1 for place in places]
        curves = np.full((len(lengths), max(lengths)), np.nan)
        counts, ends = (
            values.reshape(self.fitness.shape)[case]
            for values in (self.runs.steps, np.cumsum(self.runs.steps))
        )
        for curve, place, length in zip(curves, places, lengths, strict=True):
            steps = slice(ends[place] - counts[place], ends[place])
            widths = np.diff(self.runs.step_iteration[steps], append=length)
            curve[:length] = np.repeat(self.runs.step_fitness[steps], widths)
        return curves

    def hit_rates(self) -> list[dict[str, Any]]:
        """For each case and method, how often it hit the best fitness, and its median effort when it did."""
        methods = np.array([search.method for search in self.searches])
        efforts = self.runs.evaluations_to_best.reshape(self.fitness.shape)
        return [
            case.labels()
            | {
                "search": method,
                "runs": int(np.sum(methods == method)),
                "hits": int(hit.sum()),
                "hit_rate": float(hit.sum() / np.sum(methods == method)),
                "evaluations_to_optimum": float(np.median(effort[hit])) if hit.any() else None,
                "optimum": case.best.found.fitness,
                "proved": case.best.proved,
            }
            for case, hits, effort in zip(self.cases, self.hits, efforts, strict=True)
            for method in dict.fromkeys(methods.tolist())
            for hit in [hits & (methods == method)]
        ]

    def records(self) -> list[dict[str, Any]]:
        """One flat mapping per run."""
        settings = [
            {
                "search": s.method,
                "swarm_size": s.swarm_size,
                "iterations": s.iterations,
                "limit": s.limit,
                "seed": s.seed,
            }
            for s in self.searches
        ]
        labels = [labels | search for labels in map(Case.labels, self.cases) for search in settings]
        columns = {name: values.ravel().tolist() for name, values in self._figures().items()}
        return [
            label | dict(zip(columns, values, strict=True))
            for label, *values in zip(labels, *columns.values(), strict=True)
        ]

    def _figures(self) -> dict[str, np.ndarray]:
        counts = {"terms": self.runs.sizes, "evaluations": self.runs.evaluations}
        counts["evaluations_to_best"] = self.runs.evaluations_to_best
        shaped = {name: values.reshape(self.fitness.shape) for name, values in counts.items()}
        return {"fitness": self.fitness, "hit": self.hits} | shaped

    def to_frame(self) -> "pandas.DataFrame":
        """One row per run."""
        import pandas

        return pandas.DataFrame(self.records())

    def to_xarray(self, curves: bool = True) -> "xarray.Dataset":
        """The runs along the dimensions `case` and `setting` and, with `curves`, `iteration`."""
        import xarray

        table, count = self.to_frame(), len(self.searches)
        labels = list(self.cases[0].labels())
        coordinates = {name: ("case", table[name].to_numpy()[::count]) for name in labels}
        for name in table.columns.drop([*labels, *self._figures()]):
            coordinates[name] = "setting", table[name].to_numpy()[:count]
        variables: dict[str, Any] = {
            name: (("case", "setting"), values) for name, values in self._figures().items()
        }
        variables["optimum"] = "case", [case.best.found.fitness for case in self.cases]
        variables["proved"] = "case", [case.best.proved for case in self.cases]
        if curves:
            stacked = np.stack([self.convergence(case) for case in range(len(self.cases))])
            variables["convergence"] = ("case", "setting", "iteration"), stacked
        return xarray.Dataset(variables, coordinates)

    def summary(self) -> dict[str, Any]:
        return {
            "kind": "sweep",
            "run": self.run,
            "optima": [case.labels() | search_summary(case.best) for case in self.cases],
            "hit_rates": self.hit_rates(),
            "runs": self.records(),
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [
            ("output", "stage", "split", "criterion", "best fitness", "", "search", "hits", "", "evaluations")
        ]
        for rate in self.hit_rates():
            effort = rate["evaluations_to_optimum"]
            rows.append(
                (
                    *(rate[name] for name in ("output", "stage", "preprocessing", "criterion")),
                    f"{rate['optimum']:.6e}",
                    "proved" if rate["proved"] else "unproved",
                    rate["search"],
                    f"{rate['hits']}/{rate['runs']}",
                    f"{rate['hit_rate']:.1%}",
                    "-" if effort is None else f"{effort:,.0f}",
                )
            )
        heading = f"{self.fitness.size:,} runs. Evaluations: the median that a hit needed."
        return f"{heading}\n\n{aligned(rows)}"
