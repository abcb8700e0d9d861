"""How the terms were chosen, as a result reports it."""

import numpy as np
from msgspec import Struct


class Structure(Struct, frozen=True):
    terms: tuple[str, ...]
    bic: float
    probability: float | None = None


class Rivals(Struct, frozen=True):
    """Terms of the model that others could replace at little loss."""

    chosen: tuple[str, ...]
    instead: tuple[str, ...]
    odds: float
    """How much more probable the chosen ones are."""


class TermTest(Struct, frozen=True):
    """A candidate in the superset's population."""

    name: str
    q05: float
    q95: float
    prior_half_width: float
    pool: int
    """1 if the quantile test decides on it, 2 if the search does."""
    significant: bool
    cha_srihari: float


class Selection(Struct, frozen=True, kw_only=True, eq=False):
    """How the terms were chosen, within the chosen order."""

    superset: tuple[TermTest, ...] = ()
    superset_draws: np.ndarray | None = None
    """(draws, superset terms), equally weighted."""
    path: tuple[Structure, ...] = ()
    inclusion: dict[str, float] = {}
    runners_up: tuple[Structure, ...] = ()
    rivals: tuple[Rivals, ...] = ()
