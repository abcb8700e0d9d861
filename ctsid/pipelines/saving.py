"""Reports and exports as files."""

import os
from pathlib import Path, PurePath
from typing import Any

from msgspec.structs import replace

from ctsid.data.locations import Location, same_file
from ctsid.data.replacing import replace_file
from ctsid.errors import InputError
from ctsid.pipelines.destinations import require_free
from ctsid.results.base import Result
from ctsid.runtime.files import join
from ctsid.runtime.runs import REPORT


def save_report(result: Result, path: Location | None, *, force: bool) -> str:
    """Returns where the page went: by default, into the run."""
    if path is None and result.run is None:
        raise InputError(
            "This result is not stored in a run, so its report needs a path, such as report.html."
        )
    in_run = join(result.run or "", REPORT)
    location = in_run if path is None else os.fspath(path)
    _require_suffix(location, "A report", ".html", ".htm")
    require_free(location, result, report_of=result.run)
    from ctsid.report.page import write_report  # matplotlib takes a while to load.

    # The run's own page is part of its store, whichever machine wrote it. A link there leads elsewhere.
    stored = result.run is not None and same_file(location, in_run) and not Path(in_run).is_symlink()
    replace_file(location, write_report(result).encode(errors="backslashreplace"), force=force or stored)
    return location


def save_export(
    result: Result, to: str, path: Location | None, name: str | None, *, force: bool, **options: Any
) -> str:
    """Returns the text. A file lends its name to the functions in it."""
    from ctsid.report.export import SUFFIXES, Options, export, export_format
    from ctsid.report.export.code import is_identifier

    # JSON names the run, whose folder's name need not be UTF-8.
    printable = replace(result, run=result.run and result.run.encode(errors="backslashreplace").decode())
    to = export_format(to)
    if path is None and to == "fmu":
        raise InputError("An FMU is an archive, so it needs a file to go in, such as plant.fmu.")
    if path is None:
        return export(printable, to, Options(name, **options)).text
    stem = PurePath(path).stem
    _require_suffix(path, f"An export to {to}", SUFFIXES[to])
    require_free(path, result)
    # MATLAB calls a function by its file's name, so there an unfit one is refused.
    name = name or (stem if to == "matlab" or is_identifier(stem) else None)
    text, content = export(printable, to, Options(name, **options))
    replace_file(path, content, force=force)
    return text


def _require_suffix(path: Location, what: str, *suffixes: str) -> None:
    """So that a slip of the hand cannot overwrite a data file."""
    if PurePath(path).suffix.lower() not in suffixes:
        raise InputError(f"{what} goes in a {suffixes[0]} file, not in {path}.")
