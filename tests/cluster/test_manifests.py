"""The manifests against rules of Docker, Kubernetes, Dask and Prefect that only a cluster would enforce."""

import ipaddress
import json
import signal
import threading
import tomllib
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from ctsid.runtime.faults import WorkersKilled
from ctsid.runtime.remote_pool import RemotePool
from tests.cluster.pods import OVERLAYS, Pods, command_of, render, workloads
from tests.cluster.processes import ROOT, PlainDask, eventually
from tests.runtime import toy

COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
TEMPLATE = json.loads((ROOT / "deploy/job-template.json").read_text())


def named(objects, kind, name):
    [found] = [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_prefects_leases_are_on_a_volume(overlay):
    objects = render(overlay)
    settings = named(objects, "ConfigMap", "ctsid-server")["data"]
    assert settings["PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"].endswith(".filesystem")
    home, pod = settings["PREFECT_HOME"], workloads(objects)["prefect-server"]["spec"]
    [mount] = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == home]
    [volume] = [each for each in pod["volumes"] if each["name"] == mount["name"]]
    assert named(objects, "PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"])
    [mount] = COMPOSE["services"]["prefect-server"]["volumes"]
    assert mount.partition(":")[2] == home and mount.partition(":")[0] in COMPOSE["volumes"]
    # A new volume takes its owner from the image's folder.
    assert f"--owner ctsid --group ctsid {home}" in (ROOT / "deploy/Dockerfile").read_text()


@contextmanager
def answering(port, status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("worker", "server", "alive"), [(200, 200, True), (503, None, True), (503, 503, True), (503, 200, False)]
)
def test_the_prefect_worker_is_restarted_only_for_its_own_fault(worker, server, alive):
    """Its /health gives 503 after five minutes without a poll, whatever the cause."""
    with Pods("single-node") as pods, ExitStack() as servers:
        servers.enter_context(answering(pods.ports["8080"], worker))
        if server:
            servers.enter_context(answering(pods.ports["4200"], server))
        assert pods.passes("prefect-worker", pods.container("prefect-worker")["livenessProbe"]) == alive


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_workers_are_removed_a_few_at_a_time(overlay):
    """Without a policy, Kubernetes may remove them all within 15 seconds."""
    behaviour = named(render(overlay), "HorizontalPodAutoscaler", "dask-worker")["spec"]["behavior"]
    [policy] = behaviour["scaleDown"]["policies"]
    assert policy["type"] == "Percent" and policy["value"] <= 25 and policy["periodSeconds"] >= 60


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_removed_worker_does_not_count_against_its_task_but_a_killed_one_does(tmp_path, how):
    command = command_of(workloads(render("cluster"))["dask-worker"]["spec"]["containers"][0])
    preloads = [command[at + 1] for at, word in enumerate(command) if word == "--preload"]
    env = {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr(preloads),
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
    }
    with PlainDask(tmp_path, workers=1, env=env) as cluster, closing(RemotePool(cluster.address)) as pool:
        task = pool.submit(toy.stall_once, tmp_path / "stalled", ["item"])
        eventually((tmp_path / "stalled").exists, "the task", watching=cluster.workers)
        cluster.workers[0].popen.send_signal(how)
        status = cluster.workers[0].wait(60)
        cluster.add_worker()
        if how == signal.SIGKILL:
            with pytest.raises(WorkersKilled):
                pool.collect([task])
        else:
            assert pool.collect([task])[0][0] == ["item"] and status == 0


def test_compose_does_not_rely_on_checks_during_the_start_period():
    """Before Docker 25, a container is first checked after a whole interval."""
    checks = [service["healthcheck"] for service in COMPOSE["services"].values() if "healthcheck" in service]
    assert len(checks) == 4
    for check in checks:
        assert check["interval"].endswith("s") and int(check["interval"][:-1]) <= 30


def test_flows_can_have_a_cloud_role_of_their_own_instead_of_keys():
    objects, pod = (
        render("cluster"),
        TEMPLATE["job_configuration"]["job_manifest"]["spec"]["template"]["spec"],
    )
    keys = [entry["valueFrom"]["secretKeyRef"] for entry in pod["containers"][0]["env"]]
    assert len(keys) == 2 and all(key.get("optional") for key in keys)
    assert named(objects, "ServiceAccount", pod["serviceAccountName"])
    others = {template["spec"]["serviceAccountName"] for template in workloads(objects).values()}
    assert pod["serviceAccountName"] not in others


def lets_out(policy, address, port):
    """Reads the policy's rules. Nothing is sent."""

    def holds(block):
        inside = [
            ipaddress.ip_address(address) in ipaddress.ip_network(network)
            for network in (block["cidr"], *block.get("except", []))
        ]
        return inside[0] and not any(inside[1:])

    return any(
        {"port": port} in rule["ports"]
        and ("to" not in rule or any(holds(to["ipBlock"]) for to in rule["to"]))
        for rule in policy["spec"]["egress"]
    )


def test_policies_open_pod_identity_and_the_usual_api_ports():
    storage, worker = (
        named(render("cluster"), "NetworkPolicy", name) for name in ("storage", "prefect-worker")
    )
    assert lets_out(storage, "169.254.170.23", 80) and lets_out(storage, "fd00:ec2::23", 80)
    assert not any(lets_out(storage, "169.254.169.254", port) for port in (80, 443))
    assert all(lets_out(worker, "192.0.2.1", port) for port in (443, 6443, 8443, 16443))


def test_the_image_has_this_version_and_the_files_that_its_commands_name():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    images = [TEMPLATE["variables"]["properties"]["image"]["default"], COMPOSE["x-ctsid"]["image"]]
    images += [workloads(render(each))["dask-worker"]["spec"]["containers"][0]["image"] for each in OVERLAYS]
    assert {image.rpartition(":")[2] for image in images} == {version}
    assert "deploy/*.py" in (ROOT / "deploy/Dockerfile").read_text().split()
    assert "!deploy/*.py" in (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
