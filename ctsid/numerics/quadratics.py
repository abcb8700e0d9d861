"""Inverses of a curvature matrix, safe for nearly collinear parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ctsid.numerics import factorising
from ctsid.numerics.elimination import RIDGE, Arrow
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table


class Blocks(NamedTuple):
    """The rows of a matrix that belong to each experiment's own parameters, which follow the shared ones."""

    edges: np.ndarray
    """(experiments, own, shared)."""
    squares: np.ndarray
    """(experiments, own, own). Between two experiments there are only zeros."""

    def split(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(count, parameters) as (count, shared) and (experiments, own, count)."""
        experiments, own, shared = self.edges.shape
        return vectors[:, :shared], vectors[:, shared:].T.reshape(experiments, own, len(vectors))

    def joined(self, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.hstack([shared, own.reshape(-1, len(shared)).T])

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """(experiments, own, count)."""
        shared, own = self.split(vectors)
        return self.edges @ shared.T + self.squares @ own

    @property
    def flat_edges(self) -> np.ndarray:
        experiments, own, shared = self.edges.shape
        return self.edges.reshape(experiments * own, shared)


@dataclass(frozen=True, eq=False)
class Curvature:
    """A symmetric matrix. With many experiments it is kept in blocks, so that it grows only as they do."""

    core: np.ndarray
    blocks: Blocks | None = None

    def diagonal(self) -> np.ndarray:
        core = self.core.diagonal()
        return np.append(core, self.blocks.squares.diagonal(axis1=1, axis2=2)) if self.blocks else core

    def dense(self) -> np.ndarray:
        if not (blocks := self.blocks):
            return self.core
        return np.block([[self.core, blocks.flat_edges.T], [blocks.flat_edges, block_diag(*blocks.squares)]])

    def plus(self, diagonal: np.ndarray) -> "Curvature":
        core = self.core + np.diag(diagonal[: len(self.core)])
        if not (blocks := self.blocks):
            return Curvature(core)
        added = blocks.split(diagonal[None])[1] * np.eye(blocks.squares.shape[1])
        return Curvature(core, Blocks(blocks.edges, blocks.squares + added))

    def less(self, part: "Curvature", share: float) -> "Curvature":
        pairs = zip(self.blocks or (), part.blocks or (), strict=True)
        blocks = self.blocks and Blocks(*(own - share * other for own, other in pairs))
        return Curvature(self.core - share * part.core, blocks)

    def solved(self, right: np.ndarray) -> np.ndarray:
        arrow, solution = (
            Arrow.empty(len(self.core), *self.blocks.edges.shape[:2] if self.blocks else ()),
            right.copy(),
        )
        self.copy_to(arrow)
        _solve(arrow, solution, np.ones(len(right)))
        return solution

    def copy_to(self, arrow: Arrow) -> None:
        arrow.core[:] = self.core
        if self.blocks:
            arrow.edges[:], arrow.squares[:] = self.blocks

    def eliminated(self) -> tuple[np.ndarray, Blocks | None]:
        """The shared parameters' curvature while the others follow them.

        Then, for those others: by how much each follows, and the roots of their covariances otherwise.
        """
        if not (blocks := self.blocks):
            return self.core, None
        roots = covariance_root(blocks.squares)
        loadings = Blocks(-roots @ (roots.mT @ blocks.edges), roots)
        core = self.core + blocks.flat_edges.T @ loadings.flat_edges
        # Rounding may leave less than nothing of a parameter that the others can mimic.
        lacking = np.maximum(RIDGE * self.core.diagonal() - core.diagonal(), 0)
        return core + np.diag(lacking), loadings

    def root(self) -> tuple[np.ndarray, Blocks | None]:
        """The core and the blocks of a matrix R, with zeros above those, such that R Rᵀ is the inverse."""
        core, following = self.eliminated()
        root = covariance_root(core)
        return root, following and Blocks(following.edges @ root, following.squares)

    def log_determinant(self) -> float:
        own = np.linalg.slogdet(self.blocks.squares)[1].sum() if self.blocks else 0.0
        return float(np.linalg.slogdet(self.eliminated()[0])[1] + own)


@traced
def _solve(loops: Loops, arrow: Arrow, right: Table, moving: Table) -> None:
    arrow.solve(loops, right, moving)


def covariance(curvature: np.ndarray) -> np.ndarray:
    scales = 1 / np.sqrt(curvature.diagonal())
    outer = scales[:, None] * scales
    return factorising.inv(curvature * outer + RIDGE * np.eye(len(curvature))) * outer


def solve(curvature: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return Curvature(curvature).solved(slope)


def covariance_root(curvatures: np.ndarray) -> np.ndarray:
    """For each, a matrix R with R Rᵀ = `covariance(curvature)`.

    But for its rows' scales it is the symmetric one, which has no signs for rounding to flip.
    """
    scales = 1 / np.sqrt(curvatures.diagonal(axis1=-2, axis2=-1))[..., None]
    values, vectors = factorising.eigh(curvatures * scales * scales.mT)
    return vectors / np.sqrt(np.maximum(values, 0) + RIDGE)[..., None, :] @ vectors.mT * scales
