"""A kernel gives a state space's likelihood for many parameter vectors: what it takes, and what it keeps."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from ctsid.data.holds import Hold
from ctsid.engine.filter import Augmented
from ctsid.engine.settling import circumstances
from ctsid.engine.solvers import Method
from ctsid.model.state_space import StateSpace
from ctsid.tracing.program import Array, Precision, Value

SPRINTERS = 2
"""The groups of lanes that a sprinting kernel takes together."""


class Keep(IntEnum):
    """What a kernel writes for each row, beside its sums."""

    NOTHING = 0
    INNOVATIONS = 1
    """Each output's whitened error and weight. They are 0 and 1 where it is unobserved.

    A censored sample has its deviance residual, with the weight 1.
    """
    OUTPUTS = 2
    """As predicted before the row's measurements."""
    STATES = 3
    """The plant's, after them."""
    MOMENTS = 4
    """Each watched quantity's mean, then each one's variance, after the row's measurements.

    A kernel that looks ahead keeps nothing else. It gives those at the end of the row's reach instead, from
    the measurements before the row.
    """

    def width(self, space: StateSpace) -> int:
        return (0, 2 * len(space.sensors), len(space.sensors), len(space.drift), 2 * len(space.watched))[self]


class Design(Struct, frozen=True, cache_hash=True):
    """All that a kernel is specialised on."""

    space: StateSpace
    holds: tuple[Hold, ...]
    repeats_a_time: bool
    method: Method
    lanes: int
    precision: Precision
    looks_ahead: int = 0
    """If it does, the number of rows that share one look."""
    sprint_steps: int = 0
    """The steps a row if the kernel sprints. It is then explicit, repeats no time and keeps nothing."""
    exact: bool = False
    """Whether the exact step takes the place of the method's."""
    clock: int | None = None
    """The input that is the time, if the steps are to follow its functions."""
    censored: bool = False
    """Whether some samples are."""
    abreast: bool = False
    """Whether each lane has its own inputs and measurements, as in `Abreast`."""


class Arguments(NamedTuple):
    """`thetas`, `memory` and each row of `kept` have a row for each quantity, and a column for each particle.

    The memory holds each output's misfit, then each one's log weight, then a row that turns NaN when a
    state is lost, then what a segment leaves to the next.
    """

    thetas: Array
    memory: Array
    kept: Array
    particles: Value
    keep: Value
    first_segment: Value
    last_segment: Value
    own_parameters: Value
    """How many each experiment has."""
    segments: Array
    time: Array
    intervals: Array
    polynomials: Array
    measured: Array
    sides: Array
    seen: Array
    reaches: Array
    """For each row, the end of the rows that a look ahead from it passes."""
    spreads: Array
    scales: Array
    tolerance: Value
    least_steps: Value
    budget: Value
    interval: Value


KINDS = (
    *(*["reals"] * 3, *["count"] * 5, "counts", *["reals"] * 5),
    *(*["counts"] * 2, *["reals"] * 2, *["scalar"] * 4),
)


def memory_rows(space: StateSpace, holds: tuple[Hold, ...]) -> int:
    model = Augmented(space)
    covariances = sum(len(block) * (len(block) + 1) // 2 for block in model.blocks)
    return (
        1
        + sum(2 + len(sensor.colour) for sensor in space.sensors)
        + 3 * len(model.drift)
        + covariances
        + holds.count("impulse")
        + len(space.events)
        + (1 + len(space.drift) + len(circumstances(space))) * bool(space.rest)
    )
