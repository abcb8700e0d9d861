"""The numbers that steer the search for equations."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """Scores are on the scale of a deviance. Bandwidths are in units of the data's own rate."""

    first_bandwidths: tuple[float, ...] = (2.0, 8.0)
    """The observer's, while a first guess is fitted. Each is tried."""
    guesses: int = 512
    """Draws around a model file's guess, and as many from its prior."""
    guesses_fitted: int = 6
    """Of each kind."""

    shrinkage: float = 0.1
    """With all candidates at once most are zero, so their priors are this much narrower."""
    superset_particles: int = 256
    particles_pruned: int = 3

    beam: int = 3
    """The best few structures of all are expanded, beside each family's own best."""
    proposals: int = 6
    """Refits for each expanded structure."""
    chains: int = 12
    """Structures that the linear model expands in turn, in search of those proposals."""
    margin: float = 8.0
    """A structure that is predicted or found to be this much worse is let go."""
    reach: float = 0.02
    """For each row: a further lead that a family may still make up."""
    rounds: int = 20
    terms: tuple[int, int] = (12, 6)
    """For one equation, and for each further one. A model that needs more is not taken for the truth."""
    gain: float = 0.05
    """A fit ends when an iteration gains less than this, for each thousand rows."""

    zero_hold_credit: float = 4.0
    """An input that jumps comes from a digital source more often than not."""
    independent_rows: tuple[float, float] = (50.0, 225.0)
    """The least and the most rows for each output at which the free run prices a term."""
    smallest_library: float = 10.0
    """About what the library of a first-order equation costs."""
    offered: int = 6
    """Runners-up that become candidates, beside each family's best."""


TUNING = Tuning()
