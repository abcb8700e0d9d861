"""What a record shows before any model is fitted: feedback, faults of its logger, and how far to look ahead.

Each question is put to an autoregression of the outputs with inputs (ARX), which costs next to nothing.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from ctsid.data import survey
from ctsid.data.holds import likely_holds
from ctsid.data.records import Dataset, shifted
from ctsid.numerics.correlation import Correlations
from ctsid.numerics.denoising import noise_floor, steps_and_ramps, wiener_filtered
from ctsid.numerics.regression import least_squares
from ctsid.selection.tuning import TUNING


class Diagnosis(Struct, frozen=True):
    feedback: bool
    """Whether an input seems to respond to the outputs. Misfit under a periodic input can look the same."""
    controlled: tuple[int, ...]
    """The inputs that a digital controller plainly sets."""
    horizon: int
    """How many rows ahead an approximation is judged."""


class Reading(Struct, frozen=True):
    """How the logged inputs relate to those that acted. By default they are the same."""

    leads: tuple[int, ...] = ()
    """By how many rows each input was logged late."""
    denoisers: tuple[str | None, ...] = ()
    """For each noisy input, whether it moves in `steps` or is `smooth`."""

    def applied(self, data: Dataset) -> Dataset:
        if self == Reading():
            return data
        records = []
        for record in data.records:
            inputs = record.with_inputs_advanced(self.leads).inputs.copy()
            for column, kind in zip(inputs.T, self.denoisers, strict=False):
                if kind and (known := ~np.isnan(column)).sum() > 2 * TUNING.lags:
                    column[known] = (steps_and_ramps if kind == "steps" else wiener_filtered)(column[known])
            # The log ends before the inputs that moved the last outputs.
            known = np.arange(len(record))[:, None] <= len(record) - max(self.leads, default=0)
            records.append(
                structs.replace(record, inputs=inputs, outputs=np.where(known, record.outputs, np.nan))
            )
        return structs.replace(data, records=tuple(records))


def diagnose(data: Dataset, reading: Reading) -> Diagnosis:
    arx = _Arx.of(data)
    # A denoised input has been mixed with its own future.
    logged = [n for n in range(arx.inputs.shape[1]) if not any(reading.denoisers[n : n + 1])]
    signs = {n: arx.signs_of_feedback(n) for n in logged} if arx.usable else {}
    ahead = TUNING.time_scales_ahead * survey.rows_per_time_scale(data)
    ahead = min(max(ahead, TUNING.shortest_horizon), TUNING.longest_horizon, max(map(len, data.records)) // 4)
    controlled = tuple(n for n, (_, exact) in signs.items() if exact)
    return Diagnosis(any(map(any, signs.values())), controlled, max(int(ahead), 1))


def suspected_readings(data: Dataset) -> Iterator[Reading]:
    """The inputs as logged; then advanced, or without their noise, if that explains the outputs better."""
    yield Reading()
    if not (arx := _Arx.of(data)).usable:
        return
    # A controller's output also follows the plant's, but it never rests.
    leads = [arx.lead_of(n) * (hold == "zero") for n, hold in enumerate(likely_holds(data.records)[0])]
    # An advance must not push a move out of the record.
    opening = np.max(
        [np.ptp(np.nan_to_num(r.inputs[: max(leads, default=0) + 2]), axis=0) for r in data.records], axis=0
    )
    leads = [
        lead * bool(own < TUNING.doubt * np.nanstd(u))
        for lead, own, u in zip(leads, opening, arx.inputs.T, strict=True)
    ]
    if any(leads):
        yield from (Reading(tuple(lead + extra * bool(lead) for lead in leads)) for extra in (0, 1))
    denoisers = tuple(None if leads[n] else _denoiser(data, arx, n) for n in range(len(leads)))
    if any(denoisers):
        yield Reading((), denoisers)


def _denoiser(data: Dataset, arx: "_Arx", channel: int) -> str | None:
    """The one that takes no more than white noise from the input, and so explains the outputs better."""
    values = arx.inputs[arx.scored, channel]
    if not (floor := noise_floor(values)) > TUNING.least_input_noise * np.nanstd(values):
        return None
    head = structs.replace(data, records=tuple(r.rows(0, TUNING.probe_rows) for r in data.records))
    deviances: dict[str | None, float] = {None: arx.deviance()}
    for kind in ("steps", "smooth"):
        own = _Arx.of(Reading((), (*[None] * channel, kind)).applied(head))
        removed = arx.inputs[:, channel] - own.inputs[:, channel]
        deviance = own.deviance()
        # What has moved the outputs was no noise of the logger.
        effect = deviance - own.deviance(np.column_stack([shifted(removed, n) for n in range(TUNING.lags)]))
        idle = effect < TUNING.feedback_share * len(values) + TUNING.hopeless
        if idle and np.nanvar(removed[own.scored]) < 2 * floor**2:
            # Where both serve, steps remove more of the noise.
            deviances[kind] = deviance + TUNING.margin * (1 if kind == "steps" else 3)
    return min(deviances, key=deviances.__getitem__)


def wrapping_period(values: np.ndarray) -> float | None:
    """The period, if a signal leaps between its extremes and then carries on as before, like an angle."""
    values = values[~np.isnan(values)]
    # A square wave leaps too, but is never found between its extremes.
    if not len(values) or np.histogram(values, 3)[0][1] < TUNING.doubt * len(values):
        return None
    steps, span = np.diff(values), np.ptp(values)
    leaps = np.flatnonzero(np.abs(steps[1:-1]) > TUNING.leap * span) + 1
    around = (steps[leaps - 1] + steps[leaps + 1]) / 2
    # It was moving the other way, and far more slowly.
    wraps = (around * steps[leaps] < 0) & (np.abs(around) < (1 - TUNING.leap) * span)
    periods = np.abs(steps[leaps] - around)[wraps]
    if 2 * len(periods) <= len(leaps) or 4 * np.median(np.abs(steps)) > (1 - TUNING.leap) * span:
        return None
    period = float(np.median(periods))
    usual = min((math.tau, 360.0, 2.0 ** round(math.log2(period))), key=lambda each: abs(each - period))
    named = abs(usual / period - 1) < TUNING.least_probability
    return usual if named else float(f"{period:.3g}") if len(periods) > 2 else None


def patternless(tests: Correlations) -> bool:
    """Whether a model's residuals are unpredictable. Their size may vary, which no term would mend."""
    p_values = [test.p_value for test in tests.tests if not test.name.endswith("e²")]
    return not p_values or min(p_values) * len(p_values) >= TUNING.significance


