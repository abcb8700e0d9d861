"""Whether a record's first rows answer to inputs from before it began.

A model takes each input to have rested at its first value. If it had not, the rows within one dead time of
the start fit no initial state, and a fit mimics them with further states and a shorter dead time.
"""

import math
from collections.abc import Sequence

import numpy as np

from ctsid.data.records import Dataset
from ctsid.engine.samples import Samples
from ctsid.proposers.linear.grid import Grid, is_coloured, levelled
from ctsid.proposers.process.paths import PathFit
from ctsid.proposers.process.search import best_paths
from ctsid.proposers.study import Study
from ctsid.selection.tuning import TUNING

_ORDERS = (1, 2)
_SHORTENED = 1.5
"""The true dead time may be this many times the one that was fitted to all rows, with its second lag."""


def unexplained_opening(study: Study) -> float:
    """How long after each record's start the outputs should count as missing. It is usually zero."""
    if not study.data.input_names:
        return 0.0
    asked = study.settings.form == "process"
    outputs = list(range(len(study.data.output_names))) if asked else _moving_unbidden(study.comparison)
    if not outputs:
        return 0.0
    grid = Grid.of(levelled(study.comparison), study.holds[0])
    return max(max(_opening_rows(grid.samples, n, asked) for n in outputs) - 0.5, 0) * grid.interval


def _moving_unbidden(data: Dataset) -> list[int]:
    """The outputs that cover much of their range before any input has moved. Only those merit a search."""
    firsts = _first_moves([record.inputs for record in data.records])
    early = [record.outputs[:first] for record, first in zip(data.records, firsts, strict=True)]
    # Unlike the plain extremes, these pass over missing values.
    swings = [np.fmax.reduce(each) - np.fmin.reduce(each) for each in early]
    return np.flatnonzero(np.any(swings > np.nanstd(data.all_outputs, axis=0), axis=0)).tolist()


def _first_moves(inputs: Sequence[np.ndarray]) -> list[int]:
    """For each record, the row where an input first moves, or its length if none does."""
    least = TUNING.minor_share * np.ptp(np.nan_to_num(np.concatenate(inputs)), axis=0)
    return [int(np.argmax(np.append(np.any(np.abs(own - own[0]) > least, axis=1), True))) for own in inputs]


def _opening_rows(samples: Samples, output: int, asked: bool) -> int:
    """Unless paths were `asked` for, they must explain the other rows: misfit says nothing of the inputs."""
    elapsed = np.arange(len(samples)) - samples.edges[samples.record_of]

    def refitted(fit: PathFit, rows: int) -> PathFit:
        later = PathFit(samples.without(elapsed < rows), output, fit.paths, fit.rows, fit.values)
        return later.reweighted().improved(TUNING.iterations, TUNING.final_gain)

    first = best_paths(samples, output, _ORDERS, ())[0]
    reach = max((path.delay + sum(path.lags[1:]) for path in first.paths), default=0.0)
    # The opening may have spoilt that fit. Nothing is learnt of the paths before an input moves.
    still = (
        elapsed < np.array(_first_moves(samples.by_record(samples.polynomials[:, :, 0])))[samples.record_of]
    )
    hidden = still | (elapsed < _SHORTENED * reach)
    if TUNING.stretches * np.sum(samples.observed[~hidden, output]) < samples.counts[output]:
        return 0
    later = best_paths(samples.without(hidden), output, _ORDERS, ())[0]
    rows = math.ceil(max((path.delay for path in later.paths), default=0.0))
    if not rows:
        return 0
    whole, rest = refitted(later, 0), refitted(later, rows)
    if not asked and is_coloured(rest.score, rest.samples.counts[output]):
        return 0
    # Beyond what so many rows of noise would add, which for coloured noise is more.
    excess = (whole.errors @ whole.errors) / (rest.errors @ rest.errors + 1e-300) - 1
    opening = (whole.seen.sum() - rest.seen.sum()) / max(rest.seen.sum(), 1)
    return rows * bool((excess - 2 * opening) * rest.rows > TUNING.decisive)
