"""What the user asked for and already knows, parsed against the channels' names."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from ctsid.discrete.estimation import UNBOUNDED
from ctsid.discrete.model import NarmaxModel, Term, term_name
from ctsid.errors import InputError
from ctsid.expr.expressions import Expr, Role, Variable, variables
from ctsid.expr.headings import by_equation
from ctsid.expr.parsing import parse_terms
from ctsid.expr.vocabulary import Vocabulary

MAX_LAG = 1_000
MAX_DEGREE = 10
MAX_CANDIDATES = 5_000
MAX_TERMS = 200
"""In one equation."""
MAX_OUTPUTS = 20
MAX_INPUTS = 100


class Request(Struct, frozen=True, eq=False):
    """None leaves a choice to the search."""

    blank: NarmaxModel
    """The model without terms."""
    lags: int | None
    input_lags: tuple[int, int] | None
    feedthrough: bool
    """Whether an input may move an output within the same sample."""
    noise_lags: int | None
    degree: int | None
    constant: bool
    also: tuple[Term, ...]
    forbidden: frozenset[Term]
    limits: dict[Term, tuple[float, float]]

    @property
    def outputs(self) -> int:
        return self.blank.outputs

    @property
    def inputs(self) -> int:
        return len(self.blank.vocabulary.inputs)

    @property
    def channels(self) -> list[Variable]:
        """The outputs and the inputs, in the order of a timeline's columns."""
        return _lagged(Role.OUTPUT, self.outputs, range(1)) + _lagged(Role.INPUT, self.inputs, range(1))

    def past_outputs(self, default: int) -> list[Variable]:
        """At the lags asked for, or else up to `default`."""
        return _lagged(Role.OUTPUT, self.outputs, range(1, self._longest(default) + 1))

    def driving_inputs(self, default: int) -> list[Variable]:
        first, last = self.input_lags or (int(not self.feedthrough), self._longest(default))
        return _lagged(Role.INPUT, self.inputs, range(first, last + 1))

    def _longest(self, default: int) -> int:
        return default if self.lags is None else self.lags

    def start(self) -> NarmaxModel:
        """The terms that every model must hold."""
        return self.blank.with_terms(self.limits)


def named_terms(texts: Sequence[str], vocabulary: Vocabulary) -> tuple[Term, ...]:
    """Each text lists terms for every equation or, after `name:`, for the equation of that output."""
    outputs = vocabulary.outputs
    return tuple(
        dict.fromkeys(
            Term(outputs.index(label), expr)
            for text in texts
            for labels, part in by_equation(text, outputs, vocabulary)
            for expr in _terms_in(part, vocabulary)
            for label in labels
        )
    )


def _terms_in(text: str, vocabulary: Vocabulary) -> Iterator[Expr]:
    for expr in parse_terms(text, vocabulary):
        name = term_name(Term(0, expr), vocabulary)
        for variable in variables(expr):
            if variable.shift == 0 and variable.role is not Role.INPUT:
                raise InputError(f"The term {name} needs the present output or noise. Use lags of 1 or more.")
            if variable.shift > MAX_LAG:
                raise InputError(f"The term {name} is past the limit of {MAX_LAG:,} on lags.")
        yield expr


def coefficient_limits(
    required: Sequence[Term],
    fixed: Mapping[str, float],
    bounded: Mapping[str, tuple[float | None, float | None]],
    vocabulary: Vocabulary,
) -> dict[Term, tuple[float, float]]:
    limits = dict.fromkeys(required, UNBOUNDED)
    for text, (low, high) in bounded.items():
        ends = -math.inf if low is None else low, math.inf if high is None else high
        if not ends[0] < ends[1]:
            raise InputError(f"The bounds of {text} must rise from low to high, not from {low} to {high}.")
        limits |= dict.fromkeys(named_terms([text], vocabulary), ends)
    for text, value in fixed.items():
        for term in named_terms([text], vocabulary):
            low, high = limits.get(term, UNBOUNDED)
            if not (math.isfinite(value) and low <= value <= high):
                raise InputError(f"{text} cannot be fixed at {value}: its range is {low:g} to {high:g}.")
            limits[term] = value, value
    return limits


def _lagged(role: Role, channels: int, lags: range) -> list[Variable]:
    return [Variable(role, index, lag) for index in range(channels) for lag in lags]
