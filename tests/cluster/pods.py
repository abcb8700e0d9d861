"""Runs an overlay's containers as local processes, with the commands and environment of the manifests.

Only what a cluster would supply is translated: every address becomes loopback, every port a free one,
and every mount a folder.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.cluster.processes import ROOT, Process, answers, bare_environment, eventually, free_port, require

OVERLAYS = sorted(folder.name for folder in (ROOT / "k8s" / "overlays").iterdir())
EVERY_TEN_SECONDS = "* * * * * */10"
_PORTS = "4200|5432|8080|8333|8786|8787|8790|8791|8888|9333|9340"


def render(overlay):
    require("kubectl")
    command = ["kubectl", "kustomize", ROOT / "k8s" / "overlays" / overlay]
    return list(yaml.safe_load_all(subprocess.check_output(command, env=bare_environment(ROOT))))


def workloads(objects):
    kinds = ("Deployment", "StatefulSet", "Job")
    return {each["metadata"]["name"]: each["spec"]["template"] for each in objects if each["kind"] in kinds}


def command_of(container):
    return [*container.get("command", []), *container.get("args", [])]


def flow_runs(prefect, *states):
    query = {"flow_runs": {"state": {"type": {"any_": states}}}, "sort": "START_TIME_ASC"}
    return prefect.post("/flow_runs/filter", json=query).json()


class Pods(ExitStack):
    def __init__(self, overlay):
        super().__init__()
        require("openssl")
        self.objects = render(overlay)
        self.workloads = workloads(self.objects)
        self.config = {each["metadata"]["name"]: each["data"] for each in self._of_kind("ConfigMap")}
        self.ports = {port: str(free_port()) for port in _PORTS.split("|")}
        self.running = {}
        # Not pytest's own folder, which the user nobody cannot enter.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ctsid-")))
        self.folder.chmod(0o711)
        subprocess.run(
            [ROOT / "deploy/make-secrets", self.folder / "secrets"], check=True, capture_output=True
        )
        lines = (self.folder / "secrets/ctsid.env").read_text().splitlines()
        self.secrets = dict(line.split("=", 1) for line in lines)
        # Named as the proxy for everything but loopback. Nothing is passed on; a connection is a finding.
        self.outside = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.outside.setblocking(False)

    def start(self, name, env=None, **options):
        container = self.container(name)
        environment = self.environment(name) | (env or {})
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], self.translate(name, part))
            for part in command_of(container)
        ]
        process = Process(command, self.folder / f"{name}.log", environment, **options)
        self.running[name] = self.enter_context(process)
        return process

    def start_postgres(self):
        """First do what the image's entry point does with the same variables."""
        require("postgres", "initdb", "pg_isready")
        env = self.environment("postgres")
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}
        if owner:
            for path in (self.folder / "postgres").glob("**"):
                shutil.chown(path, **owner)
        run = {"env": env, "cwd": "/", "check": True, "capture_output": True, **owner}
        initdb = '''echo "$POSTGRES_PASSWORD" >~/password
            initdb --no-sync --auth=scram-sha-256 --username="$POSTGRES_USER" --pwfile="$HOME/password"'''
        subprocess.run(["sh", "-c", initdb], **run)
        create = f"create database {env['POSTGRES_DB']}".encode()
        subprocess.run(["postgres", "--single", "postgres"], input=create, **run)
        self.start("postgres", cwd="/", **owner)

    def wait_ready(self, name):
        """Until the manifest's own probes pass."""
        container = self.container(name)
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            if probe := container.get(kind):
                watching = [self.running[name]]
                eventually(
                    lambda probe=probe: self.passes(name, probe), f"{name}'s {kind}", watching=watching
                )

    def prefect(self):
        """A client of the Prefect API that has the password."""
        address = f"http://127.0.0.1:{self.ports['4200']}/api"
        auth = tuple(self.secrets["PREFECT_AUTH"].split(":"))
        return httpx.Client(base_url=address, auth=auth, trust_env=False, timeout=60)

    def use_storage(self, patch):
        """Point this process's own S3 client at the overlay's storage, and return the variables for it."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        keys = {name: value for name, value in self.environment("prefect-worker").items() if "AWS_" in name}
        for name, value in keys.items():
            patch.setenv(name, value)
        return keys

    def container(self, name):
        [container] = self.workloads[name]["spec"]["containers"]
        return container

    def environment(self, name):
        container, values = self.container(name), {}
        for source in container.get("envFrom", []):
            values |= self.config[source["configMapRef"]["name"]]
        values |= {entry["name"]: entry["value"] for entry in container.get("env", []) if "value" in entry}
        values = {key: self.translate(name, value) for key, value in values.items()}
        for entry in container.get("env", []):
            if "valueFrom" in entry:
                values[entry["name"]] = self._value_from(name, entry["valueFrom"])
        proxy = f"http://127.0.0.1:{self.outside.getsockname()[1]}"
        home = self._mounts(name)["/tmp"]
        fenced = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1", "TMPDIR": home}
        return bare_environment(home) | fenced | values

    def translate(self, name, text):
        services = "|".join(each["metadata"]["name"] for each in self._of_kind("Service"))
        text = re.sub(rf"(?<=//)({services})(?=:)|0\.0\.0\.0", "127.0.0.1", text)
        if text == "postgres" and name != "postgres":
            return "127.0.0.1"
        text = re.sub(rf"\b({_PORTS})\b", lambda match: self.ports[match[1]], text)
        mounts = self._mounts(name)
        return re.sub(f"(?:^|(?<=[= ]))({'|'.join(mounts)})(?=/|$)", lambda match: mounts[match[1]], text)

    def reached_outside(self):
        """The start of the first request that any process sent towards another host, if one did."""
        try:
            connection, _ = self.outside.accept()
        except BlockingIOError:
            return None
        with connection:
            return connection.recv(200)

    def _of_kind(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def _mounts(self, name):
        folders = {}
        for mount in self.container(name)["volumeMounts"]:
            is_tls = mount["name"] == "dask-tls"
            folder = self.folder / ("secrets/tls" if is_tls else f"{name}/{mount['name']}")
            folder.mkdir(parents=True, exist_ok=True)
            folders[mount["mountPath"]] = str(folder)
        return folders

    def _value_from(self, name, source):
        if "secretKeyRef" in source:
            assert source["secretKeyRef"]["name"] == "ctsid"
            return self.secrets[source["secretKeyRef"]["key"]]
        annotations = self.workloads[name]["metadata"].get("annotations", {})
        fields = {f"metadata.annotations['{key}']": value for key, value in annotations.items()}
        fields |= {"status.podIP": "127.0.0.1", "metadata.namespace": "ctsid"}
        return fields[source["fieldRef"]["fieldPath"]]

    def passes(self, name, probe):
        if "exec" in probe:
            command = [self.translate(name, part) for part in probe["exec"]["command"]]
            log_file = self.folder / f"{name}-probe.log"
            with Process(command, log_file, self.environment(name)) as process:
                return process.wait() == 0
        target = probe.get("httpGet") or probe["tcpSocket"]
        [number] = [
            port["containerPort"] for port in self.container(name)["ports"] if port["name"] == target["port"]
        ]
        port = int(self.ports[str(number)])
        if "httpGet" in probe:
            return answers(f"http://127.0.0.1:{port}{target['path']}")
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0
