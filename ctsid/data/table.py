"""What every kind of source is read into."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from msgspec import Struct

from ctsid.data.cells import Column, same_values
from ctsid.data.channels import Wanted
from ctsid.data.tags import refuse_tags_as_channels
from ctsid.data.units import stated_unit
from ctsid.errors import InputError

HEAD_ROWS = 300
"""So many rows from the top show what a table holds, and where its header is."""

Take = Callable[[Sequence[int]], dict[int, Column]]
"""Reads the columns with these indices, in one pass."""


class Other(Struct, frozen=True):
    """A column that nobody asked for. It is read on demand, and may hold anything."""

    index: int
    first: Callable[[], Any]
    """Its first values."""


class Table(Struct, frozen=True):
    columns: dict[str, Column]
    """The wanted channels."""
    units: dict[str, str]
    """Of those channels whose unit is stated."""
    others: dict[str, Other]
    take: Take
    increment: tuple[str, float] | None = None
    """The sample time, if the file states one, after its name for it."""
    clocks: dict[str, Column] = {}
    """Each channel's own times, where those differ. The time is then not among the `columns`."""
    time_base: str | None = None
    """The name of the time that an instrument's file brings along."""

    def __getitem__(self, channel: str) -> Column:
        return self.columns[channel]

    def require_rows(self) -> int:
        """Their number, which all the columns share."""
        lengths = {name: len(column) for name, column in self.columns.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise InputError(f"The channels differ in length: {listed}.")
        if not (count := max(lengths.values(), default=0)):
            raise InputError("There are no rows of data in these channels.")
        return count

    @classmethod
    def of(
        cls,
        header: Sequence[str],
        wanted: Wanted,
        take: Take,
        first: Callable[[int], Any],
        units: Sequence[str | None] | None = None,
    ) -> "Table":
        """`units` has one entry for each column. By default they are those in the header."""
        units = [*map(stated_unit, header)] if units is None else units
        if not wanted.named_in(header):
            refuse_tags_as_channels(header, first, wanted)
        located = wanted.locate(header)
        taken = take([index for twins in located.values() for index in twins])
        clocks = {}
        for name, twins in located.items():
            if all(same_values(taken[twins[0]], taken[index]) for index in twins[1:]):
                continue
            if name == wanted.time and _each_leads_its_channels(twins, header):
                clocks = {
                    own: taken[max(twin for twin in twins if twin < at)]
                    for own, (at, *_) in located.items()
                    if own != name
                }
            else:
                raise _ambiguous(name, {index: header[index] for index in twins}, name == wanted.time)
        others = (index for index in range(len(header)) if index not in taken)
        return cls(
            {name: taken[twins[0]] for name, twins in located.items() if name in clocks or not clocks},
            {name: unit for name, twins in located.items() if (unit := units[twins[0]])},
            {header[index].strip(): Other(index, partial(first, index)) for index in others},
            take,
            clocks=clocks,
        )


def _each_leads_its_channels(times: Sequence[int], header: Sequence[str]) -> bool:
    """As in t,u,t,y. In u,t,y,t a channel would get its neighbour's clock."""
    alike = len({header[index].strip() for index in times}) == 1
    return alike and times[0] == 0 and all(b - a > 1 for a, b in pairwise([*times, len(header)]))


def _ambiguous(name: str, twins: dict[int, str], is_time: bool) -> InputError:
    listed = " and ".join(f"{index + 1} ({heading.strip()!r})" for index, heading in twins.items())
    remedy = " If the channels have clocks of their own, put each clock before its channel." * is_time
    return InputError(
        f"The channel {name!r} is ambiguous: it fits columns {listed}, which differ. Rename one.{remedy}"
    )
