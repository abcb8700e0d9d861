"""Prior distributions of single parameters, and of a vector of them."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from msgspec import Struct
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from ctsid.errors import InputError

LARGEST = 1e100
"""No guess, bound or prior may be larger: its square must be a number."""

Law = Literal["broad", "normal", "lognormal", "uniform", "loguniform", "laplace", "loglaplace"]
_LAWS: dict[Law, str] = {
    "normal": "mean, sd",
    "lognormal": "median, sd of the logarithm",
    "uniform": "low, high",
    "loguniform": "low, high",
    "laplace": "median, scale",
    "loglaplace": "median, scale of the logarithm",
}
_ROUNDED_PEAK = 0.25
"""Within this many scales of its peak, a fitter takes Laplace's prior for a parabola, or it would stall."""


class Prior(Struct, frozen=True, omit_defaults=True):
    """A distribution cut off at `low` and `high`.

    `broad` is Student's t with two degrees of freedom. Its tails fall so slowly that the data overrule a
    scale that is wrong by orders of magnitude, so it cannot exclude the truth. In the families whose names
    begin with `log`, `centre` is the median and `scale` is that of the logarithm.
    """

    centre: float
    scale: float
    family: Law = "broad"
    low: float = -math.inf
    high: float = math.inf
    ties: tuple[tuple[int, float], ...] = ()
    """In a vector, the centre moves with earlier parameters: by each one's place back from this, the share
    of its departure from its own centre that carries over."""

    @classmethod
    def loguniform(cls, low: float, high: float) -> "Prior":
        half = (math.log(high) - math.log(low)) / 2
        return cls(math.sqrt(low) * math.sqrt(high), half, "loguniform", low, high)

    @classmethod
    def uniform(cls, low: float, high: float) -> "Prior":
        return cls((low + high) / 2, (high - low) / 2, "uniform", low, high)

    @classmethod
    def parse(cls, text: str) -> "Prior":
        """One of the `_LAWS`, such as `normal(1, 0.5)`."""
        match = re.fullmatch(rf"\s*({'|'.join(_LAWS)})\s*\(([^,]+),([^,]+)\)\s*", text)
        try:
            family, first, second = (match[1], float(match[2]), float(match[3])) if match else ("", 0, 0)
        except ValueError:
            family = ""
        if not family or not abs(first) + abs(second) < LARGEST:
            laws = ", ".join(f"{name}({arguments})" for name, arguments in _LAWS.items())
            raise InputError(f"Cannot read the prior {text[:80]!r}. Write one of {laws}, with numbers.")
        if family == "uniform" and first < second:
            return cls.uniform(first, second)
        if family == "loguniform" and 1 / LARGEST <= first < second * (1 - 1e-9):
            return cls.loguniform(first, second)
        if family in ("normal", "laplace") and second > 0:
            return cls(first, second, cast(Law, family))
        if family in ("lognormal", "loglaplace") and first > 0 and 0 < second <= 15:
            return cls(first, second, cast(Law, family), low=first * math.exp(-min(40 * second, 200)))
        raise InputError(
            f"The prior {text!r} is unusable: it needs a positive deviation, or low below high. "
            "One in the logarithm needs positive numbers."
        )

    @property
    def logarithmic(self) -> bool:
        return self.family.startswith("log")

    @property
    def shape(self) -> str:
        """Of the parameter's distribution, or of its logarithm's."""
        return self.family.removeprefix("log")

    @property
    def unit(self) -> float:
        """A typical change of the parameter, in its own units."""
        return self.centre * self.scale if self.logarithmic else self.scale

    def below(self, value: float) -> float:
        """The probability below `value`, before the cut."""
        if math.isinf(value):
            return float(value > 0)
        z = (math.log(value / self.centre) if self.logarithmic else value - self.centre) / self.scale
        if self.shape == "uniform":
            return min(max(0.5 + z / 2, 0.0), 1.0)
        if self.shape == "laplace":
            return math.exp(z) / 2 if z < 0 else 1 - math.exp(-z) / 2
        return 0.5 + z / (2 * math.hypot(z, 2**0.5)) if self.family == "broad" else math.erfc(-z / 2**0.5) / 2

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        low, high = self.below(self.low), self.below(self.high)
        shares = np.clip(low + levels * (high - low), 1e-16, 1 - 1e-16)
        if self.family == "broad":
            z = (2 * shares - 1) / np.sqrt(2 * shares * (1 - shares))
        elif self.shape == "laplace":
            z = np.sign(0.5 - shares) * np.log(2 * np.minimum(shares, 1 - shares))
        else:
            z = 2 * shares - 1 if self.shape == "uniform" else ndtri(shares)
        values = self.centre * np.exp(z * self.scale) if self.logarithmic else self.centre + z * self.scale
        return np.clip(values, self.low, self.high)

    @property
    def log_normaliser(self) -> float:
        spread = {"broad": 8**0.5, "uniform": 2.0, "laplace": 2.0}.get(self.shape, math.tau**0.5) * self.unit
        return math.log(spread * max(self.below(self.high) - self.below(self.low), 1e-300))


