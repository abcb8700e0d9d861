"""The process models that become candidates, with and without a noise model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.inference.objective import Fit
from ctsid.model.family import Family
from ctsid.model.noise import Observation
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.gains import refitted
from ctsid.proposers.linear.grid import Grid, is_coloured, levelled
from ctsid.proposers.noise_models import first_guesses
from ctsid.proposers.process.building import process_family
from ctsid.proposers.process.paths import Path, PathFit, cost_of
from ctsid.proposers.process.search import best_paths, with_paths_of
from ctsid.proposers.study import Study
from ctsid.results.process import LAGS, path_parameter
from ctsid.selection.criterion import Complexity, Score, best_of
from ctsid.work import Work

_SETTLING, _ITERATIONS = 2, 15
_NOT_FAR_WORSE = 1.4
"""A ratio of free-run errors."""


class FittedProcess(Struct, frozen=True, eq=False):
    family: Family
    fit: Fit
    cost: float


@dataclass(frozen=True, eq=False)
class ProcessCandidate(OdeCandidate):
    @property
    def plant_structure(self) -> str:
        names = self.objective.family.vocabulary.parameters
        second = {name.removeprefix(LAGS[1]) for name in names if name.startswith(LAGS[1])}
        paths = [name.removeprefix("gain") for name in names if name.startswith("gain")]
        listed = ", ".join(path + " with two lags" * (path in second) for path in paths)
        return f"the path{'s' * (len(paths) > 1)} {listed}"


class _Structure(NamedTuple):
    grid: Grid
    fits: Sequence[PathFit]
    """One for each output."""

    @property
    def paths(self) -> list[Path]:
        return [path for fit in self.fits for path in fit.paths]

    @property
    def key(self) -> list[set[tuple[int, int]]]:
        return [{(path.input, len(path.pole)) for path in fit.paths} for fit in self.fits]

    @property
    def errors(self) -> np.ndarray:
        return np.array([fit.errors for fit in self.fits])

    @property
    def score(self) -> Score:
        parameters = sum(fit.score.complexity.parameters for fit in self.fits)
        errors = np.where(self.grid.samples.observed, self.errors.T, np.nan)
        return Score.of(errors, Complexity(parameters, cost_of(self.paths)))


def candidate_of(study: Study, found: FittedProcess) -> ProcessCandidate:
    objective, horizon = study.objective(found.family, study.comparison), study.diagnosis.horizon
    return ProcessCandidate("process", objective, found.fit, horizon, found.cost, study.settings.white)


def process_models(study: Study, leader: OdeCandidate | None, work: Work) -> tuple[FittedProcess, ...]:
    """The one that runs closest. Then, if its errors are coloured, those with a noise model.

    The quick search on an even grid shows whether any is worth fitting beside the `leader`.
    """
    settings, records = study.settings, levelled(study.comparison)
    searched = (_searched(study, Grid.of(records, holds), work) for holds in study.holds)
    plain = best_of(searched, lambda each: each.score)
    if leader and settings.effort != "thorough" and not _may_beat(plain, leader):
        return ()
    is_open = leader is None or leader.has_noise_model or not leader.explains
    models = [_fitted(study, plain, _ITERATIONS)]
    bases = models[: bool(settings.process_noise)]
    if is_open and is_coloured(plain.score, plain.grid.samples.counts):
        # A drift hides paths from a free run, and makes others seem to matter.
        whitened = _searched(study, plain.grid.whitened(plain.errors), work)
        bases = [_fitted(study, whitened, 0), *models[: whitened.key != plain.key]]
        wider = _Structure(plain.grid, list(map(with_paths_of, plain.fits, whitened.fits)))
        if wider.key != plain.key:
            models.append(_fitted(study, wider, _ITERATIONS))
    models += [each for base in bases for each in _with_noise_model(study, base)]
    return tuple(each for each in models if math.isfinite(each.fit.deviance))


def _may_beat(structure: _Structure, leader: OdeCandidate) -> bool:
    """A leader that fits can lose only to a simpler model, or to one that shows its noise to be misfit."""
    if structure.score.error > _NOT_FAR_WORSE * leader.free_run_error:
        return False
    states = sum(len(path.pole) for path in structure.paths)
    is_simpler = states + (leader.form == "equation") <= len(leader.objective.family.state_names)
    # The grid may have other rows than the data, and so other blocks.
    own, other = (
        Score(s.blocks.sum(axis=0)[None], s.rows, s.complexity)
        for s in (structure.score, leader.free_run_score)
    )
    return is_simpler or not leader.explains or own.lead_over(other) > 0


def _searched(study: Study, grid: Grid, work: Work) -> _Structure:
    data, orders = study.comparison, study.settings.states or (1, 2)
    items = [(n, orders, _known_paths(study, grid, name, orders)) for n, name in enumerate(data.output_names)]
    found = work.map(_best_paths, grid.samples, items)
    fits = [best for best, _ in found]
    if not any(fit.paths for fit in fits):  # A model needs a state. Selection will say that it is idle.
        least_idle = int(np.argmax([driven.score.lead_over(best.score) for best, driven in found]))
        fits[least_idle] = found[least_idle][1]
    return _Structure(grid, fits)


def _best_paths(samples: Samples, item: tuple[int, Sequence[int], Sequence[Path]]) -> list[PathFit]:
    return best_paths(samples, *item)


def _known_paths(study: Study, grid: Grid, output: str, orders: Sequence[int]) -> list[Path]:
    """Those of the result that the user starts from."""
    paths = []
    for index, input in enumerate(study.data.input_names):
        delay, *lags = (
            study.settings.start.get(path_parameter(kind, output, input), 0.0) / grid.interval
            for kind in ("delay", *LAGS)
        )
        if len(lags := [lag for lag in lags if lag > 0]) in orders:
            paths.append(Path.with_lags(index, 0.0, delay, lags))
    return paths


def _fitted(study: Study, structure: _Structure, iterations: int) -> FittedProcess:
    """The offsets and the initial states come first, which the grid has left behind."""
    observation = Observation(study.comparison, study.time_scale, False)
    family = process_family([fit.paths for fit in structure.fits], structure.grid, observation)
    objective = study.objective(family, study.comparison)
    fit = Fit(family.values(), family.having("free"), Solver(methods=("explicit",)))
    fit = refitted(objective, fit, _SETTLING, family.of_kind("offset", "initial"))
    return FittedProcess(
        family, refitted(objective, fit, iterations) if iterations else fit, cost_of(structure.paths)
    )


def _with_noise_model(study: Study, base: FittedProcess) -> list[FittedProcess]:
    """The one with the best score, of the kinds that are allowed."""
    settings, objective = study.settings, study.objective(base.family, study.comparison)
    colour = not (settings.white or settings.process_noise)
    guesses = first_guesses(objective, base.fit, settings.process_noise is not False, colour)
    models = [
        FittedProcess(base.family, refitted(objective, each, _ITERATIONS), base.cost) for each in guesses
    ]
    scores = {each: candidate_of(study, each).score for each in models}
    return [best_of(models, scores.__getitem__)] if models else []
