"""Every monomial up to a degree, split by whether it holds the noise."""

from math import comb
from typing import Literal

from ctsid.discrete.model import Term, is_noise, longest_lag
from ctsid.discrete.monomials import Origin, expression, products
from ctsid.discrete.request import MAX_CANDIDATES, Request
from ctsid.errors import InputError
from ctsid.expr.expressions import Role, Variable

Stage = Literal["narx", "noise", "joint"]

DEFAULT_LAGS = 4
DEFAULT_DEGREE = 2


def library_signals(request: Request, output: int) -> tuple[list[Variable], list[Variable]]:
    """The lagged outputs and inputs, and the output's lagged noise."""
    process = request.past_outputs(DEFAULT_LAGS) + request.driving_inputs(DEFAULT_LAGS)
    return process, [Variable(Role.NOISE, output, lag + 1) for lag in range(request.noise_lags or 0)]


def library_sizes(request: Request) -> tuple[int, int]:
    """About how many candidates each stage has, without building them. Refused past the limit."""
    process, noise = map(len, library_signals(request, 0))
    degree = DEFAULT_DEGREE if request.degree is None else request.degree
    narx = comb(process + degree, degree)
    named = len([term for term in request.also if term.output == 0])
    sizes = narx - (not request.constant) + named, comb(process + noise + degree, degree) - narx
    if max(sizes) > MAX_CANDIDATES:
        raise InputError(
            f"Degree {degree} in {process + noise:,} lagged signals gives {max(sizes):,} candidates; "
            f"the limit is {MAX_CANDIDATES:,}. Lower the degree or the lags."
        )
    return sizes


def library(request: Request, origin: Origin, output: int, stage: Stage) -> list[Term]:
    """Every monomial up to the degree, lowest first: without noise factors, with at least one, or both."""
    if stage == "joint":
        return library(request, origin, output, "narx") + library(request, origin, output, "noise")
    process, noise = library_signals(request, output)
    signals = process + noise if stage == "noise" else process
    degrees = range(not request.constant, (DEFAULT_DEGREE if request.degree is None else request.degree) + 1)
    terms = [Term(output, expression(part, origin)) for size in degrees for part in products(signals, size)]
    return [
        term
        for term in dict.fromkeys([*request.limits, *terms, *request.also])
        if term.output == output and is_noise(term) == (stage == "noise") and term not in request.forbidden
    ]


def library_lag(request: Request) -> int:
    """Every subset is scored on the same rows: those that the longest lag among the candidates leaves."""
    signals = [variable for part in library_signals(request, 0) for variable in part if request.degree != 0]
    return max([longest_lag([*request.limits, *request.also]), *(variable.shift for variable in signals)])
