"""Full linear ARX models, with their order tuned in free run.

Selecting terms one by one misses a response that is spread thinly over many lags, and on a short record it
fits accidents. A full model has one choice to make, and a long one can follow any linear state-space model.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.assessment import diverges
from ctsid.discrete.factoring import triangle
from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.monomials import Monomial, expression
from ctsid.discrete.program import channel
from ctsid.discrete.trial import attempt
from ctsid.numerics.regression import least_squares
from ctsid.proposers.narmax.lags import affordable
from ctsid.proposers.narmax.problem import Problem
from ctsid.selection.criterion import LEAST_PRICE, independent_rows

_ORDERS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 28, 36, 48)
"""The default warm-up covers the longest."""
_MOST_TERMS = 300
_ROWS_PER_TERM = 4
_OFFERED = 3
_CHUNK_ROWS = 4096

Structure = tuple[tuple[Monomial, ...], ...]
"""Each equation's regressors."""


def full_linear_models(problem: Problem) -> list[NarmaxModel]:
    """The few that run closest, by Akaike's rule on the independent rows. The best comes first."""
    structures = list(dict.fromkeys(_structures(problem)))
    columns = list(dict.fromkeys(m for structure in structures for equation in structure for m in equation))
    lag = max((signal.shift for monomial in columns for signal in monomial), default=0)
    timeline, table = problem.timeline, problem.timeline.free_run(lag, problem.rows)
    if not (columns and table.rows):
        return []
    factor = _factor(problem, columns, np.flatnonzero(problem.rows & (timeline.streak > lag)))
    trials = [attempt(_fitted(problem, structure, columns, factor), table) for structure in structures]
    if not (trials := [trial for trial in trials if not diverges(trial, timeline)]):
        return []
    rows = independent_rows(min(trials, key=lambda trial: trial.loss).residuals, table.rows)
    trials.sort(key=lambda trial: rows @ np.log(trial.mse) + LEAST_PRICE * len(trial.model.terms))
    return [_restricted(problem, trial.model) for trial in trials[:_OFFERED]]


def _structures(problem: Problem) -> Iterator[Structure]:
    """At each order: with and without the other outputs' past, and with and without the dead times."""
    request, timeline, origin = problem.request, problem.timeline, problem.predictor.origin
    usable = timeline.streak > 0
    reach = min(affordable(timeline, usable, request)[1], _ORDERS[-1])
    past = request.past_outputs(reach)
    near = {signal for signals in problem.predictor.lags.ranked for signal in signals}
    driving = request.driving_inputs(max(reach, problem.predictor.lags.longest))
    most = min(int(usable.sum()) // _ROWS_PER_TERM, _MOST_TERMS)
    for order, coupled, delayed in product(_ORDERS, (False, True), (False, True)):
        # From the longest lag down, so that each input's first lag is the one that stays.
        first = {signal.index: signal.shift for signal in driving[::-1] if signal in near or not delayed}
        inputs = [s for s in driving if s.index in first and 0 <= s.shift - first[s.index] <= order]
        structure = []
        for output in range(request.outputs):
            outputs = [s for s in past if s.shift <= order and (coupled or s.index == output)]
            monomials = [(), *((signal,) for signal in outputs + inputs)]
            allowed = (m for m in monomials if Term(output, expression(m, origin)) not in request.forbidden)
            structure.append(tuple(allowed))
        if order <= max(reach, request.lags or 0) and max(map(len, structure)) <= most:
            yield tuple(structure)


def _factor(problem: Problem, columns: Sequence[Monomial], rows: np.ndarray) -> np.ndarray:
    request, signals = problem.request, problem.timeline.signals
    levels = {(role, index): level for role, index, level in problem.predictor.origin}

    def values(monomial: Monomial, part: np.ndarray) -> np.ndarray:
        if not monomial:
            return np.ones(len(part))
        [signal] = monomial
        place = channel(signal, request.outputs, request.inputs)
        return signals[part - signal.shift, place] - levels.get((signal.role, signal.index), 0.0)

    def chunks() -> Iterator[np.ndarray]:
        for part in np.array_split(rows, len(rows) // _CHUNK_ROWS + 1):
            yield np.column_stack([*(values(m, part) for m in columns), signals[part, : request.outputs]])

    factor, _, lengths = triangle(chunks, len(columns) + request.outputs, precise=True)
    return factor * lengths


def _fitted(
    problem: Problem, structure: Structure, columns: Sequence[Monomial], factor: np.ndarray
) -> NarmaxModel:
    """`factor` has the same least squares as the rows: the regressors, then the outputs."""
    places, targets = {monomial: place for place, monomial in enumerate(columns)}, factor[:, len(columns) :]
    terms = tuple(
        Term(output, expression(monomial, problem.predictor.origin))
        for output, equation in enumerate(structure)
        for monomial in equation
    )
    solved = {own: least_squares(factor[:, [places[m] for m in own]], targets)[0] for own in set(structure)}
    coefficients = np.concatenate([solved[own][:, output] for output, own in enumerate(structure)])
    return replace(problem.request.blank, terms=terms, coefficients=coefficients)


def _restricted(problem: Problem, model: NarmaxModel) -> NarmaxModel:
    """With the terms, values and bounds that the user requires."""
    limits = problem.request.limits
    if not limits:
        return model
    return problem.one_step(model.with_terms([*model.terms, *limits])).model
