"""The form in which a model may be returned: one that blows up on none of the probe inputs."""

from collections import Counter

import numpy as np

from ctsid.discrete.assessment import free_run_on
from ctsid.discrete.auto.candidates import LIBRARY_DEGREE
from ctsid.discrete.holding import Hold, measured_ranges
from ctsid.discrete.model import NarmaxModel, is_linear
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.timeline import Timeline
from ctsid.discrete.trial import Trial, attempt
from ctsid.numerics.probes import WIDER_SWING, Probe, blown_up, probes
from ctsid.work import keyed_rng

_CLEARLY_LOWER = 0.01
"""In the logarithm of the mean square error."""


class Probing:
    def __init__(self, timeline: Timeline, seed: int) -> None:
        self._timeline, self._outputs = timeline, timeline.measured[:, : timeline.outputs]
        records = timeline.per_record(timeline.measured[:, timeline.outputs :])
        self._probes = list(probes(records, keyed_rng(seed, "probes")))
        self._longest_record = max(map(len, records))

    def safe_hold(self, simulated: Trial, convincing: bool) -> Hold | None:
        """The loosest limits, if any are needed, within which the model passes. None if no limits will do.

        `simulated` is its free run on the whole record.
        """
        model = simulated.model.without_noise()
        trusted = convincing and (simulated.exact() or not _is_series(model))
        if self._passes(model, trusted):
            return Hold({})
        if all(map(is_linear, model.terms)):
            return None
        measured = measured_ranges(model, self._timeline)
        holds = [Hold(measured_ranges(model, self._timeline, WIDER_SWING))] * trusted
        holds += [Hold(measured), Hold(measured, linear_terms=True)]
        # A plant that saturates is followed better within tighter limits, and then those go first.
        losses = [attempt(hold.applied(model), simulated.table).loss for hold in holds]
        order = np.argsort(losses + _CLEARLY_LOWER * np.arange(len(holds)), kind="stable")
        return next((holds[i] for i in order if self._passes(holds[i].applied(model), trusted)), None)

    def _passes(self, model: NarmaxModel, trusted: bool) -> bool:
        """A true high power answers larger inputs with far larger outputs, which need only be finite."""
        for probe in self._probes:
            response = free_run_on(model, probe.inputs)
            excused = trusted and not probe.steady and np.isfinite(response).all()
            if not excused and blown_up(probe, response, self._outputs):
                return False
        return True

    def shows_instability(self, model: NarmaxModel) -> bool:
        """Whether the model is linear and blows up so soon that, if it is right, the record shows as much."""
        if not all(map(is_linear, model.without_noise().terms)):
            return False
        brief = (Probe(p.inputs[: self._longest_record], True) for p in self._probes if p.steady)
        return any(blown_up(probe, free_run_on(model, probe.inputs), self._outputs) for probe in brief)


def _is_series(model: NarmaxModel) -> bool:
    """Whether a high power extends a lower product, as y⁵ does y³. Noise can hide a series' shortfall."""
    products = [(term.output, Counter(monomial_of(term.expr) or ())) for term in model.terms]
    return any(
        output == other and low < high and low.total() > 1 and high.total() > LIBRARY_DEGREE
        for output, high in products
        for other, low in products
    )
