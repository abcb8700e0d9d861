"""Keeping a campaign's validation rows out of its training data."""

import math
from collections.abc import Sequence
from typing import Any

from ctsid.data.locations import same_file
from ctsid.data.reading import read
from ctsid.data.records import Dataset
from ctsid.errors import InputError


def among(path: str, paths: Sequence[str]) -> bool:
    """Whether the path names the same table as one of the others."""
    return any(
        same_file(path, other) and path.partition("::")[2] == other.partition("::")[2] for other in paths
    )


def read_around(paths: Sequence[str], shared: Sequence[str], rows: str, options: dict[str, Any]) -> Dataset:
    """The files without these `rows` of the `shared` ones. The rows on each side are an experiment."""

    def part(source: Any, chosen: Any) -> Dataset:
        keywords: dict[str, Any] = options | {"rows": chosen}
        return read(source, **keywords)

    part(shared, rows)  # Refuses a range that is malformed, or too long.
    held_out, parts = _range(rows), []
    for path in paths:
        if path not in shared:
            parts.append(part(path, None))
            continue
        if held_out.start:
            parts.append(part(path, (0, held_out.start)))
        # The last row of the validation is sure to exist, and shows whether any follows it.
        if held_out.stop and max(map(len, part(path, (held_out.stop - 1, None)).records)) > 1:
            parts.append(part(path, (held_out.stop, None)))
    if not parts:
        raise InputError(f"validation.rows = {rows!r} leaves no rows to train on.")
    return read(parts)


def require_apart(training: str | None, validation: str | None, warmup: int) -> None:
    """Refuse rows of one table that would be both fitted and scored. The warm-up is not scored."""
    fitted, held_out = _range(training), _range(validation)
    first = max(fitted.start, held_out.start + warmup)
    if first < min(fitted.stop or math.inf, held_out.stop or math.inf):
        raise InputError(
            f"Row {first} would be both fitted and scored, which flatters big models. "
            "Give rows and validation.rows that do not overlap."
        )


def _range(rows: str | None) -> slice:
    """Of a text that reading has accepted."""
    start, stop = (int(end) if end.strip() else None for end in (rows or ":").split(":"))
    return slice(start or 0, stop)
