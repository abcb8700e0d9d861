"""Which lagged signals are worth multiplying: a first look by a model without cross terms."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ctsid.data.survey import operating_point
from ctsid.discrete.linearising import linearise
from ctsid.discrete.model import Term, longest_lag
from ctsid.discrete.monomials import Origin, expression
from ctsid.discrete.request import Request
from ctsid.discrete.subsets.problem import SubsetProblem
from ctsid.discrete.subsets.stepwise import stepwise
from ctsid.discrete.timeline import Table, Timeline
from ctsid.discrete.trial import Trial, attempt
from ctsid.expr.expressions import Role, Variable
from ctsid.numerics.dead_times import scan_dead_times
from ctsid.proposers.narmax.penalties import price, subset_problem
from ctsid.work import keyed_rng

LONGEST_WINDOW = 12
_DEAD_TIME_COLUMNS = 200
"""Input lags scanned for dead time, shared among the inputs."""
_ACTIVE_BONUS = 2.5
"""A signal that matters by itself ranks like one this many lags more recent."""


class Lags(Struct, frozen=True):
    ranked: tuple[tuple[Variable, ...], ...]
    """For each output's equation, the lagged outputs and inputs, most promising first."""
    noise: int
    longest: int


def origin_of(timeline: Timeline, request: Request) -> Origin:
    """Each channel's operating point. A channel that swings about zero stays raw."""
    levels = zip(
        request.channels, (operating_point(signal, 1) for signal in timeline.measured.T), strict=True
    )
    return tuple((channel.role, channel.index, level) for channel, level in levels if level)


def choose_lags(timeline: Timeline, rows: np.ndarray, request: Request) -> Lags:
    """Rank the lags that the user allows or, failing that, a window of them after each input's dead time."""
    window, reach = affordable(timeline, rows, request)
    past, driving = request.past_outputs(window), request.driving_inputs(reach)
    origin = origin_of(timeline, request)
    table = timeline.one_step(max((signal.shift for signal in past + driving), default=0), rows)
    blank = attempt(request.blank, table)
    scanning = request.lags is None and request.input_lags is None
    ranked = []
    for output in range(request.outputs):
        importance = _importance(blank, origin, output, past + driving, window)
        onsets = _dead_times(table, request, output, window, driving)
        strong = 0.1 * max((value for v, value in importance.items() if v.role is Role.INPUT), default=0.0)
        near = [
            signal
            for signal in driving
            if not scanning
            or 0 <= signal.shift - max(onsets[signal.index] - 3, 0) <= window
            or importance.get(signal, 0.0) > max(strong, 0.2)
        ]
        ranked.append(_by_promise(past + near, importance, onsets, output))
    noise = window if request.noise_lags is None else request.noise_lags
    named = longest_lag([*request.limits, *request.also])
    return Lags(tuple(ranked), noise, max(noise, named, *(v.shift for signals in ranked for v in signals), 0))


def affordable(timeline: Timeline, rows: np.ndarray, request: Request) -> tuple[int, int]:
    """The window of lags, and how far to look for dead time.

    A lag loses the rows at the start of a record and after each gap. It may cost neither half of the rows
    nor half of any signal's movement: in a step test, all of that is in the first few rows.
    """
    history = timeline.streak - 1
    places = np.flatnonzero(rows & (history > 0))
    moves = (timeline.measured[places] - timeline.measured[places - 1]) ** 2
    keeps_half = min(
        int(np.quantile(history[places], 0.5, weights=weights, method="inverted_cdf"))
        for weights in (np.ones(len(places)), *moves.T)
        if weights.any()
    )
    window = max(min(LONGEST_WINDOW, len(places) // 20, keeps_half), min(2, keeps_half))
    reach = min(_DEAD_TIME_COLUMNS // max(request.inputs, 1), len(places) // 6, keeps_half * 3 // 4)
    return window if request.lags is None else request.lags, max(reach, window)


def _importance(
    blank: Trial, origin: Origin, output: int, signals: list[Variable], window: int
) -> dict[Variable, float]:
    """For each signal that the best sum of powers holds, the log of how much worse it is without it."""
    rows = blank.table.rows
    if rows < 4:
        return {}
    powers = [(), *((signal,) for signal in signals), *((signal,) * 2 for signal in signals[:400])]
    powers += [(signal,) * 3 for signal in signals[:200] if signal.shift <= window]
    terms = [Term(output, expression(monomial, origin)) for monomial in powers]
    regression = linearise(blank, terms, output=output)
    prices = [price(term, rows, len(signals)) for term in terms]
    problem = subset_problem(regression, prices, [False] * len(terms), rows)
    chosen = stepwise(problem, keyed_rng("lags"), kicks=3, rough=True).chosen
    return _losses(problem, chosen, [monomial[0] if monomial else None for monomial in powers])


def _losses(
    problem: SubsetProblem, chosen: np.ndarray, owners: Sequence[Variable | None]
) -> dict[Variable, float]:
    held = {owner for owner, on in zip(owners, chosen, strict=True) if on and owner}
    fitness = problem.fitness(chosen)
    return {
        signal: float(np.log(problem.fitness(chosen & [owner != signal for owner in owners]) / fitness))
        for signal in held
    }


def _dead_times(
    table: Table, request: Request, output: int, window: int, driving: list[Variable]
) -> list[int]:
    """For each input, the lag at which it or one of its powers adds most to the outputs' own past."""
    rows, shifts = np.flatnonzero(table.scored), sorted({signal.shift for signal in driving})
    if len(rows) < 4 or not shifts:
        return [0] * request.inputs
    centred = table.signals - np.nanmean(table.signals, axis=0)
    past = [centred[rows - lag, output] for lag in range(1, min(window, table.lag) + 1)]

    def delayed(index: int, lag: float) -> np.ndarray:
        return centred[rows - int(lag), request.outputs + index, None] ** [1, 2, 3]

    known = np.reshape(past, (-1, len(rows))).T
    target = centred[rows, output, None]
    found = scan_dead_times(target, known, delayed, [shifts] * request.inputs)
    # Through a resonance, one late lag can stand in for several early ones. It must add to those too.
    early = [
        delayed(index, lag)[:, :1]
        for index, late in enumerate(found)
        for lag in shifts[:window]
        if lag < late
    ]
    trials = [[shifts[0], late] for late in found]
    return list(map(int, scan_dead_times(target, np.hstack([known, *early]), delayed, trials)))


def _by_promise(
    signals: list[Variable], importance: dict[Variable, float], onsets: list[int], output: int
) -> tuple[Variable, ...]:
    def distance(signal: Variable) -> float:
        if signal.role is Role.INPUT:
            age = abs(signal.shift - max(onsets[signal.index], 1))
        else:
            age = signal.shift - (signal.index == output)
        return age - _ACTIVE_BONUS * (signal in importance) - 10 * min(importance.get(signal, 0.0), 1.0)

    return tuple(sorted(signals, key=distance))
