"""What a model states as a function of the time: pulses, ramps and oscillations between the samples."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ctsid.errors import InputError
from ctsid.expr.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Number,
    Power,
    Role,
    Variable,
    add,
    evaluate,
    summands,
    variables,
    walk,
)
from ctsid.model.family import Family
from ctsid.model.state_space import StateSpace

CORNERS = ("sign", "abs", "min", "max", "table", *COMPARISONS)
MOST_CYCLES = 64
"""Of an oscillation between two samples. The solver follows each, so more would take too long."""


@lru_cache(maxsize=512)
def timed_functions(space: StateSpace, clock: int | None) -> tuple[Call | Power, ...]:
    """Those in the rates that can change faster than the states show. `clock` is the input that is the time.

    A corner that moves with a state is left out: it may chatter, and then no step is short enough.
    """
    if clock is None:
        return ()
    conditions = (event.condition for event in space.events)
    nodes = dict.fromkeys(n for side in (*space.drift, *space.diffusion, *conditions) for n in walk(side))
    return tuple(
        node
        for node in nodes
        if isinstance(node, Call | Power)
        and not (isinstance(node, Call) and node.function in ("where", "and", "or"))
        and Variable(Role.INPUT, clock) in (used := variables(_bent_by(node)))
        and not (isinstance(node, Power) and isinstance(node.exponent, Number) and node.exponent.value > 0)
        and not (
            isinstance(node, Call) and node.function in CORNERS and any(v.role is Role.STATE for v in used)
        )
    )


def _bent_by(node: Call | Power) -> Expr:
    return node.arguments[0] if isinstance(node, Call) and node.function == "table" else node


def require_followable(family: Family, clock: int | None, time: np.ndarray, intervals: np.ndarray) -> None:
    """Refuses an oscillation that is far too fast for these rows, each an interval after the one before.

    A long interval may hold as many more cycles as it is longer than most.
    """
    if clock is None or not (moving := intervals > 0).any():
        return
    ends, spans = time[moving], intervals[moving]
    shares = np.minimum(np.quantile(spans, 0.75) / spans, 1)
    for phase, function in _oscillations(family.space, clock):
        turned = _at(ends, phase, family) - _at(ends - spans, phase, family)
        if (cycles := float(np.mean(np.abs(turned) * shares)) / (2 * np.pi)) > MOST_CYCLES:
            raise InputError(
                f"The model's {family.text_of(function)} goes through {cycles:,.0f} cycles between two "
                f"samples, and at most {MOST_CYCLES} can be followed. Check the unit of its frequency and of "
                "the time, or replace the term by its mean."
            )


def _oscillations(space: StateSpace, clock: int) -> Iterator[tuple[Expr, Call]]:
    """Each one, with the part of its phase that is known before any simulation."""

    def is_known(term: Expr) -> bool:
        return all(v.role is Role.PARAMETER or v == Variable(Role.INPUT, clock) for v in variables(term))

    for node in timed_functions(space, clock):
        if isinstance(node, Call) and node.function in ("sin", "cos"):
            yield add(*filter(is_known, summands(node.arguments[0]))), node


@np.errstate(all="ignore")
def _at(time: np.ndarray, expr: Expr, family: Family) -> np.ndarray:
    values = family.values()
    return np.asarray(evaluate(expr, lambda v: values[v.index] if v.role is Role.PARAMETER else time))
