"""Comparisons that change within a step.

A step keeps every comparison as it was at its start, so that the solver sees a smooth field. If one should
have changed, the step is tried again, to end an instant after the earliest change in any lane. Where the
rates on both sides push a state back, it slides along the threshold in Filippov's sense.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.engine.budget import Budget
from ctsid.engine.elementary import call, polynomial
from ctsid.engine.formulas import Scope
from ctsid.expr.expressions import COMPARISONS, Call, Expr, Role, Variable, add, negate, walk
from ctsid.tracing.program import Program, Real, Value

_INSTANT = 1e-10
"""How far a step may pass a change, as a share of the interval."""
_EASING = 4.0
"""Each further try makes the instant this much longer, so that rounding cannot stall the search."""
_HALVINGS = 40
_NEAR = 1e-6
"""A state is on a threshold if the jump in its rate covers the distance in this share of the interval."""
_GRAZE = 1e-5
"""A turn within this share of a step is passed over, so that bounces which die away come to an end."""
_TRIES = 256.0
"""A lane may ask for so many further tries a sample."""


class Threshold(NamedTuple):
    """All comparisons of the same two sides, which change together."""

    left: Expr
    right: Expr
    comparisons: tuple[Call, ...]

    @property
    def signals(self) -> list[Variable]:
        found = (node for side in (self.left, self.right) for node in walk(side))
        return [v for v in dict.fromkeys(found) if isinstance(v, Variable) and v.role is not Role.PARAMETER]

    @property
    def states(self) -> list[Variable]:
        return [v for v in self.signals if v.role is Role.STATE]

    def switched_in(self, drift: Sequence[Expr]) -> list[int]:
        return [i for i, rate in enumerate(drift) if {*self.comparisons} & {*walk(rate)}]

    def can_slide(self, drift: Sequence[Expr]) -> bool:
        return bool({v.index for v in self.states} & {*self.switched_in(drift)})

    def gap(self, scope: Scope) -> Real:
        return scope.program.cell(scope(self.left) - scope(self.right)).value

    def truths(self, program: Program, gap: Real) -> dict[Expr, Real]:
        return {
            each: call(program, each.function, gap if each.arguments[0] == self.left else -gap, 0.0)
            for each in self.comparisons
        }

    def gradient(self, scope: Scope, states: int) -> np.ndarray:
        return self._slopes(scope, [Variable(Role.STATE, index) for index in range(states)])

    def speed(self, scope: Scope, rates: np.ndarray) -> Value:
        """The gap's rate of change, where the states have these rates."""
        inputs = [v for v in self.signals if v.role is Role.INPUT]
        driven = sum(self._slopes(scope, inputs) * scope.vector([rate_of(v) for v in inputs]))
        return scope.program.cell(self.gradient(scope, len(rates)) @ rates + driven).value

    def _slopes(self, scope: Scope, by: Sequence[Variable]) -> np.ndarray:
        return scope.jacobian([add(self.left, negate(self.right))], by)[0]


def rate_of(signal: Variable) -> Variable:
    return Variable(signal.role, signal.index, signal.shift + 1)


def comparisons_in(expressions: Sequence[Expr]) -> list[Call]:
    nodes = dict.fromkeys(node for expr in expressions for node in walk(expr))
    return [node for node in nodes if isinstance(node, Call) and node.function in COMPARISONS]


def thresholds_in(expressions: Sequence[Expr], holds: Sequence[Hold]) -> list[Threshold]:
    """Those that can be passed between two samples."""
    groups: dict[frozenset[Expr], list[Call]] = {}
    for node in comparisons_in(expressions):
        groups.setdefault(frozenset(node.arguments), []).append(node)
    found = (Threshold(own[0].arguments[0], own[0].arguments[1], own) for own in map(tuple, groups.values()))
    return [
        each
        for each in found
        if any(v.role is Role.STATE or v.shift < HOLD_DEGREE[holds[v.index]] for v in each.signals)
    ]


def sliding_in(drift: Sequence[Expr], others: Sequence[Expr], holds: Sequence[Hold]) -> list[Threshold]:
    """Those along which a state can slide, with the comparisons that the `others` make of the same sides."""
    return [each for each in thresholds_in([*drift, *others], holds) if each.can_slide(drift)]