class Laws(NamedTuple):
    """Priors' formulas, for all parameters as arrays or for one in a traced loop. `on` is NumPy or `Loops`.

    `z` is the part of a departure that no tie accounts for.
    """

    centre: Any
    scale: Any
    low: Any
    logarithmic: Any
    broad: Any
    flat: Any
    peaked: Any

    def departure(self, on: Any, value: Any) -> Any:
        """From the centre, in scales."""
        inside = on.where(self.logarithmic, on.where(value < self.low, self.low, value), 1.0)
        by_ratio = on.log(inside / on.where(self.logarithmic, self.centre, 1.0))
        return on.where(self.logarithmic, by_ratio, value - self.centre) / self.scale

    def penalty(self, on: Any, departure: Any, z: Any) -> Any:
        others = on.where(self.peaked, 2.0 * abs(z), on.where(self.flat, 0.0, z * z))
        # A logarithm's density changes with the value itself.
        return on.where(
            self.broad, 3.0 * on.log(1.0 + 0.5 * z * z), others + 2.0 * self._rate(on) * departure
        )

    def pull_and_weight(self, on: Any, z: Any) -> tuple[Any, Any]:
        """Half the penalty's slope by `z`, and the weight of its square."""
        rounded = 1.0 / on.where(abs(z) < _ROUNDED_PEAK, _ROUNDED_PEAK, abs(z))
        weight = on.where(self.peaked, rounded, on.where(self.broad, 3.0 / (2.0 + z * z), 1.0))
        return on.where(self.flat, 0.0, weight * z), weight

    def stretch(self, on: Any, departure: Any) -> Any:
        """The departure's slope by the parameter in its unit."""
        return on.exp(-self._rate(on) * departure)

    def in_units(self, on: Any, departure: Any, pull: Any, weight: Any) -> tuple[Any, Any]:
        stretch = self.stretch(on, departure)
        return (pull + self._rate(on)) * stretch, weight * stretch * stretch

    def _rate(self, on: Any) -> Any:
        return on.where(self.logarithmic, self.scale, 0.0)


class PriorVector:
    """Priors, evaluated on (..., parameters) arrays. They are independent but for their `ties`."""

    def __init__(self, priors: Sequence[Prior]) -> None:
        self._priors = priors
        self.centre, self.scale, self.unit, self.low, self.high, self._log_normaliser = (
            np.array([getattr(prior, field) for prior in priors], dtype=float)
            for field in ("centre", "scale", "unit", "low", "high", "log_normaliser")
        )
        self.logarithmic = np.array([prior.logarithmic for prior in priors], dtype=bool)
        self.broad, flat, peaked = (
            np.array([prior.shape == shape for prior in priors], dtype=bool)
            for shape in ("broad", "uniform", "laplace")
        )
        self.laws = Laws(self.centre, self.scale, self.low, self.logarithmic, self.broad, flat, peaked)
        ties = [(i, i - back, share) for i, prior in enumerate(priors) for back, share in prior.ties]
        self._tied = np.unique(np.array([pair[:2] for pair in ties], dtype=int))
        self._freeing = np.eye(len(self._tied))
        """From the tied parameters' departures to their independent parts, both in their scales."""
        for own, other, share in ties:
            row, column = np.searchsorted(self._tied, [own, other])
            self._freeing[row, column] = -share * self.scale[other] / self.scale[own]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        theta = np.array([prior.quantiles(rng.random(count)) for prior in self._priors]).T
        if len(tied := self._tied):
            parts = self.laws.departure(np, theta)[:, tied].T
            moves = solve_triangular(self._freeing, parts, lower=True).T * self.scale[tied]
            centre, ratios = self.centre[tied], np.exp(np.minimum(moves, 100))
            values = np.where(self.logarithmic[tied], centre * ratios, centre + moves)
            theta[:, tied] = np.clip(values, self.low[tied], self.high[tied])
        return theta

    def _independent(self, departures: np.ndarray) -> np.ndarray:
        if not len(self._tied):
            return departures
        z = departures.copy(order="K")
        z[..., self._tied] = departures[..., self._tied] @ self._freeing.T
        return z

    def penalties(self, theta: np.ndarray) -> np.ndarray:
        """Minus twice each parameter's log density, up to a constant, ignoring the cut."""
        departures = self.laws.departure(np, theta)
        return self.laws.penalty(np, departures, self._independent(departures))

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """The joint log density of the parameters: minus infinity outside their bounds."""
        inside = ((theta >= self.low) & (theta <= self.high)).all(axis=-1)
        density = -0.5 * self.penalties(theta).sum(axis=-1) - self._log_normaliser.sum()
        return np.where(inside, density, -np.inf)

    def slope_and_curvature(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the penalties' derivative by each parameter in its `unit`, and a positive second one."""
        departures, tied = self.laws.departure(np, theta), self._tied
        pull, weight = self.laws.pull_and_weight(np, self._independent(departures))
        pull[..., tied] = pull[..., tied] @ self._freeing
        weight[..., tied] = weight[..., tied] @ self._freeing**2
        return self.laws.in_units(np, departures, pull, weight)

    def coupling(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tied parameters' indices, and their part of the curvature's matrix less its diagonal."""
        departures, tied = self.laws.departure(np, theta), self._tied
        weight = self.laws.pull_and_weight(np, self._independent(departures))[1][tied]
        slopes = self._freeing * self.laws.stretch(np, departures)[tied]
        return tied, slopes.T @ (weight[:, None] * slopes) * (1 - np.eye(len(slopes)))
