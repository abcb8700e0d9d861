"""The likelihood near a fit, put together from the Gram matrices of stretches of rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctsid.numerics.quadratics import Blocks, Curvature

_FEW = 40
"""So many of the experiments' own parameters are solved for sooner in one matrix than in blocks."""


class Layout(NamedTuple):
    """Which lanes perturb which parameters. All experiments share the lanes for their own."""

    indices: np.ndarray
    """(records, lanes but the first)."""
    places: np.ndarray
    """(records, lanes): in a matrix of the error and then the varied parameters, with one to spare."""
    shared: int
    """The lanes that are the same for all records."""
    size: int
    """The error and the varied parameters."""

    @classmethod
    def of(cls, varied: np.ndarray, shared: int, records: int) -> "Layout":
        own = np.arange(shared, len(varied)).reshape(records, -1)
        common = np.flatnonzero(varied[:shared])
        indices = np.hstack([np.tile(common, (records, 1)), own[:, varied[own].any(axis=0)]])
        # One that varies in other experiments only goes to the spare place.
        places = np.where(varied, np.cumsum(varied), varied.sum() + 1)[indices]
        return cls(indices, np.pad(places, ((0, 0), (1, 0))), 1 + len(common), 1 + int(varied.sum()))

    @property
    def in_blocks(self) -> bool:
        count, lanes = self.places.shape
        return count > 1 and self.size - self.shared == count * (lanes - self.shared) > _FEW

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the curvature: the size of its core, and then the number and the size of any blocks."""
        count, lanes = self.places.shape
        return (self.shared - 1, count, lanes - self.shared) if self.in_blocks else (self.size - 1,)

    def summed(self, grams: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, Curvature]:
        """The slope and the curvature, from (stretches, lanes, lanes) and the record of each."""
        shared, (count, lanes) = self.shared, self.places.shape
        if count == 1:
            whole = grams.sum(axis=0)
        elif self.in_blocks:
            own = np.zeros((count, lanes - shared, lanes))
            np.add.at(own, records, grams[:, shared:])
            core = grams[:, :shared, :shared].sum(axis=0)
            blocks = Blocks(own[:, :, 1:shared].copy(), own[:, :, shared:].copy())
            return np.append(core[0, 1:], own[:, :, 0]), Curvature(core[1:, 1:], blocks)
        else:
            places, width = self.places[records], self.size + 1
            cells = (places[:, :, None] * width + places[:, None]).ravel()
            whole = np.bincount(cells, grams.ravel(), width**2).reshape(width, -1)[:-1, :-1]
        return whole[0, 1:], Curvature(whole[1:, 1:])


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Near θ, minus twice the log posterior is `value + 2 slope·δ + δ·curvature·δ`; see `Coordinates`."""

    value: float
    slope: np.ndarray
    curvature: Curvature
    errors: np.ndarray
    """Each output's root-mean-square innovation, over its spread."""
    layout: Layout
    grams: np.ndarray
    """(stretches, lanes, lanes): the likelihood's part. A stretch lies in one record and one group."""
    records: np.ndarray
    groups: np.ndarray

    def part(self, group: int = 0) -> tuple[np.ndarray, Curvature]:
        """That group's share of the slope and of the curvature."""
        return self.layout.summed(self.grams[own := self.groups == group], self.records[own])
