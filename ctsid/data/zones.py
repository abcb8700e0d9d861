"""What the time zone database knows about stamps that name no place."""

import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

_OFFSET = re.compile(r"(?=.)(?:z|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?")


def zone_offsets(labels: set[str], when: np.datetime64) -> dict[str, float] | None:
    """The seconds by which stamps with each label are ahead, up to a constant. None if they are local time.

    An abbreviation such as CST belongs to several zones, but they agree on its distance from CDT.
    A label whose offset cannot be told is left out.
    """
    stated = {label: _seconds(match) for label in labels if (match := _OFFSET.fullmatch(label))}
    if len(stated) == len(labels):
        return stated
    if len(labels) == 1:
        return None
    seasons = [_moment(when) + timedelta(days=days) for days in (-120, 0, 120)]
    for zone in _zones():
        named = {
            str(zone.tzname(at)).lower(): (zone.utcoffset(at) or timedelta()).total_seconds()
            for at in seasons
        }
        if labels <= named.keys():
            return named
    return stated


def clocks_change_between(earlier: np.datetime64, later: np.datetime64) -> bool:
    """Whether daylight saving began or ended anywhere between these readings of a local clock."""
    before, after = _moment(earlier), _moment(later).replace(fold=1)
    return any(zone.utcoffset(before) != zone.utcoffset(after) for zone in _zones())


def _seconds(offset: re.Match[str]) -> float:
    sign, hours, minutes = offset.groups(default="0")
    return (3600 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)


def _moment(stamp: np.datetime64) -> datetime:
    return datetime.fromisoformat(str(stamp.astype("M8[s]")))


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in sorted(available_timezones())]
