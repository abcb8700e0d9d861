"""Registers the flows of prefect.yaml, and keeps the job variables that were set in Prefect's UI.

`prefect deploy` alone replaces all of a deployment's job variables with the file's.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate

FILE = Path(__file__).with_name("prefect.yaml")


def main() -> int:
    project = yaml.safe_load(FILE.read_text())
    with get_client(sync_client=True) as client, tempfile.TemporaryDirectory() as folder:
        registered = {(each.name, each.entrypoint): each for each in client.read_deployments()}
        kept = {}
        for wanted in project["deployments"]:
            if earlier := registered.get((wanted["name"], wanted["entrypoint"])):
                pool, held = wanted["work_pool"], earlier.job_variables or {}
                own = pool.get("job_variables", {})
                kept[earlier.id] = {name: value for name, value in held.items() if name not in own}
                # Merged beforehand, so that a registration that is cut short loses none.
                wanted["work_pool"] = pool | {"job_variables": kept[earlier.id] | own}
        merged = Path(folder, FILE.name)
        merged.write_text(yaml.safe_dump(project))
        done = subprocess.run(["prefect", "--no-prompt", "deploy", "--all", "--prefect-file", merged])
        # Deploying fills in references to blocks and variables, which should be looked up for each run.
        for identity, variables in kept.items():
            now = client.read_deployment(identity).job_variables or {}
            if now | variables != now:
                client.update_deployment(identity, DeploymentUpdate(job_variables=now | variables))
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
