"""Generalised frequency responses: the Fourier transforms of a model's Volterra kernels.

They come from harmonic probing. The input is a sum of complex exponentials with amplitudes εᵢ, and the
response to each product of those follows from the responses to its parts by one linear solve.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ctsid.analysis.dynamics import Dynamics, Points
from ctsid.analysis.jets import Jet, coefficients, expanded
from ctsid.errors import InputError
from ctsid.expr.expressions import Role, Variable


class Expansion(NamedTuple):
    """A model and the one point about which it is expanded."""

    dynamics: Dynamics
    point: Points

    @np.errstate(all="ignore")
    def response(self, frequencies: np.ndarray, channels: Sequence[int]) -> np.ndarray:
        """(points, outputs) from (order, points): the symmetric Hₙ. Each tone enters its own channel."""
        dynamics, (order, count) = self.dynamics, frequencies.shape
        delays = dynamics.values(dynamics.delays, self.point)[0]
        masks = range(1, 2**order)
        sums = {mask: 1j * (mask >> np.arange(order) & 1) @ frequencies for mask in masks}
        states: dict[int, np.ndarray] = {}

        def leaf(v: Variable) -> Jet:
            parts: Jet = {}
            if v.role is Role.STATE:
                parts = {mask: values[:, v.index] for mask, values in states.items()}
            elif v.role is Role.INPUT:
                tones = (1 << i for i, channel in enumerate(channels) if channel == dynamics.sources[v.index])
                parts = {mask: np.exp(-sums[mask] * delays[v.index]) for mask in tones}
            shifted = {mask: part * self._shift(sums[mask], v.shift) for mask, part in parts.items()}
            return {0: dynamics.level(v, self.point)} | shifted

        for mask in masks:
            forcing = coefficients(expanded(dynamics.rates, leaf, smooth=order > 1), mask, (count,))
            try:
                states[mask] = np.linalg.solve(self._resistance(sums[mask]), forcing.T[..., None])[..., 0]
            except np.linalg.LinAlgError:
                raise InputError(
                    "Some of these frequencies add up to a pole, such as an integrator's at zero, "
                    "where the response is infinite."
                ) from None
        outputs = expanded(dynamics.outputs, leaf, smooth=order > 1)
        return coefficients(outputs, masks[-1], (count,)).T / math.factorial(order) + 0j

    def _shift(self, s: np.ndarray, shift: int) -> Any:
        """What a derivative or a lag multiplies a tone by."""
        return np.exp(-s * shift * (self.dynamics.dt or 1.0)) if self.dynamics.discrete else s**shift

    def _resistance(self, s: np.ndarray) -> np.ndarray:
        """(points, states, states): sI − A, or its like for lags."""
        dynamics, unit = self.dynamics, np.eye(len(self.dynamics.rates))

        def leaf(v: Variable) -> Jet:
            moved = {1: unit[v.index, :, None] * self._shift(s, v.shift)} if v.role is Role.STATE else {}
            return {0: dynamics.level(v, self.point)} | moved

        slopes = coefficients(expanded(dynamics.rates, leaf), 1, (len(unit), len(s))).transpose(2, 0, 1)
        return unit * (1.0 if dynamics.discrete else s[:, None, None]) - slopes
