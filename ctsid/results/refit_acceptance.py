"""Whether a refitted model is plainly worse than the current one, which then stays."""

import math

from ctsid.numerics.scores import FitFigures
from ctsid.results.drift import Drift

_PLAIN_FACTOR = 2.0
_PLAIN_LOSS = 0.1
"""Of R². Less than this may be a noisier day, or a gentler input."""
_GOOD_ENOUGH = 0.01
"""Errors below this share of the output's deviation count as equal."""


def why_worse(drift: Drift) -> str | None:
    """The reason, for the first output that has one.

    Corrupt data makes the old model look bad too, so the new one must also stand comparison with what the
    old one did on its own data.
    """
    rivals = {fit.output: fit for fit in drift.old_model_on_new_data}
    fits = {fit.output: fit for fit in drift.new_model_on_new_data}
    for before in drift.old_model_on_old_data:
        name = before.output
        if reason := _reason(before, rivals.get(name), fits.get(name, FitFigures(name, 0, None, None))):
            return f"for {name}, {reason}"
    return None


def _reason(before: FitFigures, rival: FitFigures | None, new: FitFigures) -> str | None:
    if before.r2 is None:
        return None
    if new.r2 is None:
        return "its free run diverges" if new.rows and new.rmse is None else "its free run cannot be scored"
    error, rival_error = _error(new), _error(rival)
    if rival is not None and error > _PLAIN_FACTOR * rival_error:
        return (
            f"its free-run RMSE on the new data is {new.rmse:.5g}, and the current model's {rival.rmse:.5g}"
        )
    if before.r2 <= 0 or new.r2 > before.r2 - _PLAIN_LOSS:
        return None
    # Where the plant has really changed, the new model explains much that the old one cannot.
    justified = error <= _PLAIN_FACTOR * _error(before) or _PLAIN_FACTOR * error <= rival_error
    if justified and _PLAIN_FACTOR * new.r2 >= before.r2:
        return None
    return f"its free-run R² is {new.r2:.3g}, where the current model reached {before.r2:.3g} on its own data"


def _error(fit: FitFigures | None) -> float:
    """RMSE over the output's deviation."""
    return math.inf if fit is None or fit.r2 is None else max(math.sqrt(1 - fit.r2), _GOOD_ENOUGH)
