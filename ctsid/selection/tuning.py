"""Every number that steers selection and estimation. Scores are on the scale of a deviance."""

from typing import NamedTuple


class Tuning(NamedTuple):
    held_out_share: float = 0.2
    least_rows_to_split: int = 120
    least_coverage: float = 0.8
    """The share of each input's range that the training rows must span, or nothing is held out."""

    lags: int = 6
    """Of the autoregressions that diagnose a record, and that forecast a free run's errors."""
    significance: float = 0.002
    """Below this p-value a residual test shows misfit or feedback. A verdict hangs on it, so it is strict."""
    feedback_share: float = 0.05
    """Of what an input's own past leaves open. It responds to the outputs if they explain this much."""
    input_lags: int = 16
    """Of an input's own past, in the tests for feedback."""
    exactness: float = 0.1
    """A digital controller sets the input if the outputs leave no more than this share of that."""
    setpoint_jumps: float = 0.2
    """The share of the rows in which such a controller need not follow from the outputs."""
    least_error: float = 0.01
    """As a share of a signal's deviation. No prediction is trusted to be closer."""
    horizon: int = 100
    """In rows."""
    surprise: float = 4.0
    """Squared errors that are this many times larger are more than chance."""

    blocks: int = 16
    """The stretches of a record whose errors count as independent."""
    longest_correlation: int = 1000
    """In rows."""
    margin: float = 3.0
    """A candidate is as good as the best within this, or within a standard error."""
    elimination: float = 2.0
    """At the long horizon, a candidate falls out if it is this many margins behind."""
    decisive: float = 24.0
    """A lead beyond all doubt. A candidate or a mode that is this far behind merits no more work."""
    finalists: int = 12

    wider_swing: float = 0.5
    """How much further than the record's a probe's inputs swing about their means."""
    far_widths: float = 3.0
    """A response is far outside its measured range beyond this many times the range's width."""
    most_growth: float = 5.0
    """From one half of a steady run to the next. An integrator's response doubles, and two quadruple it."""
    probe_rows: int = 20_000

    final_gain: float = 1e-3
    """The winner's fit ends when an iteration gains less."""
    iterations: int = 40
    passes: int = 6
    """Of a loop that trims outliers, halves a step or adjusts a fit."""
    brief_generations: int = 5
    """Of the sampler, where the intervals come mostly from their widening."""
    most_sampled: int = 30
    """A linear or block model with more parameters is drawn from Laplace's approximation."""
    rival_draws: int = 128
    least_probability: float = 0.01
    """A rival that is less probable has no part in the bands."""
    bent_share: float = 0.5
    """How probable it is that an input acts through a curve, where the record cannot tell."""
    bend: float = 0.2
    """The prior deviation of a static curve from a straight line, as a share of its input's range."""
    polynomial_bend: float = 0.3
    """The same for NARMAX. No polynomial rival has a rail or friction, so the bend must stand for those."""
    open_bend: float = 0.2
    """A level is untried if the record leaves this share of that deviation."""
    knots: int = 9
    left_out: float = 0.9
    """Of a block's curvature, in the jackknife. One that alone sets a parameter would send it to infinity."""
    doubt: float = 0.1
    """A probability that is worth a mention."""
    disagreement: float = 0.1
    """Responses differ if they part by this share of their size."""
    moved_far: float = 1 / 3
    """A noise model that changes a user's parameter by this share is worth a warning."""
    poor_run: float = 0.5
    """A free run that leaves more of the variance does not follow the record."""
    quantiles: int = 512
    """Of the training errors, which the bands draw from."""


TUNING = Tuning()
