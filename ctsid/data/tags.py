"""Columns of tags, which say whose each row is. A historian's long form has one."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ctsid.data.cells import is_value, plain
from ctsid.data.channels import Wanted, matching_columns
from ctsid.errors import InputError
from ctsid.quoting import command_line

_TAGS = r"_?(tag|entity|channel|sensor|signal|variable|parameter|metric|field|series|topic)s?[ _]?(name|id)?"
_VAGUE = r"_?(name|id|key|item|point|type|label|description)[ _]?(name|id)?"
_VALUES = r"_?(val|values?|state|reading|measurement|result)"
_TAGS_NAMED = 4


def tags_advice(heading: str, values: str | None) -> str:
    options = command_line("--tags", heading.strip(), "--values", values or "COLUMN")
    return f"give {options} and --time, and name the channels by their tags"


def heads_tags(heading: str, first: Iterable[Any], signal: str | None = None) -> bool:
    """Whether the headings show that this column names the channels whose values are in `signal`."""
    if signal and re.fullmatch(_VALUES, plain(signal)):
        return bool(re.fullmatch(f"{_TAGS}|{_VAGUE}", plain(heading)))
    return bool(re.fullmatch(_TAGS, plain(heading))) and not any(is_value(str(cell)) for cell in first)


def listed(tags: Iterable[Any]) -> str:
    names = [str(tag).strip()[:40] for tag in dict.fromkeys(tags)]
    return ", ".join(names[:_TAGS_NAMED]) + ", ..." * (len(names) > _TAGS_NAMED)


def long_form(heading: str, tags: Iterable[Any], values: str | None) -> InputError:
    return InputError(
        f"The table is in long form: the column {heading.strip()!r} says which channel each row holds "
        f"({listed(tags)}). To read it, {tags_advice(heading, values)}."
    )


def refuse_tags_as_channels(header: Sequence[str], first: Callable[[int], Any], wanted: Wanted) -> None:
    """For a header that lacks some channels, which may be among a column's `first` values instead."""
    lacking = [name for name in wanted.signals if not matching_columns(name, header) and not is_value(name)]
    for index, heading in enumerate(header if lacking and not wanted.long_form else ()):
        tags = []
        with suppress(ValueError, TypeError):
            tags = [cell for cell in first(index) if isinstance(cell, str) and cell.strip()]
        distinct = list(set(tags))
        if 2 * len(distinct) <= len(tags) and any(matching_columns(name, distinct) for name in lacking):
            values = [name.strip() for name in header if re.fullmatch(_VALUES, plain(name))]
            raise long_form(heading, tags, values[0] if len(values) == 1 else None)
