"""Users' names and our numbers as text to show."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ctsid.expr.printing import one_line


def digits_for(value: float, low: float | None, high: float | None) -> int:
    """Enough significant digits to show where a value lies in its interval, and at least four."""
    if low is None or high is None or not (value and 0 < high - low < math.inf):
        return 6
    return min(max(math.ceil(math.log10(abs(value) / (high - low))) + 2, 4), 15)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def templates() -> Environment:
    """Only the HTML templates escape by themselves. Those for code pass names through `one_line`."""
    environment = Environment(
        loader=PackageLoader("ctsid.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["one_line"] = one_line
    return environment
