"""The paper's pre-processing: which rows train, which test, and where signals are measured from."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.model import Term
from ctsid.discrete.monomials import Origin
from ctsid.discrete.request import Request
from ctsid.discrete.staged.library import library_lag
from ctsid.discrete.timeline import Table, Timeline
from ctsid.expr.expressions import ONE

Preprocessing = Literal["none", "pp0", "pp1", "pp2", "pp3"]
"""PP0 and PP2 test on each record's second half, PP1 and PP3 on every other row. PP2 and PP3 scale."""


class Split(NamedTuple):
    request: Request
    origin: Origin
    train: Table
    test: Table | None


def split(timeline: Timeline, request: Request, preprocessing: Preprocessing) -> Split:
    lag = library_lag(request)
    if preprocessing == "none":
        return Split(request, (), timeline.one_step(lag), None)
    if preprocessing in ("pp0", "pp2"):
        records = timeline.per_record(timeline.signals)
        first = np.concatenate([np.arange(-1, len(rows)) < len(rows) // 2 for rows in records])
        train, test = (timeline.without_outputs(other).one_step(lag) for other in (~first, first))
    else:
        whole = timeline.one_step(lag)
        odd = np.cumsum(whole.scored) % 2 == 1
        train, test = (replace(whole, scored=whole.scored & half) for half in (odd, ~odd))
    if preprocessing in ("pp0", "pp1") or not train.rows:
        return Split(request, (), train, test)
    return _centred(Split(request, (), train, test))


def _centred(raw: Split) -> Split:
    """Scaling to [-1, 1] is a shift and a stretch. Least squares ignores the stretch, so only the shift is
    applied, and the coefficients and the fitness stay in the user's units."""
    request, rows = raw.request, raw.train.signals[raw.train.scored]
    middles = [float(f"{middle:.6g}") for middle in (rows.min(axis=0) + rows.max(axis=0)) / 2]
    origin = tuple(
        (signal.role, signal.index, middle) for signal, middle in zip(request.channels, middles, strict=False)
    )
    if not request.constant:
        shifts = {Term(output, ONE): (middles[output],) * 2 for output in range(request.outputs)}
        request = replace(request, limits=shifts | request.limits)
    return raw._replace(request=request, origin=origin)
