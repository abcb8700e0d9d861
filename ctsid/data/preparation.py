"""The options that turn a table's rows into experiments. A run remembers them for new data."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real

from msgspec import Struct
from msgspec.structs import asdict, replace

from ctsid.errors import InputError

Periods = Mapping[str, float | str]

ONE_EXPERIMENT = "none"
"""As `by`, this vouches for a table that only looks like several experiments."""


class Preparation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    by: str | None = None
    tags: str | None = None
    values: str | None = None
    unwrap: dict[str, float] = {}
    resample: float | None = None
    constants: dict[str, str] = {}
    """For a model file's parameters, the columns that give their values."""

    @property
    def splits_by(self) -> str | None:
        return None if self.by == ONE_EXPERIMENT else self.by

    def or_else(self, earlier: "Preparation") -> "Preparation":
        """The earlier options stand wherever none is given."""
        given = {name: value for name, value in asdict(self).items() if value}
        return replace(earlier, **given | {"unwrap": earlier.unwrap | self.unwrap})


def parse_preparation(
    by: str | None, tags: str | None, values: str | None, unwrap: Periods | None, resample: float | None
) -> Preparation:
    for option, column in (("by", by), ("tags", tags), ("values", values)):
        if column is not None and not (isinstance(column, str) and column.strip()):
            raise InputError(f"--{option} is the name of one column, not {column!r}.")
    if (tags is None) != (values is None):
        raise InputError("A long form needs both --tags, for the column of channel names, and --values.")
    if not isinstance(unwrap, Mapping | None):
        raise InputError(f"unwrap gives each channel's period, as in {{'y': 360}}, not {unwrap!r}.")
    return Preparation(
        by=by,
        tags=tags,
        values=values,
        unwrap={str(name): _period(name, period) for name, period in (unwrap or {}).items()},
        resample=None if resample is None else positive("The step of --resample", resample),
    )


def positive(what: str, value: object) -> float:
    if not (isinstance(value, Real) and math.isfinite(value) and float(value) > 0):
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return float(value)


def _period(name: str, period: float | str) -> float:
    """A rounded 2π would add its error at every turn, so it may be spelt out."""
    if isinstance(period, str):
        number, turns = re.subn(r"\*?\s*(pi|π)$", "", period.strip())
        with suppress(ValueError):
            period = float(number or turns) * math.pi**turns
    return positive(f"The period of {name!r}", period)
