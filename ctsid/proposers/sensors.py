"""Sensor noise that grows with the signal or has heavy tails, for a candidate of any form."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from msgspec import structs
from scipy.special import ndtri

from ctsid.inference.fitting import optimised
from ctsid.inference.noise_shapes import student_family
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import Family
from ctsid.model.noise import with_growing_noise
from ctsid.proposers.annealing import with_matched_noise
from ctsid.proposers.candidate import OdeCandidate
from ctsid.selection.tuning import TUNING

_LEVELS = np.linspace(-4, 4, 41)
"""Where the noise may be quietest, in the output's deviations from its mean."""
_RATIOS = np.geomspace(0.5, 30, 8)
"""Of the growing part to the constant one, a deviation away from there."""
_GROSS = TUNING.gross / ndtri(3 / 4)
"""In median sizes of the errors."""


class SensorModel(NamedTuple):
    growth: Mapping[int, tuple[float, float]] = MappingProxyType({})
    """By output: guesses of the rate and of the quietest level."""
    heavy_tails: bool = False

    def __bool__(self) -> bool:
        return bool(self.growth or self.heavy_tails)

    def applied(self, family: Family, *fits: Fit) -> tuple[Family, list[Fit]]:
        if self.heavy_tails and family.space.shape != "student":
            family = student_family(family)
            freedom = family.of_kind("freedom")
            return family, [
                Fit(np.where(freedom, family.values(), f.theta), f.free | freedom, f.solver) for f in fits
            ]
        if not self.growth or family.space.shape == "student":
            return family, list(fits)
        values = [value for pair in self.growth.values() for value in pair]
        return with_growing_noise(family, self.growth), [
            f.extended(family.space.shared, values) for f in fits
        ]


def sensor_model(finalists: Sequence[OdeCandidate]) -> SensorModel:
    """The one that the leader asks for, or heavy tails if the best of any form does.

    A flexible model can swallow an outlier, and win by that.
    """
    leaders = {each.form: each for each in reversed(finalists)}
    models = {form: _asked_for_by(each) for form, each in leaders.items()}
    return next((each for each in models.values() if each.heavy_tails), models[finalists[0].form])


def _asked_for_by(leader: OdeCandidate) -> SensorModel:
    objective, fit, family = leader.objective, leader.fit, leader.objective.family
    stated = any(sensor.distribution for sensor in family.space.sensors) or any(family.varying_noises)
    if family.space.shape != "gaussian" or family.space.logarithmic or stated:
        return SensorModel()
    errors, weights = objective.innovations(fit)
    levels, growth = objective.predictions(fit), {}
    if not np.isfinite(errors[objective.samples.observed]).all():
        return SensorModel()
    standard = errors * np.sqrt(weights)
    for output in range(errors.shape[1]) if leader.explains else ():
        seen = ~np.isnan(objective.samples.exact[:, output])
        own = standard[seen, output] / standard[seen, output].std() * errors[seen, output].std()
        if found := _growth(own, levels[seen, output]):
            growth[output], standard[seen, output] = found
    growth = _beside_detection_limits(objective, errors) | growth
    return SensorModel(heavy_tails=True) if _has_outliers(standard) else SensorModel(growth)


def _beside_detection_limits(objective: Objective, errors: np.ndarray) -> dict[int, tuple[float, float]]:
    """A limit of detection lies above the noise at zero. So larger noise has grown with the signal."""
    samples, growth = objective.samples, {}
    for output in np.flatnonzero((samples.sides < 0).any(axis=0)).tolist():
        values, exact = samples.measured[:, output], ~np.isnan(samples.exact[:, output])
        size = np.linalg.norm(errors[exact, output])
        if 0 < np.nanmin(values) * math.sqrt(exact.sum()) < size:
            growth[output] = float(size / np.linalg.norm(values[exact])), 0.0
    return growth


def _has_outliers(errors: np.ndarray) -> bool:
    """Whether gross errors stand alone, and make up much of the squared error. Misfit comes in runs."""
    sizes = np.nan_to_num(np.abs(errors) / (np.nanmedian(np.abs(errors), axis=0) + 1e-300)).clip(0, 1e100)
    gross = sizes > _GROSS
    beside = np.pad(gross, ((1, 1), (0, 0)))
    alone = gross & ~beside[2:] & ~beside[:-2]
    share = np.sum(sizes**2 * alone) / (np.sum(sizes**2) + 1e-300)
    return bool(2 * alone.sum() > gross.sum() and share > TUNING.minor_share + TUNING.decisive / errors.size)


def despite_misaligned_edges(objective: Objective, guesses: list[Fit]) -> tuple[Family, Fit] | None:
    """A fit with heavy tails, if the rows around the inputs' jumps are outliers to a fit without them.

    A logger's channels are seldom read at quite the same moment. Least squares would bend the physics to
    follow those few rows, and from there no robust fit finds its way back.
    """
    inputs = objective.samples.polynomials[:, : len(objective.family.holds), 0]
    jumps = np.any(np.abs(np.diff(inputs, axis=0)) > TUNING.minor_share * np.ptp(inputs, axis=0), axis=1)
    edges = np.append(jumps, False) | np.insert(jumps, 0, False)
    if not 0 < edges.mean() < TUNING.minor_share:
        return None
    calm = objective.hiding(edges)
    fits = (
        optimised(calm, with_matched_noise(calm, g), g.free, TUNING.final_gain, TUNING.iterations)[0]
        for g in guesses
    )
    fit = min(fits, key=lambda each: each.deviance)
    squares = np.nan_to_num(objective.errors_of(objective.free_run(fit))) ** 2
    if not (math.isfinite(fit.deviance) and np.any(squares[edges].sum(axis=0) > squares[~edges].sum(axis=0))):
        return None
    family, [guess] = SensorModel(heavy_tails=True).applied(objective.family, fit)
    return family, structs.replace(guess, simulations=fit.simulations)


def _growth(errors: np.ndarray, levels: np.ndarray) -> tuple[tuple[float, float], np.ndarray] | None:
    """The rate and the quietest level, if they are clearly worth having; and the errors over their sizes."""
    stride, spread = len(errors) // TUNING.probe_rows + 1, levels.std()
    if not spread > 0:
        return None
    squares, scaled = errors[::stride] ** 2, (levels[::stride] - levels.mean()) / spread
    shapes = 1 + (_RATIOS[:, None, None] * (scaled - _LEVELS[:, None])) ** 2
    variances = np.mean(squares / shapes, axis=2)
    deviances = len(squares) * np.log(variances / squares.mean()) + np.log(shapes).sum(axis=2)
    ratio, level = np.unravel_index(np.argmin(deviances), deviances.shape)
    if deviances[ratio, level] > -2 * math.log(len(squares)) - TUNING.decisive:
        return None
    rate = _RATIOS[ratio] * np.sqrt(variances[ratio, level]) / spread
    quietest = levels.mean() + spread * _LEVELS[level]
    return (float(rate), float(quietest)), errors / np.hypot(
        np.sqrt(variances[ratio, level]), rate * (levels - quietest)
    )
