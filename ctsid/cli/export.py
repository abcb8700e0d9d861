"""`ctsid export`."""

from typing import Any

import click

import ctsid
from ctsid.cli.options import LOCATION, force_option, json_option, run_argument
from ctsid.cli.output import examples, print_bytes, print_json, print_text

_FORMATS = ("latex", "sympy", "json", "python", "casadi", "matlab", "octave", "c", "fmu")


@click.command(
    "export",
    epilog=examples(
        "ctsid export runs/first --to latex",
        "ctsid export runs/first --to c --out plant.c",
        "ctsid export runs/first --to matlab --out plant.m",
        "ctsid export runs/first --to fmu --out plant.fmu",
    ),
)
@run_argument
@click.option("--to", required=True, type=click.Choice(_FORMATS, case_sensitive=False), help="The format.")
@click.option("--out", type=LOCATION, metavar="FILE", help="The file.  [default: standard output]")
@click.option("--name", help="The MATLAB function's or FMU's name, or the C prefix.  [default: the file's]")
@click.option("--draws", type=int, metavar="N", help="Draws from the posterior to include.  [default: 100]")
@click.option(
    "--fmi-type",
    type=click.Choice(("co-simulation", "model-exchange"), case_sensitive=False),
    help="The only interface that an FMU offers.  [default: both, unless co-simulation is inexact]",
)
@force_option
@json_option
def command(run: str, to: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Write a run's model as equations, as JSON, as code that runs without ctsid, or as an FMU."""
    text = ctsid.load(run).export(to, out, **options)
    if as_json:
        print_json({"run": run, "format": to} | ({"text": text} if out is None else {"out": out}))
    elif out is None:
        print_bytes(text.encode())
    else:
        print_text(f"The model is in {out}")