Resolve = Callable[[Scope, np.ndarray, Mapping[Expr, Real]], Scope]
"""From the parameters and inputs, a state and the comparisons' truths: the scope that gives the rates."""


class Sides:
    """For one step from the state `start`: on which side of each threshold it lies, or that it slides."""

    def __init__(
        self,
        thresholds: Sequence[Threshold],
        drift: Sequence[Expr],
        resolve: Resolve,
        outer: Scope,
        start: np.ndarray,
        interval: Value,
    ) -> None:
        self._program, self._drift, self._resolve = outer.program, drift, resolve
        self.gaps = {each: each.gap(outer.at(start)) for each in thresholds}
        self.held: dict[Expr, Real] = {}
        for each, gap in self.gaps.items():
            self.held |= each.truths(self._program, gap)
        self.sliding: dict[Threshold, Value] = {}
        self._pushes: dict[Threshold, tuple[np.ndarray, np.ndarray]] = {}
        for each in (each for each in thresholds if each.can_slide(drift)):
            scope, gap = self.scope(outer, start), self.gaps[each]
            change, speed, turn = self._other_side(each, outer, start, scope)
            inward = self._program.where(self._is_above(each), -1.0, 1.0)
            pressed = (speed * inward >= 0.0) & ((speed + turn) * inward <= 0.0) & (abs(turn) > 0.0)
            self.sliding[each] = pressed & (abs(gap) <= abs(turn) * (interval * _NEAR))
            per_turn = self._program.where(self.sliding[each], 1.0 / turn, 0.0)
            self._pushes[each] = self._only(each, change), each.gradient(scope, len(start)) * per_turn

    def scope(self, outer: Scope, x: np.ndarray) -> Scope:
        return self._blended(outer, x)[0]

    def added_to(self, expressions: Sequence[Expr], outer: Scope, x: np.ndarray) -> np.ndarray:
        """What sliding adds to their values on this side."""
        own, added = self._resolve(outer, x, self.held).vector(expressions), np.zeros(len(expressions))
        for each, share in self._blended(outer, x)[1].items():
            added = added + self._only(each, self._beyond(each, outer, x).vector(expressions) - own) * share
        return added

    def _blended(self, outer: Scope, x: np.ndarray) -> tuple[Scope, dict[Threshold, Value]]:
        """With the share that each threshold's other side has in the rates."""
        program, scope, shares = self._program, self._resolve(outer, x, self.held), {}
        for each in self.sliding:
            change, speed, turn = self._other_side(each, outer, x, scope)
            shares[each] = share = program.where(
                abs(turn) > 0.0, program.at_most(program.at_least(-speed / turn, 0.0), 1.0), 0.0
            )
            mixed = scope.vector(self._drift) + self._only(each, change) * share
            scope.known |= {self._drift[i]: mixed[i] for i in each.switched_in(self._drift)}
        return scope, shares

    def confined(self, slopes: np.ndarray) -> np.ndarray:
        """The rates' slopes by anything, less what would lead off a threshold on which the state slides."""
        for change, normal in self._pushes.values():
            slopes = slopes - np.multiply.outer(change, normal @ slopes)
        return slopes

    def has_changed(self, each: Threshold, gap: Value) -> Value:
        truths = each.truths(self._program, gap).items()
        return gap.is_number() & reduce(or_, (~truth.equals(self.held[node]) for node, truth in truths))

    def _is_above(self, each: Threshold) -> Value:
        return ~self.has_changed(each, self._program.cell(1.0).value)

    def _other_side(
        self, each: Threshold, outer: Scope, x: np.ndarray, scope: Scope
    ) -> tuple[np.ndarray, Value, Value]:
        """What it would add to the rates; the gap's speed on this side; and what it would add to that."""
        program, rates = self._program, scope.vector(self._drift)
        own, other = self._resolve(outer, x, self.held), self._beyond(each, outer, x)
        change = np.zeros(len(x), dtype=object)
        for index in each.switched_in(self._drift):
            change[index] = other(self._drift[index]) - own(self._drift[index])
        return change, each.speed(scope, rates), program.cell(each.gradient(scope, len(x)) @ change).value

    def _beyond(self, each: Threshold, outer: Scope, x: np.ndarray) -> Scope:
        truths = each.truths(self._program, self._program.where(self._is_above(each), -1.0, 1.0))
        return self._resolve(outer, x, self.held | truths)

    def _only(self, each: Threshold, change: np.ndarray) -> np.ndarray:
        """In the lanes that slide. Elsewhere the other side's rates need not even be numbers."""
        own = (self._program.where(self.sliding[each], v, 0.0) if isinstance(v, Value) else v for v in change)
        return np.array(list(own), dtype=object)


