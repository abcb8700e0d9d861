"""From files, frames and arrays to a `Dataset`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ctsid.data.arrays import columns_in_memory
from ctsid.data.assembly import build_record
from ctsid.data.channels import Wanted
from ctsid.data.increments import sample_time
from ctsid.data.missing import Codes, Missing, parse_codes
from ctsid.data.other_clocks import refuse_other_clock
from ctsid.data.records import Dataset, Record
from ctsid.data.request import Names, Request, Rows, name_tuple, parse_request
from ctsid.data.sampling import even_out
from ctsid.data.table import Table
from ctsid.data.timestamps import holds_time_stamps
from ctsid.data.units import same_unit
from ctsid.errors import InputError

Stated = dict[str, tuple[str, str]]
"""By channel, its unit and the data that states it."""


def read(
    data: Any,
    *,
    output: Names = (),
    input: Names = (),
    time: str | None = None,
    dt: float | None = None,
    names: Names | None = None,
    rows: Rows | None = None,
    missing: Missing | None = None,
    error_bars: Names = (),
    partly_measured: bool = False,
) -> Dataset:
    """Read measured experiments.

    Args:
        data: A path or s3:// URL, a frame, a mapping of arrays, a 2-D array or a `Dataset`. A list of
            those holds separate experiments.
        output: The output channel's name, or several. A `Dataset` knows its own.
        input: The input channel's name, or several. None makes the system autonomous.
        time: The time channel: numbers, or time stamps, which become seconds.
        dt: The sample time, where there is no time channel.
        names: All the columns' names, as a list or as "u,y", for a file or matrix without any.
        rows: The rows to use of each experiment, 0-based and half-open: "100:500" or (100, 500).
        missing: A number or word that stands for a missing sample, such as -999, or a list of them.
        error_bars: The columns that a model file's noises name.
        partly_measured: An experiment may lack outputs that another one has.
    """
    sources, codes = _sources(data), parse_codes(missing)
    if isinstance(first := sources[0], Dataset):
        options = (
            time,
            dt,
            names,
            rows,
            *codes.numbers,
            *codes.words,
            *name_tuple(output),
            *name_tuple(input),
        )
        if len(sources) == 1 and all(option is None for option in options):
            return first
        error_bars = name_tuple(error_bars) or (
            () if first.error_bar_names is UNSET else first.error_bar_names
        )
        if not name_tuple(output):
            output, input = first.output_names, name_tuple(input) or first.input_names
        if time is None and dt is None:
            time, dt = (first.time_name, None) if first.time_name else (None, first.dt)
    if not name_tuple(output):
        # Asking for no channel at all gets a refusal that lists the data's own.
        input, time = (), None
    # Error bars are read as further outputs, since they are missing where those are.
    bars = name_tuple(error_bars) if name_tuple(output) else ()
    request = parse_request((*name_tuple(output), *bars), input, time, dt, names, rows, codes)
    partly = partly_measured and len(sources) > 1
    try:
        found = _read(sources, replace(request, optional=request.outputs) if partly else request, {})
        if partly and np.all([_unmeasured(record) for record in found.records], axis=0).any():
            found = _read(sources, request, {})  # For its refusal of a name that no experiment has.
    except InputError as error:
        for name in (name for name in bars if f"channel {name!r}" in str(error)):
            reason = f"A noise under [outputs] names {name!r}, which can only be a column of error bars."
            raise InputError(f"{reason} {error}") from None
        raise
    return _with_error_bars(found, bars) if bars else found


def _unmeasured(record: Record) -> np.ndarray:
    return np.isnan(record.outputs).all(axis=0)


def _with_error_bars(data: Dataset, names: tuple[str, ...]) -> Dataset:
    """The last outputs become the error bars."""
    parts = (map(np.ascontiguousarray, np.hsplit(record.outputs, [-len(names)])) for record in data.records)
    records = tuple(Record(r.time, r.inputs, *own) for r, own in zip(data.records, parts, strict=True))
    return replace(
        data, records=records, output_names=data.output_names[: -len(names)], error_bar_names=names
    )


def read_like(
    data: Any,
    fitted: Dataset,
    *,
    output: Names = (),
    input: Names = (),
    time: str | None = None,
    dt: float | None = None,
    names: Names | None = None,
    rows: Rows | None = None,
    missing: Missing | None = None,
    outputs_optional: bool = False,
) -> Dataset:
    """Read data for a model that was fitted to `fitted`, whose channels, timing and codes are the defaults.

    The options are those of `read`. With `outputs_optional`, an absent output is all missing.
    Units that differ from the fitted ones are refused.
    """
    sources = _sources(data)
    given = sources[0] if isinstance(sources[0], Dataset) else fitted
    # A Dataset with other names is matched to the model by position.
    same_names = {*fitted.input_names, *fitted.output_names} <= {*given.input_names, *given.output_names}
    own = fitted if same_names else given
    # An output that some training experiment lacked may be absent here too.
    lacking = np.any([_unmeasured(record) for record in fitted.records], axis=0) | outputs_optional
    optional = () if name_tuple(output) else tuple(compress(own.output_names, lacking))
    request = parse_request(
        name_tuple(output) or own.output_names,
        name_tuple(input) or own.input_names,
        time,
        dt,
        names,
        rows,
        parse_codes(missing),
    )
    if time is None and dt is None:
        timing = given if given.timed else fitted
        request = replace(request, time=timing.time_name, dt=timing.dt, dt_assumed=True)
        optional += (timing.time_name,) if timing.time_name and timing.dt else ()
    if names is None:
        request = replace(request, column_names=fitted.column_names, renames=False)
    if request.codes == Codes() and fitted.codes is not UNSET:
        request = replace(request, codes=fitted.codes)
    _require_channels_of(fitted, request)
    request = replace(request, optional=optional, open_ended=not request.inputs)
    return _read(sources, request, _units_of(fitted, request))


def _require_channels_of(fitted: Dataset, request: Request) -> None:
    for role, expected, found in (
        ("input", fitted.input_names, request.inputs),
        ("output", fitted.output_names, request.outputs),
    ):
        if len(found) != len(expected):
            listed = ", ".join(expected) or "none"
            raise InputError(
                f"The model has {len(expected)} {role}(s) ({listed}), but {len(found)} were given."
            )


def _units_of(fitted: Dataset, request: Request) -> Stated:
    """The fitted units, under the names that their channels have now."""
    then = (*fitted.input_names, *fitted.output_names, fitted.time_name)
    now = (*request.inputs, *request.outputs, request.time)
    units = {} if fitted.units is UNSET else fitted.units
    return {
        new: (units[old], "the model's data")
        for old, new in zip(then, now, strict=True)
        if new and old and old in units
    }


def _sources(data: Any) -> list[Any]:
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise InputError("No data was given.")
    timings = {source.time_name or source.dt for source in sources if isinstance(source, Dataset)}
    if len(timings) > 1:
        raise InputError("The experiments differ in their time channel or sample time.")
    return sources


def _read(sources: Sequence[Any], request: Request, stated: Stated) -> Dataset:
    wanted, codes = request.wanted(), request.codes
    records, steps, clocked = [], list[float | None](), False
    for label, table, origin in _tables(sources, wanted):
        with _labelled(label):
            stated = _agreed(stated, _units(table, request, origin), label)
            if request.time in table.columns:
                clocked, step = True, request.dt
            else:
                steps.append(step := sample_time(table, request, steps))
            records.append(build_record(table, replace(request, dt=step), checked=origin is not None))
            if request.time and request.time not in table.columns and request.dt and not table.increment:
                refuse_other_clock(table, request.time, request.dt)
        if codes == Codes() and origin is not None and origin.codes is not UNSET:
            codes = origin.codes
    dt = steps[0] if steps else request.dt
    if clocked:
        times, dt = even_out([record.time for record in records])
        records = [replace(record, time=time) for record, time in zip(records, times, strict=True)]
    return Dataset(
        *(tuple(records), request.inputs, request.outputs, request.time if clocked else None, dt),
        column_names=request.column_names,
        units={name: unit for name, (unit, _) in stated.items()} or UNSET,
        codes=UNSET if codes == Codes() else codes,
    )


def _units(table: Table, request: Request, origin: Dataset | None) -> dict[str, str]:
    if origin is not None and origin.units is not UNSET:
        return {name: unit for name, unit in origin.units.items() if name in table.columns}
    if request.time in table.columns and holds_time_stamps(table.columns[request.time]):
        return table.units | {request.time: "s"}
    return table.units


def _agreed(stated: Stated, units: dict[str, str], label: str) -> Stated:
    for name, unit in units.items():
        if name in stated and not same_unit(unit, stated[name][0]):
            earlier, where = stated[name]
            raise InputError(
                f"The channel {name!r} is in {unit}, but in {where} it is in {earlier}. "
                "Convert it, since ctsid does not. If the two are the same unit, spell them alike."
            )
    return {name: (unit, label) for name, unit in units.items()} | stated


def _experiments(sources: Sequence[Any]) -> Iterator[tuple[Any, Dataset | None]]:
    """Each with the `Dataset` that it is part of, if any."""
    for source in sources:
        if not isinstance(source, Dataset):
            yield source, None
            continue
        for record in source.records:
            channels = dict(zip(source.input_names, record.inputs.T, strict=True))
            channels |= dict(zip(source.output_names, record.outputs.T, strict=True))
            if source.error_bar_names is not UNSET and record.error_bars is not UNSET:
                channels |= dict(zip(source.error_bar_names, record.error_bars.T, strict=True))
            yield channels | ({source.time_name: record.time} if source.time_name else {}), source


def _tables(sources: Sequence[Any], wanted: Wanted) -> Iterator[tuple[str, Table, Dataset | None]]:
    """Each experiment's, after its name in messages. A file may hold several."""
    for number, (source, origin) in enumerate(_experiments(sources), start=1):
        is_file = isinstance(source, str | os.PathLike)
        label = os.fspath(source) if is_file else f"Experiment {number}" * (len(sources) > 1)
        with _labelled(label):
            tables = _in_file(source, wanted) if is_file else [columns_in_memory(source, wanted)]
        for own, table in enumerate(tables, start=1):
            yield label + f", experiment {own}" * (len(tables) > 1), table, origin


def _in_file(location: Any, wanted: Wanted) -> list[Table]:
    from ctsid.data.files import tables_in_file

    return tables_in_file(location, wanted)


@contextmanager
def _labelled(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}" if label else str(error)) from error.__cause__
