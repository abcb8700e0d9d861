"""Uncertainty around a free-run simulation."""

import numpy as np
from msgspec import Struct


class Bands(Struct, frozen=True, eq=False):
    """Central intervals at every row. Each field holds one (rows, outputs) array per record."""

    level: float
    """The probability inside each band, such as 0.9."""
    credible_low: tuple[np.ndarray, ...]
    credible_high: tuple[np.ndarray, ...]
    """Where the noise-free output lies, given the uncertain coefficients."""
    predictive_low: tuple[np.ndarray, ...]
    predictive_high: tuple[np.ndarray, ...]
    """Where a new measurement lies: the noise is added."""


class Bend(Struct, frozen=True, eq=False):
    """How an input's effect may depart from the model's between the levels that the record tried."""

    channel: int
    knots: np.ndarray
    root: np.ndarray
    """(knots, knots): times independent normals, it gives the input's departures at the knots."""

    def drawn(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The values through one random curve, which goes on straight beyond the knots."""
        heights = self.root @ rng.standard_normal(len(self.knots))
        left = np.clip(np.searchsorted(self.knots, values) - 1, 0, len(heights) - 2)
        return (
            values
            + heights[left]
            + (values - self.knots[left]) * (np.diff(heights) / np.diff(self.knots))[left]
        )


def central_interval(draws: np.ndarray, level: float, axis: int) -> np.ndarray:
    """The low and the high edge, stacked. A draw that has diverged lies outside the band, on both sides."""
    rank = max(round((draws.shape[axis] + 1) * (1 - level) / 2) - 1, 0)
    lost = ~np.isfinite(draws)
    edges = (rank, -np.inf), (-1 - rank, np.inf)
    return np.stack([np.partition(np.where(lost, far, draws), at, axis).take(at, axis) for at, far in edges])
