"""`ctsid runs`."""

import click

from ctsid.cli.options import LOCATION, json_option
from ctsid.cli.output import examples, print_json, print_text
from ctsid.expr.tables import aligned


@click.command("runs", epilog=examples("ctsid runs", "ctsid runs s3://lab/runs --json"))
@click.argument("folder", type=LOCATION, required=False)
@json_option
def command(folder: str | None, as_json: bool) -> None:
    """List the runs in a folder, oldest first.

    FOLDER is a path or an s3:// URL, by default runs/.
    """
    from ctsid.pipelines.catalogue import list_runs

    entries = list_runs(folder)
    if as_json:
        print_json({"runs": entries})
    elif entries:
        rows = [(entry.run, entry.kind or "", entry.created or "", entry.state) for entry in entries]
        print_text(aligned([("run", "kind", "created", "state"), *rows]))
    else:
        click.echo("There are no runs here.", err=True)
