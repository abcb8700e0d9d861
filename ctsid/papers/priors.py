"""The paper's regression on Kalman-smoothed derivatives: its uniform priors, and the dCTM baseline."""

import math

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset
from ctsid.expr.expressions import Variable
from ctsid.model.equations import Form
from ctsid.model.family import NOISE_MODEL, Family, Parameter, Side, order_label
from ctsid.model.signals import Signals
from ctsid.numerics.population import Population
from ctsid.numerics.regression import forward_selection, least_squares
from ctsid.numerics.smoother import smoothed
from ctsid.papers.abc.proposals import Box
from ctsid.proposers.study import Study

_SETTLING = 3.0
"""Near a record's ends the smoother is unreliable, for about this many of its time constants."""
_NARROWEST = 1e-9
"""A coefficient's prior keeps this share of its natural scale where γ is exactly zero."""
_EDGE, _PILED = 0.1, 0.25
"""Mass is piled at a bound if the outer tenth of the range holds over a quarter of it."""


class Candidates(Struct, frozen=True, eq=False):
    """One order's superset. `free` arguments are masks over the family's parameters."""

    family: Family
    factors: tuple[np.ndarray, ...]
    """Per equation, R of the QR factors of [terms, highest derivative]: all that any regression needs."""
    required: np.ndarray
    """What every structure estimates: the user's terms, the initial states and other named quantities."""
    regressed: np.ndarray
    """The structure that dCTM selects."""

    @property
    def label(self) -> str:
        return f"order-{order_label(self.family.orders)}"

    @property
    def optional(self) -> np.ndarray:
        return self.family.of_kind("term") & self.family.having("optional")

    def gamma(self, free: np.ndarray) -> np.ndarray:
        """Eq. 10 for the structure's terms. Every other parameter has its first guess or fixed value."""
        theta = self.family.values()
        for side, factor in zip(self.family.sides, self.factors, strict=True):
            indices, columns, target = _unknown_part(self.family, side, factor, free)
            theta[indices] = least_squares(columns, target)[0]
        return theta

    def guesses(self, free: np.ndarray) -> list[np.ndarray]:
        """γ, and γ for two plain parts of the structure: with many terms, the whole one's often diverges."""
        linear = self.required.copy()
        linear[[i for side in self.family.sides for i, term in side.terms if isinstance(term, Variable)]] = (
            True
        )
        parts = {part.tobytes(): part for part in (free, free & self.regressed, free & linear)}
        return list(map(self.gamma, parts.values()))

    def prior(self, free: np.ndarray) -> Box:
        """Eq. 9."""
        return self.prior_about(free, self.gamma(free), np.zeros(free.sum()))

    def prior_about(self, free: np.ndarray, theta: np.ndarray, margins: np.ndarray) -> Box:
        """Eq. 9 with θ for γ, and wide enough to hold each free parameter's θ ± its margin."""
        parameters = self.family.parameters
        own = zip(np.flatnonzero(free), margins.tolist(), strict=True)
        ranges = [_range(parameters[i], float(theta[i]), margin) for i, margin in own]
        return Box(*np.array(ranges, dtype=float).reshape(-1, 2).T.copy())


def estimate_priors(study: Study, data: Dataset, form: Form) -> Candidates:
    settings = study.settings
    signals = study.signals(form, data)
    family = study.equations(signals, data).without(*NOISE_MODEL)
    # The distance has no noise model. Several outputs count by their deviations, in the first one's units.
    noises = family.of_kind("noise")
    sizes = dict(
        zip(
            np.flatnonzero(noises).tolist(),
            np.divide(family.spreads, family.spreads[0]).tolist(),
            strict=True,
        )
    )
    family = family.where(noises, lambda index: {"status": "fixed", "value": sizes[index]})
    family = _with_open_delays(family, " ".join(settings.bound))
    mentioned = " ".join([*settings.also, *settings.bound])
    named = np.array([p.kind != "term" and p.name in mentioned for p in family.parameters])
    required = family.having("free") | (family.having("optional") & named)
    # Only terms are searched. An offset or a dead time is estimated if the user named it, or else left out.
    decided = family.having("optional") & ~family.of_kind("term")
    family = family.where(decided, lambda index: {"status": "free" if named[index] else "fixed"})
    factors, regressed = [], required.copy()
    for output, side in enumerate(family.sides):
        table, independent = _regression_table(data, signals, output, side)
        factors.append(np.asarray(np.linalg.qr(table, mode="r")))
        indices, columns, target = _unknown_part(family, side, table, ~family.having("fixed"))
        costs = np.full(len(indices), len(target) / independent * math.log(independent))
        regressed[indices] = forward_selection(columns, target, required[indices], costs)
    return Candidates(family, tuple(factors), required, regressed)