def shows_feedback(tests: Correlations) -> bool:
    """Whether the residuals of a model that fits clearly help to predict the inputs."""
    return patternless(tests) and tests.feedback_p_value < TUNING.significance * TUNING.doubt / 2


def size_varies(tests: Correlations) -> bool:
    p_values = [test.p_value for test in tests.tests if test.name.endswith("e²")]
    return bool(p_values) and min(p_values) * len(tests.tests) < TUNING.significance


class _Arx(NamedTuple):
    """The records end to end. Each rests before and after its rows, where `scored` is false."""

    inputs: np.ndarray
    outputs: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "_Arx":
        def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
            joined = np.vstack([np.pad(part, ((TUNING.lags,) * 2, (0, 0)), "edge") for part in parts])
            return (joined - np.nanmean(joined, axis=0))[: TUNING.probe_rows]

        scored = np.concatenate([np.pad(np.arange(len(r)) > 0, TUNING.lags) for r in data.records])
        inputs, outputs = (padded([getattr(r, kind) for r in data.records]) for kind in ("inputs", "outputs"))
        return cls(inputs, outputs, scored[: len(inputs)])

    @property
    def usable(self) -> bool:
        columns, rows = self._regression(np.zeros((len(self.inputs), 0)))
        return bool(self.inputs.shape[1]) and rows.sum() > 2 * (columns.shape[1] + TUNING.lags)

    def residuals(self, extra: np.ndarray | None = None) -> np.ndarray:
        """(rows, outputs), NaN where there is none."""
        columns, rows = self._regression(np.zeros((len(self.inputs), 0)) if extra is None else extra)
        residuals = np.full_like(self.outputs, np.nan)
        residuals[rows] = (
            self.outputs[rows] - columns[rows] @ least_squares(columns[rows], self.outputs[rows])[0]
        )
        return residuals

    def deviance(self, extra: np.ndarray | None = None) -> float:
        squares = self.residuals(extra) ** 2
        floor = np.finfo(float).eps * np.nanvar(self.outputs, axis=0) + np.finfo(float).tiny
        return float(np.sum(~np.isnan(squares[:, 0])) * np.log(np.nanmean(squares, axis=0) + floor).sum())

    def lead_of(self, channel: int) -> int:
        """The furthest of the input's later rows that clearly helps to explain the outputs."""
        later = np.column_stack([shifted(self.inputs[:, channel], -n - 1) for n in range(TUNING.lags)])
        deviances = np.array([self.deviance(np.nan_to_num(later[:, :n])) for n in range(TUNING.lags + 1)])
        return int(np.argmin(deviances + TUNING.hopeless * np.arange(len(deviances))))

    def signs_of_feedback(self, channel: int) -> tuple[bool, bool]:
        """Whether the outputs help to predict the input: by Granger's test, and as in a digital controller.

        That makes the input a function of the outputs in every row but those where the setpoint jumps.
        """
        residuals, target = self.residuals(), self.inputs[:, channel]
        own = [np.ones(len(target)), *(shifted(self.inputs, lag + 1) for lag in range(TUNING.input_lags))]
        surprises, present = (
            [shifted(values, lag) for lag in range(TUNING.lags)]
            for values in (shifted(residuals, 1), self.outputs)
        )
        rows = self.scored & np.isfinite(np.column_stack([target, *own, *surprises, *present]).sum(axis=1))
        if (spare := rows.sum() - 2 * np.column_stack([*own, *present]).shape[1]) <= 0:
            return False, False
        # A smooth input is so predictable that any trace of its own past would seem to help.
        floor = TUNING.least_input_noise**2 * np.nanvar(target) + np.finfo(float).tiny

        def squares(more: list[np.ndarray], trimmings: int = 0) -> np.ndarray:
            columns, kept = np.column_stack([*own, *more])[rows], np.ones(rows.sum(), dtype=bool)
            for _ in range(trimmings + 1):
                left = (target[rows] - columns @ least_squares(columns[kept], target[rows][kept])[0]) ** 2
                kept = left <= np.quantile(left, 1 - 2 * TUNING.doubt)
            return left

        alone, helped, at_once = (squares(more).mean() + floor for more in ([], surprises, present))
        by_chance = (TUNING.lags * residuals.shape[1] + TUNING.hopeless) / spare
        usually, exactly = (
            np.median(squares(more, TUNING.passes)) + TUNING.least_probability * floor
            for more in ([], present)
        )
        digital = exactly < TUNING.doubt * usually and exactly < TUNING.doubt * (at_once - floor) / 2
        return bool(np.log(alone / helped) > max(TUNING.feedback_share, by_chance)), bool(digital)

    def _regression(self, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pasts = [shifted(self.outputs, lag + 1) for lag in range(TUNING.lags)]
        pasts += [shifted(self.inputs, lag) for lag in range(TUNING.lags + 1)]
        columns = np.column_stack([np.ones(len(extra)), *pasts, extra])
        return columns, self.scored & np.isfinite(columns.sum(axis=1) + self.outputs.sum(axis=1))
