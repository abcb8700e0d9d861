"""Every number that steers selection and estimation. Scores are on the scale of a deviance.

Beside these, those packages hold only halves, doubles, and the constants of mathematics and of floats.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    held_out_share: float = 0.2
    """Of the rows. Nothing is held out if it would take a larger share of an input's range with it."""
    stretches: int = 4
    """What is slower than one of so many stretches of a record counts as drift, and not as dynamics."""

    lags: int = 6
    """Of the autoregressions that diagnose a record, and that forecast a free run's errors."""
    significance: float = 0.002
    """Below this p-value a residual test shows misfit or feedback. A verdict hangs on it, so it is strict."""
    feedback_share: float = 0.05
    """Of what an input's own past leaves open. It responds to the outputs if they explain this much."""
    input_lags: int = 16
    """Of an input's own past, in the tests for feedback."""
    minor_share: float = 0.1
    """What is less does not count: of an input that a controller leaves open, of an input's range in a jump,
    of the rows beside jumps, and of the squared error in outliers."""
    setpoint_jumps: float = 0.2
    """The share of the rows in which such a controller need not follow from the outputs."""
    least_error: float = 0.01
    """As a share of a signal's deviation. No prediction is trusted to be closer."""
    horizon: int = 100
    """In rows. Nothing is held out that would leave fewer to train on."""
    surprise: float = 4.0
    """A mean squared error that is this many times larger is more than chance."""
    gross: float = 4.0
    """An error of this many times the noise's deviation is no noise."""

    blocks: int = 16
    """The stretches of a record whose errors count as independent."""
    longest_correlation: int = 1000
    """In rows."""
    margin: float = 3.0
    """A candidate is as good as the best within this, or within a standard error."""
    clear_lead: float = 6.0
    """It outweighs a simpler form or a bounded response, and at the horizon it eliminates a rival."""
    decisive: float = 24.0
    """A lead beyond all doubt. A candidate or a mode that is this far behind merits no more work."""
    finalists: int = 12

    wider_swing: float = 0.5
    """How much further than the record's a probe's inputs swing about their means."""
    far_widths: float = 3.0
    """A response is far outside its measured range beyond this many times the range's width."""
    most_growth: float = 7.0
    """Beyond what a probe accounts for. In twice the time, a double integrator's response quadruples."""
    most_magnification: float = 1e4
    """Of a small change of state along the record, in a plant that is not called unstable."""
    probe_rows: int = 20_000
    probes: int = 32
    """Random ones that stand for all: the levels of a varied input, or draws that are run on the record."""

    final_gain: float = 1e-3
    """The winner's fit ends when an iteration gains less."""
    iterations: int = 40
    passes: int = 6
    """Of a loop that trims outliers, halves a step or adjusts a fit."""
    brief_generations: int = 10
    """Of the sampler, for any model but an equation that fits."""
    most_sampled: int = 30
    """A linear or block model with more parameters is drawn from Laplace's approximation."""
    rival_draws: int = 128
    least_probability: float = 0.01
    """A rival that is less probable has no part in the bands."""
    bent_share: float = 0.5
    """How probable it is that an input acts through a curve, where the record cannot tell."""
    bend: float = 0.25
    """The prior deviation of a static curve from a straight line, as a share of its input's range."""
    open_bend: float = 0.04
    """A level is untried if the record leaves this much of that deviation."""
    knots: int = 9
    doubt: float = 0.1
    """A probability that is worth a mention."""
    disagreement: float = 0.1
    """Responses differ if they part by this share of their size."""
    moved_far: float = 1 / 3
    """A noise model that changes a user's parameter by this share is worth a warning."""
    poor_run: float = 0.5
    """A free run is poor if it leaves more of the variance, and serves if its relative error is less."""
    quantiles: int = 512
    """So many values stand for a distribution: of the training errors, or of a posterior."""


TUNING = Tuning()
