"""What every kind of source is read into."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from ctsid.data.cells import Column
from ctsid.data.units import stated_unit


class Table(Struct, frozen=True):
    columns: dict[str, Column]
    """The wanted channels."""
    units: dict[str, str]
    """Of those channels whose unit is stated."""
    others: dict[str, Callable[[], Any]]
    """For each remaining column, a way to get its values, or at least the first ones."""

    def __getitem__(self, channel: str) -> Column:
        return self.columns[channel]

    @classmethod
    def of(
        cls,
        columns: dict[str, Column],
        located: dict[str, int],
        header: Sequence[str],
        values: Callable[[int], Any],
        units: Sequence[str | None] | None = None,
    ) -> "Table":
        """`units` has one entry for each column. By default they are those in the header."""
        units = [*map(stated_unit, header)] if units is None else units
        others = (index for index in range(len(header)) if index not in located.values())
        return cls(
            columns,
            {name: unit for name, index in located.items() if (unit := units[index])},
            {header[index].strip(): partial(values, index) for index in others},
        )
