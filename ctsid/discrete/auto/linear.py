"""Full linear ARX models, with their order tuned in free run.

Selecting terms one by one misses a response that is spread thinly over many lags, and on a short record it
fits accidents. A full model has one choice to make, and a long one can follow any linear state-space model.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.linalg import lstsq, qr

from ctsid.discrete.auto.contest import Contender, Contest
from ctsid.discrete.auto.lags import affordable
from ctsid.discrete.factoring import triangle
from ctsid.discrete.model import NarmaxModel, Term
from ctsid.discrete.monomials import Monomial, expression
from ctsid.discrete.program import channel
from ctsid.discrete.timeline import Table
from ctsid.discrete.trial import attempt

_ORDERS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 28, 36, 48)
"""The default warm-up covers the longest."""
_MOST_TERMS = 300
_ROWS_PER_TERM = 4
_WEIGHTS = np.array([1, 1, 1, 3]) / 6
"""Of the record's quarters. The last is the most like the future, and the others steady the choice."""
_PER_LOG_SIZE = 0.02
_OFFERED = 3
_MOST_REFINED_TERMS = 100
_CHUNK_ROWS = 4096

Structure = tuple[tuple[Monomial, ...], ...]
"""Each equation's regressors."""


class _Fold(NamedTuple):
    left_out: Table
    factor: np.ndarray
    """Has the same least squares as the other quarters' rows: the regressors, then the outputs."""


def tuned_linear(contest: Contest) -> list[NarmaxModel]:
    """The best first, each fitted without the held-out rows.

    They are scored on every quarter of the rows, as simulated by a fit to the other three.
    """
    structures = list(dict.fromkeys(_structures(contest)))
    columns = list(dict.fromkeys(m for structure in structures for equation in structure for m in equation))
    lag = max((signal.shift for monomial in columns for signal in monomial), default=0)
    folds = _folds(contest, columns, lag) if columns else []
    if not (folds and all(fold.left_out.rows for fold in folds)):
        return []
    scored = []
    for structure in structures:
        models = _fitted(contest, structure, columns, folds)
        losses = [
            contest.capped_loss(attempt(m, fold.left_out)) for m, fold in zip(models, folds, strict=True)
        ]
        scored.append((losses @ _WEIGHTS + _PER_LOG_SIZE * np.log(len(models[-1].terms) + 1), models[-1]))
    return [model for _, model in sorted(scored, key=lambda pair: pair[0])]


def leading(contest: Contest, tuned: Sequence[NarmaxModel]) -> list[Contender]:
    """The first few that do not diverge on the held-out rows."""
    judged = (contest.judged(_restricted(contest, model), free_run=False) for model in tuned)
    return list(islice((contender for contender in judged if contender.error < np.inf), _OFFERED))


def refined(contest: Contest, tuned: Sequence[NarmaxModel]) -> Contender | None:
    """The best small one, fitted in free run. That removes the bias that sensor noise gives an ARX model."""
    for model in tuned:
        if len(model.terms) <= _MOST_REFINED_TERMS:
            return contest.judged(contest.free_run(_restricted(contest, model), contest.fitting).model, True)
    return None


def _structures(contest: Contest) -> Iterator[Structure]:
    """At each order: with and without the other outputs' past, and with and without the dead times."""
    request, timeline, origin = contest.request, contest.timeline, contest.predictor.origin
    usable = timeline.streak > 0
    reach = min(affordable(timeline, usable, request)[1], _ORDERS[-1])
    past = request.past_outputs(reach)
    near = {signal for signals in contest.predictor.lags.ranked for signal in signals}
    driving = request.driving_inputs(max(reach, contest.predictor.lags.longest))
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


def _folds(contest: Contest, columns: Sequence[Monomial], lag: int) -> list[_Fold]:
    timeline = contest.timeline
    quarters = [contest.rows_inside(quarter) for quarter in range(len(contest.quarters))]
    factors = [_factor(contest, columns, np.flatnonzero(rows & (timeline.streak > lag))) for rows in quarters]
    size = len(factors[0])
    return [
        _Fold(timeline.free_run(lag, rows), qr(np.vstack(factors[:i] + factors[i + 1 :]), mode="r")[0][:size])
        for i, rows in enumerate(quarters)
    ]


def _factor(contest: Contest, columns: Sequence[Monomial], rows: np.ndarray) -> np.ndarray:
    request, signals = contest.request, contest.timeline.signals
    levels = {(role, index): level for role, index, level in contest.predictor.origin}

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
    contest: Contest, structure: Structure, columns: Sequence[Monomial], folds: Sequence[_Fold]
) -> list[NarmaxModel]:
    """One model for each fold."""
    places = {monomial: place for place, monomial in enumerate(columns)}
    terms = tuple(
        Term(output, expression(monomial, contest.predictor.origin))
        for output, equation in enumerate(structure)
        for monomial in equation
    )
    models = []
    for _, factor in folds:
        targets = factor[:, len(columns) :]
        solved = {own: _solve(factor[:, [places[m] for m in own]], targets) for own in set(structure)}
        coefficients = np.concatenate([solved[own][:, output] for output, own in enumerate(structure)])
        models.append(replace(contest.request.blank, terms=terms, coefficients=coefficients))
    return models


def _solve(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    return lstsq(matrix / lengths, targets, cond=1e-10, lapack_driver="gelsy")[0] / lengths[:, None]


def _restricted(contest: Contest, model: NarmaxModel) -> NarmaxModel:
    """With the terms, values and bounds that the user requires."""
    limits = contest.request.limits
    if not limits:
        return model
    return contest.one_step(model.with_terms([*model.terms, *limits]), contest.fitting).model
