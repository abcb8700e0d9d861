"""The ranked table that ends a campaign."""

import csv
import io
import math
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ctsid.data.writing import spreadsheet_text
from ctsid.results.base import Result

if TYPE_CHECKING:
    import pandas

SHOWN_PER_DATA_SET = 10
TABLE = "table.csv"


class Row(Struct, frozen=True, kw_only=True):
    """One cell. A failed one has only its `failure`; a sweep, or a model that diverges, has no error."""

    data: str
    rank: int | None = None
    """Among the cells of the same data set: by `relative_error`, then by fewer terms."""
    relative_error: float | None = None
    """Free-run RMSE over the output's standard deviation, averaged over the outputs."""
    rmse: tuple[float | None, ...] = ()
    scored_on: str
    """Either "validation" or "training" rows."""
    kind: str
    settings: dict[str, Any]
    terms: int | None = None
    model: str = ""
    seconds: float | None = None
    cell: str
    """The cell's run, relative to the campaign's."""
    failure: str | None = None
    warnings: tuple[str, ...] = ()
    """The model's own, and any about the rows that it was scored on."""

    def job(self, seed: bool = True) -> str:
        """The kind and the named settings, in words."""
        settings = (f"{name}={value}" for name, value in self.settings.items() if seed or name != "seed")
        return " ".join([self.kind, *settings])


class CampaignResult(Result, frozen=True, kw_only=True, eq=False):
    rows: tuple[Row, ...]
    """Grouped by data set, best first."""

    @property
    def failures(self) -> int:
        return sum(row.failure is not None for row in self.rows)

    def summary(self) -> dict[str, Any]:
        cells = [asdict(row) for row in self.rows]
        return {"kind": "campaign", "run": self.run, "cells": cells, "warnings": list(self.warnings)}

    def records(self, most_per_data_set: int | None = None) -> list[dict[str, Any]]:
        """The rows as flat mappings, with a column for each setting that any cell names."""
        rows = [row for _, group in self.by_data_set() for row in group[:most_per_data_set]]
        names = list(dict.fromkeys(name for row in rows for name in row.settings))
        return [_flat(row, names) for row in rows]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.records())

    def to_csv(self) -> str:
        records, text = self.records(), io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for cells in (list(records[0]), *(list(record.values()) for record in records)):
            writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)
        return text.getvalue()

    def __str__(self) -> str:
        return "\n\n".join(_block(name, rows) for name, rows in self.by_data_set())

    def by_data_set(self) -> list[tuple[str, list[Row]]]:
        return [(name, list(rows)) for name, rows in groupby(self.rows, key=lambda row: row.data)]


def ranked(rows: Iterable[Row]) -> CampaignResult:
    by_data: dict[str, list[Row]] = {}
    for row in rows:
        by_data.setdefault(row.data, []).append(row)
    table = tuple(
        row if row.relative_error is None else replace(row, rank=rank)
        for group in by_data.values()
        for rank, row in enumerate(sorted(group, key=_merit), 1)
    )
    warnings = []
    if failed := [row for row in table if row.failure]:
        warnings.append(
            f"{len(failed):,} of {len(table):,} cells failed; the same command tries them again. "
            f"The first, on {failed[0].data}: {failed[0].failure}"
        )
    if warned := [row for row in table if row.warnings]:
        warnings.append(
            f"{len(warned):,} of {len(table):,} cells have warnings, which the table lists. "
            f"The first, {warned[0].cell} on {warned[0].data}: {' '.join(warned[0].warnings)}"
        )
    if any(row.rank and row.scored_on == "training" for row in table):
        warnings.append(
            "Without validation rows, cells are ranked on training error, which favours big models."
        )
    return CampaignResult(rows=table, warnings=tuple(warnings))


def _merit(row: Row) -> tuple[bool, float, int]:
    return (
        row.failure is not None,
        math.inf if row.relative_error is None else row.relative_error,
        row.terms or 0,
    )


def _flat(row: Row, names: list[str]) -> dict[str, Any]:
    record = asdict(row)
    settings = {f"settings.{name}" if name in record else name: row.settings.get(name) for name in names}
    del record["settings"]
    record["rmse"] = row.rmse[0] if len(row.rmse) == 1 else row.rmse or None
    # Last, so that the long texts do not push the settings out of sight.
    del record["warnings"]
    return record | settings | {"warnings": " ".join(row.warnings) or None}


def _block(name: str, rows: list[Row]) -> str:
    lines = [f"{name}: {len(rows):,} cell(s), free-run error on {rows[0].scored_on} rows"]
    lines.append(f"  {'rank':>4}  {'RMSE/std':>9}  {'terms':>5}  {'cell':<22}  job")
    for row in rows[:SHOWN_PER_DATA_SET]:
        missing = "failed" if row.failure else "diverged" if row.rmse else "-"
        error = missing if row.relative_error is None else f"{row.relative_error:.4g}"
        lines.append(
            f"  {row.rank or '-':>4}  {error:>9}  {row.terms or '-':>5}  {row.cell:<22}  {row.job()}"
        )
    if len(rows) > SHOWN_PER_DATA_SET:
        lines.append(f"  ... and {len(rows) - SHOWN_PER_DATA_SET:,} more")
    if rows[0].rank:
        lines.append(f"  Best: {rows[0].model}")
    cells_by_warning: dict[str, list[str]] = {}
    for row in rows[:SHOWN_PER_DATA_SET]:
        for text in row.warnings:
            cells_by_warning.setdefault(text, []).append(f"rank {row.rank}" if row.rank else row.cell)
    lines += [f"  Warning ({', '.join(cells)}): {text}" for text, cells in cells_by_warning.items()]
    return "\n".join(lines)
