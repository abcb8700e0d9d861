"""`ctsid demo`."""

from pathlib import Path
from typing import Any

import click

import ctsid
from ctsid.cli.options import json_option, run_options
from ctsid.cli.output import examples, print_json, print_result, print_text, working_on
from ctsid.quoting import command_line


@click.command(
    "demo",
    epilog=examples("ctsid demo", "ctsid demo --seed 1 --no-prefect", "ctsid demo battery --copy mine"),
)
@click.argument("name", required=False)
@click.option(
    "--copy",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write NAME's model file and records there, and fit nothing.",
)
@run_options
@click.option(
    "--prefect/--no-prefect",
    default=True,
    show_default=True,
    help="Run as a Prefect flow, on a temporary server if none is configured.",
)
@json_option
def command(
    name: str | None, copy: Path | None, run: str | None, seed: int | None, as_json: bool, **execution: Any
) -> None:
    """Identify a known system from a noisy simulated record.

    The system is the ABC paper's example, or the model file NAME of the gallery: motor, two_mass,
    reactor, battery, building, oral_dose, bouc_wen, arm or ball. The job goes through Prefect, Dask and
    Zarr, and ends in a report.
    """
    from ctsid.pipelines.catalogue import default_run
    from ctsid.pipelines.demo import PAPER_EQUATION, job
    from ctsid.pipelines.gallery import NAMES, Example
    from ctsid.runtime.files import join
    from ctsid.runtime.runs import REPORT

    seed = seed or 0
    if copy is not None:
        if name is None:
            raise click.UsageError(f"--copy needs the name of an example: {', '.join(NAMES)}.")
        line = command_line("ctsid", "identify", *Example(name).copy(copy, seed))
        print_json({"command": line}) if as_json else print_text(f"To fit it: {line}")
        return
    if run is None:
        run = default_run(name or "demo", "ode", *job(name, seed))
    with working_on(run):
        result = ctsid.demo(name, seed=seed, run=run, **execution)
    report = join(run, REPORT)
    if as_json:
        print_json(result.summary() | {"report": report})
        return
    if name is None:
        print_text(f"The record was simulated from\n{PAPER_EQUATION}\n\nFrom the record alone, ctsid found")
    else:
        truth = ", ".join(f"{parameter} = {value:g}" for parameter, value in Example(name).truth.items())
        print_text(f"The record was simulated with\n{truth}\n\nWith {Example(name).path}, ctsid found")
    print_result(result, as_json=False)
    print_text(f"The report is in {report}")
