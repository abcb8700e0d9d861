"""The Levenberg-Marquardt loop, for any problem that can linearise itself."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Point = TypeVar("Point")
_FACTOR = 10.0
_MOST_DAMPING = 1e5


class Step(NamedTuple, Generic[Point]):
    point: Point
    loss: float
    damping: float
    """The one that led there. After a failure, infinity says that no other would do better."""


def levenberg_marquardt(
    start: Step[Point],
    linearised: Callable[[Point], tuple[float, Callable[[float], Step[Point]]] | None],
    iterations: int,
    gain: float,
    least_damping: float,
) -> Step[Point]:
    """`linearised` gives a point's loss, and the step from there for any damping; or None if it diverges.

    It ends when an iteration gains less than `gain`.
    """
    best = start
    for _ in range(iterations):
        if (local := linearised(best.point)) is None:
            break
        loss, step = local
        trial = step(best.damping)
        while not trial.loss < loss and trial.damping < _MOST_DAMPING:
            trial = step(max(_FACTOR * trial.damping, least_damping))
        if not trial.loss < loss:
            return best._replace(loss=loss)
        best, gained = trial._replace(damping=trial.damping / _FACTOR), loss - trial.loss
        if gained < gain:
            break
    return best
