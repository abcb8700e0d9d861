"""`ctsid compare`."""

from typing import Any

import click

import ctsid
from ctsid.cli.options import LOCATION, data_options, force_option, json_option, warmup_option
from ctsid.cli.output import examples, print_json, print_result, print_text


@click.command(
    "compare",
    epilog=examples(
        "ctsid compare runs/ode runs/narmax test.csv",
        "ctsid compare runs/ode runs/narmax record.mat --rows 5000: --out compared.html",
    ),
)
@click.argument("runs", nargs=-1, required=True, type=LOCATION, metavar="RUN...")
@click.argument("data", type=LOCATION)
@data_options
@warmup_option
@click.option("--out", type=LOCATION, metavar="FILE.html", help="Also write a page with the free runs drawn.")
@force_option
@json_option
def command(
    runs: tuple[str, ...], data: str, out: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Rank the runs' models by their free-run error on DATA.

    Each model reads DATA with its own channels and sample time, unless told otherwise.
    """
    comparison = ctsid.compare(runs, data, **options)
    page = {} if out is None else {"report": comparison.report(out, force=force)}
    if as_json:
        print_json(comparison.summary() | page)
        return
    print_result(comparison, as_json)
    if page:
        print_text(f"\nThe report is in {out}")