def piled_at_bounds(
    candidates: Candidates, free: np.ndarray, prior: Box, population: Population
) -> np.ndarray:
    """A mask of the parameters whose posterior presses against a bound that the user did not set."""
    shares, weights = prior.shares(population.particles), population.weights
    given = [candidates.family.parameters[index].prior for index in np.flatnonzero(free)]
    low = (weights @ (shares < _EDGE) > _PILED) & (prior.low > [each.low for each in given])
    high = (weights @ (shares > 1 - _EDGE) > _PILED) & (prior.high < [each.high for each in given])
    piled = free.copy()
    piled[free] = low | high
    return piled


def _with_open_delays(family: Family, bounded: str) -> Family:
    """A delay's default upper bound, the record's length, must not pass for the user's own range."""
    return family.changed(
        {
            index: structs.replace(parameter, prior=structs.replace(parameter.prior, high=math.inf))
            for index, parameter in enumerate(family.parameters)
            if parameter.kind == "delay"
            and parameter.prior.family == "broad"
            and parameter.name not in bounded
        }
    )


def _regression_table(data: Dataset, signals: Signals, output: int, side: Side) -> tuple[np.ndarray, float]:
    """(rows, terms + 1): each term and then the highest derivative; and how many rows are independent.

    The smoother removes what is fast from the derivative, so the terms pass through it too. Otherwise a
    fast input's coefficient would come out many times too small, and its prior would exclude the truth.
    """
    measured = [record.outputs[:, output] for record in data.records]
    derivatives, bandwidth = smoothed(signals.times, measured, signals.orders[output])
    observed = ~np.isnan(np.concatenate(measured))
    columns = []
    for _, term in side.terms:
        pieces = np.split(np.where(observed, signals.column(term), np.nan), signals.first_rows[1:])
        columns.append(
            np.concatenate(smoothed(signals.times, pieces, signals.orders[output], bandwidth)[0])[:, 0]
        )
    settled = []
    for seen in np.split(observed, signals.first_rows[1:]):
        margin = min(math.ceil(_SETTLING / bandwidth), seen.sum() // 8)
        settled.append(seen & (np.cumsum(seen) > margin) & (np.cumsum(seen) <= seen.sum() - margin))
    table = np.column_stack([*columns, np.concatenate(derivatives)[:, -1]])[np.concatenate(settled)]
    return table, max(len(table) * min(bandwidth / math.pi, 1.0), math.e)


def _unknown_part(
    family: Family, side: Side, table: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The free terms' indices and columns, and the derivative less the terms that the user has fixed."""
    indices = np.array([index for index, _ in side.terms], dtype=int)
    own, columns = free[indices], table[:, :-1]
    return indices[own], columns[:, own], table[:, -1] - columns[:, ~own] @ family.values()[indices[~own]]


def _range(parameter: Parameter, gamma: float, margin: float) -> tuple[float, float]:
    """Eq. 9 for a coefficient, and a range about the first guess for the rest; the user's bounds prevail."""
    given = parameter.prior
    if math.isfinite(given.high - given.low):
        return given.low, given.high
    if parameter.kind == "term":
        centre, half = 0.0, max(2 * abs(gamma), _NARROWEST * given.unit)
    else:
        centre, half = parameter.value, given.unit
    half = max(half, abs(gamma - centre) + margin)
    low, high = max(centre - half, given.low), min(centre + half, given.high)
    if low < high:
        return low, high
    # A one-sided bound beyond the paper's range: start from the bound instead.
    bound = given.low if math.isfinite(given.low) else given.high
    return max(-2 * abs(bound), given.low), min(2 * abs(bound), given.high)
