"""What a record and a model's residuals show: feedback, a pattern, and how far to look ahead."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ctsid.data.records import Dataset, shifted
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.regression import least_squares
from ctsid.selection.arx import Arx
from ctsid.selection.tuning import TUNING


class Diagnosis(Struct, frozen=True):
    feedback: bool
    """Whether an input seems to respond to the outputs. Misfit under a periodic input can look the same."""
    controlled: tuple[int, ...]
    """The inputs that a digital controller plainly sets."""
    horizon: int
    """How many rows ahead an approximation is judged."""


def diagnose(data: Dataset, filtered: Sequence[object] = ()) -> Diagnosis:
    """An input that was `filtered` has been mixed with its own future, so it is not tested for feedback."""
    arx = Arx.of(data)
    logged = [n for n in range(arx.inputs.shape[1]) if not any(filtered[n : n + 1])]
    signs = {n: _signs_of_feedback(arx, n) for n in logged} if arx.usable else {}
    controlled = tuple(n for n, (_, exact) in signs.items() if exact)
    return Diagnosis(any(map(any, signs.values())), controlled, horizon_of(data, controlled))


def horizon_of(data: Dataset, controlled: Sequence[int] = ()) -> int:
    """A controller's later moves give the outputs away, so its inverse would beat the plant far ahead."""
    rows = min(TUNING.horizon, max(map(len, data.records)) // TUNING.stretches)
    return 1 if controlled else max(rows, 1)


def _signs_of_feedback(arx: Arx, channel: int) -> tuple[bool, bool]:
    """Whether the outputs help to predict the input: by Granger's test, and as in a digital controller.

    That makes the input a function of the outputs in every row but those where the setpoint jumps.
    """
    residuals, target = arx.residuals(), arx.inputs[:, channel]
    own = [np.ones(len(target)), *(shifted(arx.inputs, lag + 1) for lag in range(TUNING.input_lags))]
    surprises, present = (
        [shifted(values, lag) for lag in range(TUNING.lags)]
        for values in (shifted(residuals, 1), arx.outputs)
    )
    rows = arx.scored & np.isfinite(np.column_stack([target, *own, *surprises, *present]).sum(axis=1))
    if (spare := rows.sum() - 2 * np.column_stack([*own, *present]).shape[1]) <= 0:
        return False, False
    # A smooth input is so predictable that any trace of its own past would seem to help.
    floor = TUNING.least_error**2 * np.nanvar(target) + np.finfo(float).tiny

    def squares(more: list[np.ndarray], trimmings: int = 0) -> np.ndarray:
        columns, kept = np.column_stack([*own, *more])[rows], np.ones(rows.sum(), dtype=bool)
        for _ in range(trimmings + 1):
            left = (target[rows] - columns @ least_squares(columns[kept], target[rows][kept])[0]) ** 2
            kept = left <= np.quantile(left, 1 - TUNING.setpoint_jumps)
        return left

    alone, helped, at_once = (squares(more).mean() + floor for more in ([], surprises, present))
    by_chance = (TUNING.lags * residuals.shape[1] + TUNING.decisive) / spare
    usually, exactly = (
        np.median(squares(more, TUNING.passes)) + TUNING.minor_share**2 * floor for more in ([], present)
    )
    digital = exactly < TUNING.minor_share * usually and exactly < TUNING.minor_share * (at_once - floor) / 2
    return bool(np.log(alone / helped) > max(TUNING.feedback_share, by_chance)), bool(digital)


def patternless(tests: Correlations) -> bool:
    """Whether a model's residuals are unpredictable. Their size may vary, which no term would mend."""
    p_values = [test.p_value for test in tests.tests if not test.name.endswith("e²")]
    return not p_values or min(p_values) * len(p_values) >= TUNING.significance


def shows_feedback(tests: Correlations) -> bool:
    """Whether the residuals of a model that fits clearly help to predict the inputs."""
    return patternless(tests) and tests.feedback_p_value < TUNING.significance


def size_varies(tests: Correlations) -> bool:
    p_values = [test.p_value for test in tests.tests if test.name.endswith("e²")]
    return bool(p_values) and min(p_values) * len(tests.tests) < TUNING.significance
