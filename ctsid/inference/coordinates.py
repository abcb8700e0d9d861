"""How a step δ of a fitter moves each parameter.

A coefficient moves by δ times its prior's unit. A positive quantity is multiplied by e^δ, so that products
of such lie along straight ridges. A noise's size is multiplied by √(1 + 2δ), since the likelihood is most
nearly quadratic in variances.
"""

import numpy as np

from ctsid.model.family import Family

_MOST_SHRINKING, _MOST_GROWTH = 0.1, 30.0
"""The factors by which one step may change a positive quantity."""


class Coordinates:
    def __init__(self, family: Family) -> None:
        priors, self._absent = family.priors, family.values()
        self._unit, self._low, self._high = priors.unit, priors.low, priors.high
        self._by_variance = family.of_kind("noise", "disturbance", "load")
        signed = family.of_kind("named") & (priors.low >= 0) & (self._absent > 0)
        self.positive = signed | priors.logarithmic | self._by_variance

    def units(self, theta: np.ndarray) -> np.ndarray:
        """Each parameter's derivative by its δ."""
        return np.where(self.positive, theta, self._unit)

    def moved(self, theta: np.ndarray, steps: np.ndarray, varied: np.ndarray) -> np.ndarray:
        """(..., parameters) from (..., varied parameters), within the bounds."""
        own, steps = theta[varied], np.clip(steps, *self.limits(theta, varied))
        with np.errstate(all="ignore"):
            factors = np.where(self._by_variance[varied], np.sqrt(1 + 2 * steps), np.exp(steps))
        changed = np.where(self.positive[varied], own * factors, own + steps * self._unit[varied])
        thetas = np.broadcast_to(theta, (*steps.shape[:-1], len(theta))).copy()
        thetas[..., varied] = np.clip(changed, self._low[varied], self._high[varied])
        return thetas

    def limits(self, theta: np.ndarray, varied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest step."""
        low = np.where(self.positive, np.maximum(self._low, _MOST_SHRINKING * theta), self._low)
        high = np.where(self.positive, np.minimum(self._high, _MOST_GROWTH * theta), self._high)
        return self.steps_to(theta, low)[varied], self.steps_to(theta, high)[varied]

    def steps_to(self, theta: np.ndarray, target: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            ratio = target / theta
            relative = np.where(self._by_variance, (ratio * ratio - 1) / 2, np.log(ratio))
        return np.where(self.positive, relative, (target - theta) / self._unit)
