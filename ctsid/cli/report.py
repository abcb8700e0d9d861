"""`ctsid report`."""

import click

import ctsid
from ctsid.cli.options import LOCATION, force_option, json_option, run_argument
from ctsid.cli.output import examples, print_json, print_text


@click.command(
    "report", epilog=examples("ctsid report runs/first", "ctsid report runs/first --out first.html")
)
@run_argument
@click.option(
    "--out", type=LOCATION, metavar="FILE.html", help="The page.  [default: report.html in the run]"
)
@force_option
@json_option
def command(run: str, out: str | None, force: bool, as_json: bool) -> None:
    """Write a finished run's report: one HTML file that opens offline."""
    location = ctsid.load(run).report(out, force=force)
    if as_json:
        print_json({"run": run, "report": location})
    else:
        print_text(f"The report is in {location}")
