"""Where a table, an export or a report may go: never over a store's files, or over a result's data."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ctsid.data.files import is_text_table
from ctsid.data.locations import Location, is_remote, read_file, same_file
from ctsid.data.recognising import holds_a_record_of
from ctsid.data.replacing import real_path, require_replaceable
from ctsid.errors import InputError
from ctsid.pipelines.store_kinds import CAMPAIGN, CELLS, FITS, REFIT
from ctsid.results.base import Result
from ctsid.results.campaign import TABLE
from ctsid.runtime.commits import ARRAYS
from ctsid.runtime.files import join
from ctsid.runtime.runs import HEADER, REPORT, Run

_OF_EVERY_STORE = {HEADER, ARRAYS, "commits", REPORT}
_BY_KIND = {CAMPAIGN: {TABLE, CELLS}, REFIT: {FITS}}


def require_free(location: Location, result: Result, *, report_of: str | None = None) -> None:
    """Refuse a place that must not, or cannot, be written.

    Args:
        result: The one whose data must survive.
        report_of: The run that is being reported on, and whose own report may therefore be replaced.
    """
    require_replaceable(location)
    target = os.fspath(location if is_remote(location) else real_path(location))
    for spelling in dict.fromkeys((target, _absolute(location))):
        _require_outside_stores(location, spelling, report_of)
    if not is_remote(target) and not Path(target).exists():
        return
    if PurePosixPath(target).suffix.lower() == ".fmu":  # An archive, which is no table of any kind.
        return
    if not is_text_table(target):
        raise InputError(f"{location} leads to the data file {target}. Choose another file.")
    if any(holds_a_record_of(target, data) for data in result.datasets()):
        raise InputError(f"{location} holds the data behind this result. Choose another file.")


def _absolute(location: Location) -> str:
    """With links left as they are, since a store's own folders may be links to another disk."""
    if is_remote(location):
        return os.fspath(location)
    return os.path.normpath(Path(location).expanduser().absolute())


def _require_outside_stores(location: Location, spelling: str, report_of: str | None) -> None:
    """The innermost store decides, so a campaign's cell is a run like any other."""
    for folder, entry in _lineage(spelling):
        if (reserved := _reserved_in(folder)) is None:
            continue
        if report_of is not None and same_file(folder, join(report_of)):
            reserved -= {REPORT}
        if entry.casefold() in reserved:
            raise InputError(f"{location} is part of the run {folder}. Choose another file.")
        return


def _lineage(spelling: str) -> Iterator[tuple[str, str]]:
    """Each folder above a file, innermost first, with its entry that leads to the file."""
    scheme = "s3://" * is_remote(spelling)
    path = PurePosixPath(spelling.removeprefix(scheme)) if scheme else Path(spelling)
    for child in (path, *path.parents):
        if len(child.parts) > 1:
            yield f"{scheme}{child.parent}", child.name


def _reserved_in(folder: str) -> set[str] | None:
    """The names that belong to the store in this folder, whether or not they exist yet. None if no store."""
    if not _exists(join(folder, HEADER)):
        return None
    try:
        kind = Run.open(folder).header.kind
    except InputError:
        # Another program's run.json, or else a store that is damaged or of a newer format.
        ours = _exists(join(folder, ARRAYS, "zarr.json"))
        return _OF_EVERY_STORE.union(*_BY_KIND.values()) if ours else None
    # A watched folder keeps its reports with its fits.
    return (_OF_EVERY_STORE | _BY_KIND.get(kind, set())) - ({REPORT} if kind == REFIT else set())


def _exists(location: str) -> bool:
    if not is_remote(location):
        return os.path.lexists(location)
    try:
        read_file(location)
    except InputError:  # Credentials need not reach the prefixes above their own.
        return False
    return True
