"""Outputs for exported code, in which a state that sticks or slides chatters about its switch.

The chatter gives the state's right course, but an output would read whichever side it ended on. So near the
switch, an output gets the share of each side that holds the state there, as in `engine.readings`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.engine.crossings import rate_of, sliding_in
from ctsid.errors import InputError
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import (
    ONE,
    OPERATIONS,
    ZERO,
    Call,
    Expr,
    Number,
    Role,
    Variable,
    add,
    clipped,
    multiply,
    negate,
    power,
    rewritten,
    variables,
    walk,
)
from ctsid.model.state_space import own_sign, sticking_in


class _Switch(NamedTuple):
    gap: Expr
    above: dict[Expr, Expr]
    """The values of its signs or comparisons where the gap is positive."""
    below: dict[Expr, Expr]


def as_read(
    output: Expr,
    drift: Sequence[Expr],
    holds: Sequence[Hold],
    clock: int | None,
    reach: float,
    text_of: Callable[[Expr], str],
) -> Expr:
    """A state is on a switch if the jump in its rate would cover the distance in the time `reach`."""

    def rate(signal: Variable) -> Expr:
        if signal.role is not Role.INPUT:
            return drift[signal.index] if signal.role is Role.STATE else ZERO
        if signal.index == clock:
            return ONE
        return rate_of(signal) if signal.shift < HOLD_DEGREE[holds[signal.index]] else ZERO

    switches, frictions, blends = _switches_in(drift, output, holds), dict[Expr, Expr](), []
    for switch in switches:
        if not (read := [node for node in walk(output) if node in switch.above]):
            continue
        signals = sorted(variables(switch.gap), key=lambda v: (v.role, v.index, v.shift))
        speed = add(*(multiply(derivative(switch.gap, v), rate(v)) for v in signals))
        if any(node in other.above for node in walk(speed) for other in switches if other is not switch):
            raise InputError(
                f"Exported code cannot hold an output with {text_of(read[0])}, whose value while the plant "
                "sticks depends on another switch. The exports to json and latex do."
            )
        rising = _with(speed, switch.below)
        jump = add(rising, negate(_with(speed, switch.above)))
        near = Call("<=", (Call("abs", (switch.gap,)), multiply(Number(reach), jump)))
        share = clipped(multiply(rising, power(Call("max", (jump, Number(1e-30))), -1)), ZERO, ONE)
        if isinstance(sign := read[0], Call) and sign.function == "sign":
            frictions[sign] = Call("where", (near, _between(Number(-1.0), ONE, share), sign))
        else:
            blend = _between(_with(output, switch.below), _with(output, switch.above), share)
            blends.append(Call("where", (near, add(blend, negate(output)), ZERO)))
    return _with(add(output, *blends), frictions) if blends or frictions else output


def _switches_in(drift: Sequence[Expr], output: Expr, holds: Sequence[Hold]) -> list[_Switch]:
    switches = [
        _Switch(Variable(Role.STATE, state), {own_sign(state): ONE}, {own_sign(state): Number(-1.0)})
        for state in sticking_in(drift)
    ]
    for left, right, comparisons in sliding_in(drift, [output], holds):
        truths: list[dict[Expr, Expr]] = [
            {
                each: Number(float(OPERATIONS[each.function](gap if each.arguments[0] == left else -gap, 0)))
                for each in comparisons
            }
            for gap in (1, -1)
        ]
        switches.append(_Switch(add(left, negate(right)), *truths))
    return switches


def _between(start: Expr, end: Expr, share: Expr) -> Expr:
    return add(start, multiply(share, add(end, negate(start))))


def _with(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    def replaced(node: Expr) -> Expr:
        match node:
            case Call("where", (Number(truth), chosen, other)):
                return chosen if truth else other
        return values.get(node, node)

    return rewritten(expr, replaced)
