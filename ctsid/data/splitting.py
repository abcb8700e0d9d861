"""A long table as several: one for each experiment, or for each channel of a historian's long form."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from ctsid.data.cells import Cells, Column, plain, where
from ctsid.data.channels import Wanted
from ctsid.data.labels import numbered_labels, rows_by_label
from ctsid.data.request import Request
from ctsid.data.rows import is_statistic
from ctsid.data.table import Table
from ctsid.data.timestamps import holds_time_stamps, stamps_of_parts
from ctsid.data.units import stated_unit
from ctsid.errors import InputError

_UNITS = r"(eng(ineering)?[ _]?)?units?|uom|eu|unit_of_measure(ment)?"
_QUALITY = r"(opc[ _]?)?(quality|status)"


def by_experiment(table: Table, request: Request) -> dict[str | None, Table]:
    """By name, in the order of their first rows. A table that is not split has none."""
    by = request.preparation.splits_by
    if by is None or by not in table.columns:
        return {None: table}
    if table.clocks:
        raise InputError(f"The channels have clocks of their own, so {by!r} cannot split them into rows.")
    groups = _groups(table, by, "experiment")
    # A single row under a label such as Total sums up the others.
    groups = {
        name: rows for name, rows in groups.items() if len(rows) > 1 or not is_statistic(name)
    } or groups
    spellings: dict[str, str] = {}
    for name in groups:
        if (other := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            raise InputError(
                f"The column {by!r} has both {other!r} and {name!r}. Spell them alike if they are one "
                "experiment, and further apart if they are two."
            )
    table = replace(table, columns={name: column for name, column in table.columns.items() if name != by})
    return dict(zip(groups, _parts(table, list(groups.values()), request.time), strict=True))


def by_tag(table: Table, request: Request) -> dict[str, Table]:
    """Each wanted channel, as a table of its own times and values."""
    tags, values, time = str(request.preparation.tags), str(request.preparation.values), str(request.time)
    groups, signals = _groups(table, tags, "channel"), (*request.inputs, *request.outputs)
    optional = tuple(name for name in signals if name in request.optional)
    labels = list(groups)
    located = Wanted(tuple(name for name in signals if name not in optional), optional).locate(labels)
    if not located:
        raise InputError(f"The column {tags!r} names none of the channels {', '.join(signals)}.")
    for name, found in located.items():
        if len(found) > 1:
            listed = " and ".join(repr(labels[at]) for at in found)
            raise InputError(f"The channel {name!r} is ambiguous: it fits the tags {listed}. Spell one out.")
    chosen = {name: labels[found[0]] for name, found in located.items()}
    parts = _parts(table, [groups[tag] for tag in chosen.values()], time, related=True)
    tables = {}
    for (name, tag), part in zip(chosen.items(), parts, strict=True):
        unit = stated_unit(tag) or _unit(name, part) or table.units.get(values)
        units = {name: unit} if unit else {}
        tables[name] = replace(part, columns={time: part[time], name: _trusted(part, values)}, units=units)
    return tables


def _groups(table: Table, heading: str, what: str) -> dict[str, np.ndarray]:
    table.require_rows()
    groups = rows_by_label(table[heading])
    bare = groups.pop("", np.empty(0, int))
    for name, column in table.columns.items():
        labels, numbers = numbered_labels(column[bare])
        for row in bare[np.array([bool(label) for label in labels], bool)[numbers]][:1]:
            raise InputError(
                f"The column {heading!r} names no {what} for {name!r} = {where(column, int(row))}. "
                "Fill it in on every row."
            )
    if not groups:
        raise InputError("There are no rows of data in these channels.")
    return groups


def _parts(
    table: Table, groups: list[np.ndarray], time: str | None, related: bool = False
) -> Iterator[Table]:
    """Stamps are read together, since one part's dates may settle the order of another's day and month."""
    take, length = cache(table.take), table.require_rows()
    clocks: list[Column] = []
    if time in table.columns and holds_time_stamps(table[time]):
        clocks += stamps_of_parts([table[time][rows] for rows in groups], time, related=related)

    def own(rows: np.ndarray, indices: Sequence[int]) -> dict[int, Column]:
        return {at: column[rows] for at, column in take(tuple(indices)).items() if len(column) == length}

    for number, rows in enumerate(groups):
        columns = {
            name: clocks[number] if clocks and name == time else column[rows]
            for name, column in table.columns.items()
        }
        yield replace(table, columns=columns, take=partial(own, rows))


def _beside(table: Table, pattern: str) -> tuple[list[str], np.ndarray]:
    """The labels in the column with such a heading, if any, as `numbered_labels` gives them."""
    indices = [
        other.index for heading, other in table.others.items() if re.fullmatch(pattern, plain(heading))
    ]
    for column in table.take(indices[:1]).values() if indices else ():
        return numbered_labels(column)
    return [], np.empty(0, int)


def _unit(name: str, table: Table) -> str | None:
    units = [unit for label in _beside(table, _UNITS)[0] if (unit := stated_unit("", label))]
    if len(units) > 1:
        raise InputError(
            f"The channel {name!r} has rows in the units {units[0]} and {units[1]}. Convert them, since "
            "ctsid does not. If those are different machines, name that column with --by."
        )
    return units[0] if units else None


def _trusted(table: Table, values: str) -> Column:
    """Beside a quality of Bad, a historian repeats the last value or writes a zero."""
    column, (labels, numbers) = table[values], _beside(table, _QUALITY)
    bad = np.array([plain(label).startswith("bad") for label in labels], bool)[numbers]
    if not bad.any():
        return column
    if isinstance(column, Cells):
        return replace(column, texts=["" if lost else t for t, lost in zip(column.texts, bad, strict=True)])
    return np.where(bad, np.nan, column)
