"""The model that a user gets: with its uncertainty, its printed equations and its simulation bands."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.special import stdtrit

from ctsid.data.records import Dataset
from ctsid.discrete.estimation import UNBOUNDED, Limits
from ctsid.discrete.grid import on_grid
from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.recursion import advance
from ctsid.errors import InputError
from ctsid.expr.equations import Equation, Estimate
from ctsid.expr.expressions import Role, Sum, Variable
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.numerics.bands import Bands, central_interval
from ctsid.work import keyed_rng

_BAND_CHUNK_ROWS = 4096


def term_name(term: Term, vocabulary: Vocabulary) -> str:
    """A sum, such as a deviation from an operating point, is bracketed for its coefficient."""
    text = to_text(term.expr, vocabulary)
    return f"({text})" if isinstance(term.expr, Sum) else text


class FittedModel(NarmaxModel, frozen=True, eq=False):
    covariance: np.ndarray
    """Of the coefficients. Zero for a fixed one, NaN for one that the data cannot tell from the others."""
    noise: np.ndarray
    """The standard deviation of each output's e[k]."""
    output_noise: np.ndarray | None
    """For a model fitted in free run, the standard deviation of each output's free-run error."""

    def equations(self, rows: int, limits: Limits) -> tuple[Equation, ...]:
        """With 90% intervals by Student's t for a fit to `rows` rows, cut off at any bounds."""
        freedom = max(rows - len(self.terms) / self.outputs, 1)
        reaches = stdtrit(freedom, 0.95) * np.sqrt(np.diag(self.covariance))
        estimates: list[list[Estimate]] = [[] for _ in range(self.outputs)]
        for term, value, reach in zip(self.terms, self.coefficients.tolist(), reaches, strict=True):
            ends = np.clip([value - reach, value + reach], *limits.get(term, UNBOUNDED)).tolist()
            low, high = ends if np.isfinite(reach) else (None, None)
            estimates[term.output].append(Estimate(term_name(term, self.vocabulary), value, low, high))
        return tuple(
            Equation(to_text(Variable(Role.OUTPUT, output), self.vocabulary), tuple(terms))
            for output, terms in enumerate(estimates)
        )

    def bands(self, data: Dataset, warmup: int = 50, level: float = 0.9) -> Bands:
        """Quantiles over free runs with coefficients drawn from their covariance.

        For the predictive band, Gaussian noise drives each run as e[k] or, if the model was fitted in free
        run, is added to its outputs.
        """
        if not 0 < level <= 0.999:
            raise InputError(f"A band's level is a probability above 0 and at most 0.999, not {level}.")
        grid, rng = on_grid(data, self.dt), keyed_rng("bands")
        models = self._drawn(int(max(min(20_000_000 // data.rows, 399), 4 / (1 - level) - 1)), rng)
        silent = np.zeros(self.outputs)
        noisy = (self.noise, silent) if self.output_noise is None else (silent, self.output_noise)
        limits = []
        for record in grid.data.records:
            start = self.start(record, warmup)
            credible = _quantiles(models, start, (silent, silent), level, rng)
            limits.append((*credible, *_quantiles(models, start, noisy, level, rng)))
        return Bands(level, *(tuple(grid.own_rows(edge)) for edge in zip(*limits, strict=True)))

    def _drawn(self, count: int, rng: np.random.Generator) -> list[NarmaxModel]:
        covariance = np.nan_to_num(self.covariance)
        deviations = np.sqrt(np.diag(covariance))
        scale = np.where(deviations > 0, deviations, 1.0)
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        shifts = rng.standard_normal((count, len(scale))) * np.sqrt(values.clip(0)) @ vectors.T * deviations
        return [replace(self, coefficients=self.coefficients + shift) for shift in shifts]


def _quantiles(
    models: Sequence[NarmaxModel],
    start: tuple[np.ndarray, np.ndarray],
    noise: tuple[np.ndarray, np.ndarray],
    level: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """(2, rows, outputs). The simulations advance together in chunks, so memory does not grow with time."""
    (signals, active), (innovation, added) = start, noise
    lag, outputs = models[0].lag, models[0].outputs
    recursions = [model.recursion() for model in models]
    histories = np.tile(signals[:lag], (len(models), 1, 1))
    parts = []
    for first in range(lag, len(signals), _BAND_CHUNK_ROWS):
        rows = slice(first - lag, first + _BAND_CHUNK_ROWS)
        simulated = active[rows] & (np.arange(len(active[rows])) >= lag)
        runs = np.tile(signals[rows], (len(models), 1, 1))
        runs[:, :lag] = histories
        shocks = rng.standard_normal((len(models), len(simulated) - lag, outputs)) * simulated[lag:, None]
        runs[:, lag:, -outputs:] = shocks * innovation
        for recursion, run in zip(recursions, runs, strict=True):
            advance(recursion, run, simulated, True)
        histories = runs[:, len(simulated) - lag :]
        samples = runs[:, lag:, :outputs] + shocks * added
        parts.append(central_interval(samples, level, axis=0))
    return np.concatenate(parts, axis=1)
