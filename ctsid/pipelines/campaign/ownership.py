"""Which campaign file a store belongs to, so that another study cannot take its table's place."""

import logging
import os
from contextlib import suppress

from msgspec import Struct

from ctsid.data.locations import Location, is_remote
from ctsid.data.replacing import real_path
from ctsid.errors import InputError
from ctsid.pipelines.campaign.plan import Cell, Plan
from ctsid.runtime.runs import Run, fingerprint

_OWNER = ("owner",)
log = logging.getLogger("ctsid")


class _Owner(Struct, frozen=True):
    file: str
    from_store: str
    """The way to the file from the store, which stays the same when both move together."""


def claim(run: Run, file: str, earlier: Plan | None, plan: Plan) -> None:
    """The store's own file may change in any way. Another file must keep every cell of the earlier plan."""
    held, owner = run.commits.load(_OWNER, _Owner), _owner(file, run.location)
    same = held is not None and (held.file == owner.file or held.from_store == owner.from_store)
    if earlier is not None and not same:
        if lost := _cells_lost(earlier, plan, known_to_differ=held is not None):
            whose = (
                f"the campaign of {held.file}" if held else "another campaign, or an earlier form of this one"
            )
            raise InputError(
                f"{run.location} holds {whose}, and {file} lacks {lost:,} of its {earlier.size:,} cell(s). "
                "It was left as it is: choose another --run, or keep those cells in the file."
            )
        if held is not None:
            log.warning("%s now continues the campaign of %s, in %s.", file, held.file, run.location)
    if held != owner:
        run.commits.replace(_OWNER, _Owner, owner)


def _owner(file: str, store: Location) -> _Owner:
    absolute = relative = file if is_remote(file) else str(real_path(file))
    if not is_remote(file) and not is_remote(store):
        with suppress(ValueError):  # They are on different drives.
            relative = os.path.relpath(absolute, real_path(store))
    return _Owner(*(path.encode(errors="backslashreplace").decode() for path in (absolute, relative)))


def _cells_lost(earlier: Plan, plan: Plan, known_to_differ: bool) -> int:
    def marks(cell: Cell) -> set[str]:
        if known_to_differ:
            return {cell.score_name}
        # A store that names no file may well be this one's, with other training or validation rows.
        return {cell.run_name, fingerprint((*cell.job, cell.data, cell.subject.scored))}

    kept = {mark for cell in plan.cells() for mark in marks(cell)}
    return sum(kept.isdisjoint(marks(cell)) for cell in earlier.cells())
