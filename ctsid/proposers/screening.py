"""Among many inputs, those that act on the outputs. A historian logs hundreds, and a plant obeys a few."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri

from ctsid.data.records import Dataset, shifted
from ctsid.numerics import factorising
from ctsid.selection.arx import Arx
from ctsid.selection.tuning import TUNING

MANY_INPUTS = 8
"""With more, the default candidates could no longer hold every cubic term."""
_MEMORIES = (2, 4, 8, 16, 32, 64)
"""In rows. Averages over them stand in for slow paths and long dead times."""
_MOST_ROWS = 4000
_FACTORS = 3
"""So many of the strongest inputs may multiply another."""
_NEW = 1e-10
"""The share of a column's energy that must lie outside the others."""


def idle_inputs(data: Dataset) -> tuple[str, ...]:
    """Of a long record, enough stretches are read to see each input move, as in step tests done in turn."""
    whole, acting = Arx.of(data, rows=None), set[int]()
    starts = [
        *range(0, len(whole.inputs) - _MOST_ROWS, _MOST_ROWS // 2),
        max(len(whole.inputs) - _MOST_ROWS, 0),
    ]
    swings = np.nan_to_num([np.nanstd(whole.inputs[start : start + _MOST_ROWS], axis=0) for start in starts])
    moves = 2 * swings >= swings.max(axis=0)
    while moves.any():
        start = starts[best := int(moves.sum(axis=1).argmax())]
        if (found := _acting(*(each[start : start + _MOST_ROWS] for each in whole))) is None:
            return ()
        acting, moves = acting | found, moves & ~moves[best]
    return tuple(name for number, name in enumerate(data.input_names) if number not in acting)


def _acting(inputs: np.ndarray, outputs: np.ndarray, scored: np.ndarray) -> set[int] | None:
    """By forward selection in an autoregression. The likeliest input always stays. None for too few rows.

    Each input is tested in several shapes, since a square or a product has no linear effect. The tests are
    lenient, for the search will drop an input that does nothing, and cannot regain one that is left out.
    """
    # The past that is made up for a record's first rows would look like misfit.
    rows = scored & shifted(scored, TUNING.lags) & ~np.isnan(outputs).any(axis=1)
    if rows.sum() < TUNING.horizon:
        return None
    inputs, levels = map(_standardised, (inputs, outputs))
    pasts = [shifted(levels, lag + 1) for lag in range(TUNING.lags)]
    own = [np.ones(len(levels)), *pasts, pasts[0] ** 2, pasts[0] ** 3, *_averages(pasts[0])]
    shapes: dict[tuple[int, object], np.ndarray] = {}
    energies: dict[tuple[int, object], float] = {}
    known, errors, acting = _basis(np.column_stack(own)[rows]), levels[rows], set[int]()

    def offer(kind: object, columns_of: Callable[[np.ndarray], list[np.ndarray]]) -> None:
        for number, values in enumerate(inputs.T):
            columns = np.column_stack(columns_of(values))[rows]
            shapes[number, kind], energies[number, kind] = _beyond(known, columns), np.sum(columns**2)

    def times(factor: np.ndarray) -> Callable[[np.ndarray], list[np.ndarray]]:
        return lambda u: [product := shifted(u, 1)[:, None] * factor, *_averages(product)[1::2]]

    offer("linear", lambda u: [*(shifted(u, lag) for lag in range(TUNING.lags + 1)), *_averages(u)[2:]])
    offer("square", lambda u: times(shifted(u, 1)[:, None])(u))
    offer("outputs", times(pasts[0]))
    while shapes and (spare := len(errors) - known.shape[1]) > len(errors) / 2:
        errors, bases = _beyond(known, errors), {key: _basis(shapes[key], energies[key]) for key in shapes}
        leads = {key: _lead(each, errors, spare, TUNING.doubt / len(bases)) for key, each in bases.items()}
        # An input that clearly helps comes before further shapes of the others, which could mimic it.
        new = [key for key, lead in leads.items() if key[0] not in acting and lead > TUNING.decisive]
        if leads[best := max(new or leads, key=leads.__getitem__)] < 0 and acting:
            return acting
        del shapes[best]
        known = np.hstack([known, bases[best]])
        shapes |= {key: _beyond(bases[best], each) for key, each in shapes.items()}
        if (number := best[0]) not in acting and len(acting) < _FACTORS:
            offer(number, times(shifted(inputs[:, [number]], 1)))
        acting.add(number)
    # The rows have run out, so nothing is known of the others.
    return None


def _standardised(signals: np.ndarray) -> np.ndarray:
    """One that rests in these rows becomes zero."""
    moves = np.fmax.reduce(signals) > np.fmin.reduce(signals)
    spreads = np.where(moves, np.nanstd(signals, axis=0), np.inf)
    return np.nan_to_num((signals - np.nanmean(signals, axis=0)) / spreads)


def _averages(values: np.ndarray) -> list[np.ndarray]:
    from scipy.signal import lfilter  # A slow import, which a fit of few inputs need not pay.

    return [lfilter([1 / rows], [1, 1 / rows - 1], values, axis=0) for rows in _MEMORIES]


def _beyond(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns - basis @ (basis.T @ columns)


def _basis(columns: np.ndarray, energy: float | None = None) -> np.ndarray:
    """Orthonormal, and without the directions that hold a mere trace of this `energy`."""
    values, vectors = factorising.eigh(columns.T @ columns)
    kept = values > _NEW * (values.sum() if energy is None else energy)
    return columns @ (vectors[:, kept] / np.sqrt(values[kept]))


def _lead(basis: np.ndarray, errors: np.ndarray, rows: int, chance: float) -> float:
    """By how much these columns lower some output's deviance, beyond what idle ones do with that chance."""
    left, size = _beyond(basis, errors), max(basis.shape[1], 1)
    before, after = (np.sum(each**2, axis=0) + 1e-300 for each in (errors, left))
    # Misfit comes in runs, which an idle input matches by chance more often than it would white noise.
    # It is judged on what is left, or the effect of one brief pulse would itself pass for such a run.
    runs = np.add.reduceat(basis[:, :, None] * left[:, None], np.arange(0, len(left), 2 * TUNING.lags))
    inflation = np.maximum(np.sum(runs**2, axis=(0, 1)) / (size * after / rows), 1)
    return float(np.max(rows * np.log(before / after) / inflation) - chdtri(size, chance / len(after)))
