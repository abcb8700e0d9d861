"""What a fit's checks found, as codes and in words."""

from typing import NamedTuple

from ctsid.inference.diagnosis import patternless, size_varies
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.scores import FitFigures

FAILURES = ("diverges", "no_better_than_mean")
"""The codes of a fit that has failed, whose intervals are withheld."""


class Finding(NamedTuple):
    code: str
    text: str


def accuracy(fits: tuple[FitFigures, ...], short_range_share: float | None) -> Finding:
    """The short-range share of the variance is given where no free run can follow the record."""

    def explains(share: float) -> str:
        percent = f"{share:.1%}" if share < 0.999 else f"{min(share, 0.99999):.3%}"
        return f"the model explains {percent} of the output's variance."

    if short_range_share is not None:
        return Finding("short_range", f"In short-range prediction {explains(max(short_range_share, 0))}")
    shares = [figure.r2 for figure in fits if figure.rows and figure.r2 is not None]
    if not shares or any(figure.rmse is None for figure in fits if figure.rows):
        return Finding("diverges", "The model diverges in free run.")
    if min(shares) <= 0:
        return Finding("no_better_than_mean", "In free run the model does no better than the output's mean.")
    return Finding("free_run", f"In free run {explains(min(shares))}")


def what_is_left(tests: Correlations, approximate: bool, coloured: bool, disturbed: bool) -> Finding:
    if not (tests.tests or approximate):
        return Finding("untested", "The residuals could not be tested: there are too few, or they vanish.")
    if approximate or not patternless(tests):
        return Finding(
            "approximation",
            "No candidate model fits fully: the residuals still hold a pattern, "
            "so take the equation as an approximation.",
        )
    if size_varies(tests):
        return Finding("noise_varies", "What is left looks like noise whose size varies.")
    if not tests.passed:
        return Finding("fits", "The residuals hint at a pattern, but no more than chance sometimes gives.")
    if disturbed or coloured:
        kind = "a disturbance and sensor noise" if disturbed else "coloured noise"
        return Finding("fits", f"What is left looks like {kind}, which the intervals allow for.")
    return Finding("fits", "What is left looks like white noise: the model fits.")
