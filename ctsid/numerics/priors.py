"""Prior distributions of single parameters, and of a vector of them."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy.special import ndtri

from ctsid.errors import InputError

LARGEST = 1e100
"""No guess, bound or prior may be larger: its square must be a number."""

Family = Literal["broad", "normal", "lognormal", "uniform"]


class Prior(Struct, frozen=True, omit_defaults=True):
    """A distribution cut off at `low` and `high`.

    `broad` is Student's t with two degrees of freedom. Its tails fall so slowly that the data overrule a
    scale that is wrong by orders of magnitude, so it cannot exclude the truth. For `lognormal`, `centre`
    is the median and `scale` the deviation of the logarithm.
    """

    centre: float
    scale: float
    family: Family = "broad"
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def uniform(cls, low: float, high: float) -> "Prior":
        return cls((low + high) / 2, (high - low) / 2, "uniform", low, high)

    @classmethod
    def parse(cls, text: str) -> "Prior":
        """`normal(mean, sd)`, `lognormal(median, sd of the logarithm)` or `uniform(low, high)`."""
        match = re.fullmatch(r"\s*(normal|lognormal|uniform)\s*\(([^,]+),([^,]+)\)\s*", text)
        try:
            family, first, second = (match[1], float(match[2]), float(match[3])) if match else ("", 0, 0)
        except ValueError:
            family = ""
        if not family or not abs(first) + abs(second) < LARGEST:
            raise InputError(
                f"Cannot read the prior {text[:80]!r}. Write normal(mean, sd), "
                "lognormal(median, sd of the logarithm) or uniform(low, high), with numbers."
            )
        if family == "uniform" and first < second:
            return cls.uniform(first, second)
        if family == "normal" and second > 0:
            return cls(first, second, "normal")
        if family == "lognormal" and first > 0 and 0 < second <= 15:
            return cls(first, second, "lognormal", low=first * math.exp(-min(40 * second, 200)))
        raise InputError(
            f"The prior {text!r} is unusable: it needs a positive deviation and median, or low below high."
        )

    @property
    def unit(self) -> float:
        """A typical change of the parameter, in its own units."""
        return self.centre * self.scale if self.family == "lognormal" else self.scale

    def below(self, value: float) -> float:
        """The probability below `value`, before the cut."""
        if math.isinf(value):
            return float(value > 0)
        z = (
            math.log(value / self.centre) if self.family == "lognormal" else value - self.centre
        ) / self.scale
        if self.family == "uniform":
            return min(max(0.5 + z / 2, 0.0), 1.0)
        return 0.5 + z / (2 * math.hypot(z, 2**0.5)) if self.family == "broad" else math.erfc(-z / 2**0.5) / 2

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        low, high = self.below(self.low), self.below(self.high)
        shares = np.clip(low + levels * (high - low), 1e-16, 1 - 1e-16)
        if self.family == "broad":
            z = (2 * shares - 1) / np.sqrt(2 * shares * (1 - shares))
        else:
            z = 2 * shares - 1 if self.family == "uniform" else ndtri(shares)
        values = (
            self.centre * np.exp(z * self.scale)
            if self.family == "lognormal"
            else self.centre + z * self.scale
        )
        return np.clip(values, self.low, self.high)

    @property
    def log_normaliser(self) -> float:
        spread = {"broad": 8**0.5, "uniform": 2.0}.get(self.family, math.tau**0.5) * self.unit
        return math.log(spread * max(self.below(self.high) - self.below(self.low), 1e-300))


class PriorVector:
    """Independent priors, evaluated on (..., parameters) arrays."""

    def __init__(self, priors: Sequence[Prior]) -> None:
        self._priors = priors
        self.centre, self.scale, self.unit, self.low, self.high, self._log_normaliser = (
            np.array([getattr(prior, field) for prior in priors], dtype=float)
            for field in ("centre", "scale", "unit", "low", "high", "log_normaliser")
        )
        self.broad, self.logarithmic, self._flat = (
            np.array([prior.family == family for prior in priors], dtype=bool)
            for family in ("broad", "lognormal", "uniform")
        )

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.array([prior.quantiles(rng.random(count)) for prior in self._priors]).T

    def _standardised(self, theta: np.ndarray) -> np.ndarray:
        z = (theta - self.centre) / self.scale
        if (log := self.logarithmic).any():
            z[..., log] = np.log(np.maximum(theta, self.low)[..., log] / self.centre[log]) / self.scale[log]
        return z

    def penalties(self, theta: np.ndarray) -> np.ndarray:
        """Minus twice each parameter's log density, up to a constant, ignoring the cut."""
        z = self._standardised(theta)
        penalty = 3 * np.log1p(0.5 * z * z)
        if (other := ~self.broad).any():
            z = z[..., other]
            penalty[..., other] = z * (z * ~self._flat[other] + 2 * (self.logarithmic * self.scale)[other])
        return penalty

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """The joint log density of the parameters: minus infinity outside their bounds."""
        inside = ((theta >= self.low) & (theta <= self.high)).all(axis=-1)
        density = -0.5 * self.penalties(theta).sum(axis=-1) - self._log_normaliser.sum()
        return np.where(inside, density, -np.inf)

    def slope_and_curvature(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the penalties' derivative by each parameter in its `unit`, and a positive second one."""
        z = self._standardised(theta)
        weight = np.where(self.broad, 3 / (2 + z * z), 1.0)
        stretch = np.exp(-self.scale * z * self.logarithmic)
        slope = (weight * z + self.logarithmic * self.scale) * stretch * ~self._flat
        return slope, weight * stretch**2
