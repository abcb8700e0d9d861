"""`ctsid export`."""

import click

import ctsid
from ctsid.cli.options import LOCATION, json_option, run_argument
from ctsid.cli.output import examples, print_bytes, print_json, print_text

_FORMATS = ("latex", "sympy", "json", "python", "matlab", "octave", "c")


@click.command(
    "export",
    epilog=examples(
        "ctsid export runs/first --to latex",
        "ctsid export runs/first --to c --out plant.c",
        "ctsid export runs/first --to matlab --out plant.m",
    ),
)
@run_argument
@click.option("--to", required=True, type=click.Choice(_FORMATS, case_sensitive=False), help="The format.")
@click.option("--out", type=LOCATION, metavar="FILE", help="The file.  [default: standard output]")
@click.option("--name", help="The MATLAB function's name, or the C functions' prefix.  [default: the file's]")
@json_option
def command(run: str, to: str, out: str | None, name: str | None, as_json: bool) -> None:
    """Write a run's model as equations, as JSON, or as code that runs without ctsid."""
    text = ctsid.load(run).export(to, out, name=name)
    if as_json:
        print_json({"run": run, "format": to} | ({"text": text} if out is None else {"out": out}))
    elif out is None:
        print_bytes(text.encode())
    else:
        print_text(f"The model is in {out}")
