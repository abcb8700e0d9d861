"""Dates, times of day and durations as a time channel.

pandas reads each part of a stamp. Its guess at a whole format fails on two-digit years, afternoons and zone
names, and dateutil swaps day and month from row to row, so each order of a date is tried on all the rows.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ctsid.data.cells import MISSING, STAMP, Cells, Column, is_number, is_time_stamp, plain
from ctsid.data.zones import zone_offsets
from ctsid.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ORDERS = ("%d {} %Y", "{} %d %Y", "%Y {} %d", "%d {} %y", "{} %d %y")
_DATE_FORMATS = (
    *(order.format(month) for month in ("%m", "%b", "%B") for order in _ORDERS),
    "%y %m %d",
    "%Y%m%d",
)
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")


def holds_time_stamps(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "mM"
    return is_time_stamp(next((text for text in column.texts if is_number(text) or is_time_stamp(text)), ""))


def parse_stamps(column: Column, channel: str, lengths: Sequence[int] = ()) -> np.ndarray:
    """datetime64 for what a local clock showed, and timedelta64 for time that no change of clocks affects.

    A missing stamp is NaT. `lengths` are those of the column's parts, if its time starts again in each.
    """
    if isinstance(column, np.ndarray):
        coarse = np.datetime_data(column.dtype)[0] in ("Y", "M")
        return column.astype(f"{column.dtype.kind}8[s]") if coarse else column
    texts = [text.strip() for text in column.texts]
    given = np.array([text.lower() not in MISSING for text in texts])
    series = np.repeat(np.arange(len(lengths) or 1), lengths or len(texts))
    readings = _readings(texts, given, series)
    unread = min((np.isnat(stamps) & given for stamps in readings), key=np.sum)
    if unread.any():
        raise InputError(
            f"The time channel {channel!r} cannot be read: {column.describe(int(unread.argmax()))}. "
            "Write stamps like 2024-01-31 14:05:00.25 or 14:05:00.25, or give the sample time with --dt."
        )
    complete = [stamps for stamps in readings if not np.isnat(stamps[given]).any()]
    likeliest = _likeliest(complete, given, series)
    _refuse_ambiguity(likeliest, column, channel, int(given.argmax()))
    return likeliest[0]


def stamps_of_parts(parts: Sequence[Column], channel: str, *, related: bool) -> list[np.ndarray]:
    """Several series of stamps, read alike. Those that are `related` must share their zero."""
    texts = [part for part in parts if isinstance(part, Cells)]
    if len(texts) < len(parts):
        return [parse_stamps(part, channel) for part in parts]
    whole = Cells([t for p in texts for t in p.texts], [n for p in texts for n in p.lines], texts[0].unit)
    lengths = [len(part) for part in parts]
    stamps = parse_stamps(whole, channel, lengths)
    first = STAMP.fullmatch(plain(next(filter(is_time_stamp, whole.texts), "")))
    undated = stamps.dtype.kind == "M" and first and not first["date"]
    if related and undated and np.nanmax(stamps) >= _EPOCH + _DAY:
        raise InputError(
            f"The time channel {channel!r} passes midnight, and has no dates to line up the channels by. "
            "Write stamps like 2024-01-31 14:05:00."
        )
    return np.split(stamps, np.cumsum(lengths)[:-1])


def elapsed_seconds(stamps: np.ndarray) -> np.ndarray:
    """Since the first stamp, and NaN where one is missing."""
    return (stamps - stamps[np.isnat(stamps).argmin()]) / np.timedelta64(1, "s")


def _likeliest(readings: list[np.ndarray], given: np.ndarray, series: np.ndarray) -> list[np.ndarray]:
    """Those that run backwards least, and then those that do not make a log skip a year overnight."""

    def faults(stamps: np.ndarray) -> tuple[int, bool]:
        days = (np.diff(stamps[given]) / _DAY)[np.diff(series[given]) == 0]
        return int(np.sum(days < 0)), bool(len(days) and days.max() >= 365 and np.median(days) < 1)

    least = min(map(faults, readings))
    best = [stamps for stamps in readings if faults(stamps) == least]
    return best[:1] if least[0] else best


def _refuse_ambiguity(readings: list[np.ndarray], column: Cells, channel: str, row: int) -> None:
    first, *others = map(elapsed_seconds, readings)
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        one, other = (stamps[row] for stamps in (readings[0], readings[-1]))
        swapped = "the day or the month" if abs(one - other) < 365 * _DAY else "the day, month or year"
        raise InputError(
            f"The time channel {channel!r} is ambiguous: in {column.describe(row)} either {swapped} may come "
            "first. Write dates like 2024-01-31, or use --dt."
        )


def _readings(texts: list[str], given: np.ndarray, series: np.ndarray) -> list[np.ndarray]:
    """The stamps under each order of day, month and year, with NaT where one does not fit."""
    import pandas as pd

    first = STAMP.fullmatch(texts[given.argmax()].lower())
    if first and re.match(r"\d{4}", first["date"] or ""):
        stamps = (
            pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").tz_localize(None).to_numpy()
        )
        if not np.isnat(stamps[given]).any():
            return [stamps - _EPOCH if first["zone"] else stamps]
    parts = _parts(texts)
    clock = _clock(parts)
    if (parts["date"] == "").all():
        days = [_days_of_undated(parts, clock, series)]
    else:
        numbers, dates = pd.factorize(parts["date"])
        spaced = [re.sub(r"\W+", " ", date) for date in dates]
        parsed = [pd.to_datetime(spaced, format=form, errors="coerce") for form in _DATE_FORMATS]
        days = [each.to_numpy()[numbers] for each in parsed if each.notna().any()]
    return [_without_zones(day + clock, parts["zone"]) for day in days] or [
        np.full(len(texts), "NaT", "M8[s]")
    ]


def _parts(texts: list[str]) -> "pd.DataFrame":
    """A column for each group of `STAMP`. Arrow's matcher is many times faster than pandas' own."""
    import pyarrow
    from pyarrow import compute

    lowered = compute.utf8_lower(compute.utf8_normalize(texts, "NFKC"))
    groups = compute.extract_regex(lowered, f"^(?:{STAMP.pattern})$")
    return pyarrow.Table.from_struct_array(groups).to_pandas().fillna("")


def _clock(parts: "pd.DataFrame") -> np.ndarray:
    """The time since each day's start."""
    import pandas as pd

    clock, half = parts["clock"].str.replace(",", "."), parts["half"]
    # With neither a date nor AM or PM, 14:05 may be hours or minutes.
    of_day = (parts["date"] != "") | (half != "")
    clock = clock.mask(of_day & (clock == ""), "0:00")
    clock = clock.mask(of_day & (clock.str.count(":") == 1), clock + ":00")
    since = pd.to_timedelta(clock.where(clock.str.count(":") == 2), errors="coerce")
    noon = pd.Timedelta(hours=12)
    return since.mask(half == "a", since % noon).mask(half == "p", since % noon + noon).to_numpy()


def _days_of_undated(parts: "pd.DataFrame", clock: np.ndarray, series: np.ndarray) -> np.ndarray:
    """A duration's whole days, or the midnights that times of day have passed."""
    known = ~np.isnat(clock)
    if (parts["days"] != "").any() or (clock[known] >= _DAY).any():
        return parts["days"].replace("", "0").astype(float).to_numpy().astype(int) * _DAY
    midnights = np.zeros(len(clock), dtype=int)
    midnights[np.flatnonzero(known)[1:]] = np.diff(clock[known]) / _DAY < -0.5
    passed = midnights.cumsum()
    return _EPOCH + (passed - passed[np.searchsorted(series, series)]) * _DAY


def _without_zones(stamps: np.ndarray, zones: "pd.Series") -> np.ndarray:
    known = ~np.isnat(stamps)
    if stamps.dtype.kind == "m" or not known.any():
        return stamps
    offsets = zone_offsets(set(zones[known]), stamps[known][0])
    return stamps if offsets is None else stamps - _EPOCH - zones.map(offsets).to_numpy(float).astype("m8[s]")