class Locator:
    """It lasts for one segment. A lane that asks for too many tries is given up, and holds up no other."""

    def __init__(self, program: Program, typical_interval: Value) -> None:
        self._program, self._budget = program, Budget(program, _TRIES, typical_interval)
        self._share, self._cut = program.scalar_cell(_INSTANT), program.count_cell(0)

    def aim(
        self, courses: Sequence["Course"], h: Value, interval: Value, alive: Value
    ) -> tuple[Value, Value]:
        """The length to try instead of `h`, or infinity if the step stands; and the lanes to give up."""
        program, share = self._program, self._share
        first, instant = program.cell(np.inf), share.value * interval
        for course in courses:
            with program.when(program.any(alive & course.is_suspect), False):
                first.value = program.at_most(
                    first.value, program.where(alive, course.crossing() * h, np.inf)
                )
        earliest = program.extremes(first.value)[0]
        again = earliest < h - instant
        self._budget.charge((first.value <= earliest) & again)
        self._budget.earn(program.where(again, 0.0, h))
        # A step that was cut, and fell short of the change, is part of the same search.
        short = program.where(
            earliest < np.inf, _INSTANT, program.where(self._cut.value > 0, share.value, _INSTANT)
        )
        share.value, self._cut.value = (
            program.where(again, share.value * _EASING, short),
            program.where(again, 1, 0),
        )
        aim = program.where(again, earliest + instant * 0.5, np.inf)
        return aim, alive & self._budget.is_overdrawn


class Course:
    """A gap during one step: the cubic in the step's fraction that has its values and slopes at the ends."""

    def __init__(
        self, sides: Sides, threshold: Threshold, end: Value, unlimited: Value, slopes: Sequence[Value]
    ) -> None:
        """`unlimited` is where the gap would have ended if no state had been held at a limit."""
        self._program, self._sides, self._threshold = end.program, sides, threshold
        start, (leaving, arriving) = sides.gaps[threshold], slopes
        self._passed = sides.has_changed(threshold, end)
        self._turns = (
            ~self._passed & sides.has_changed(threshold, leaving) & ~sides.has_changed(threshold, arriving)
        )
        self._turns = self._turns & (abs(leaving) > abs(arriving) * _GRAZE)
        rise = unlimited - start
        bend = rise * 3.0 - leaving * 2.0 - arriving
        self._cubic = start, leaving, bend, leaving + arriving - rise * 2.0
        self.is_suspect = self._passed | self._turns
        if threshold in sides.sliding:
            self.is_suspect = self.is_suspect & ~sides.sliding[threshold]

    def crossing(self) -> Value:
        """The fraction at which it first passes zero, or infinity. One that turns back may do so unseen."""
        program, cubic = self._program, self._cubic
        slope = [float(power) * each for power, each in enumerate(cubic[1:], 1)]

        def is_beyond(coefficients: Sequence[Value], fraction: Value) -> Value:
            return self._sides.has_changed(self._threshold, polynomial(coefficients, fraction))

        before, after = program.cell(0.0), program.cell(1.0)
        with program.each(0, _HALVINGS):
            middle = (before.value + after.value) * 0.5
            past = is_beyond(cubic, middle) | self._turns & ~is_beyond(slope, middle)
            before.value = program.where(past, before.value, middle)
            after.value = program.where(past, middle, after.value)
        return program.where(
            self.is_suspect & (self._passed | is_beyond(cubic, after.value)), after.value, np.inf
        )
