"""The manifests against a real kube-apiserver. It has no nodes, so no pod ever runs."""

import json
import secrets
import subprocess

import pytest
import yaml

from tests.cluster.pods import OVERLAYS, Pods, command_of, render, workloads
from tests.cluster.processes import ROOT, Process, bare_environment, eventually, free_port, require

DRY_RUN = ("--dry-run=server", "--warnings-as-errors", "--filename=-")


class ApiServer:
    def __init__(self, folder):
        self.folder, self.port, self.token = folder, free_port(), secrets.token_hex()

    def kubeconfig(self, name, token):
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.folder / "tls.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": name, "namespace": "ctsid"}}
            ],
            "current-context": "test",
        }
        (self.folder / name).write_text(yaml.safe_dump(config))
        return str(self.folder / name)

    def kubectl(self, *arguments, objects=(), check=True):
        env = bare_environment(self.folder) | {"KUBECONFIG": self.kubeconfig("admin", self.token)}
        text = yaml.safe_dump_all(objects)
        done = subprocess.run(["kubectl", *arguments], input=text, env=env, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    require("etcd", "kube-apiserver", "kubectl", "openssl")
    folder = tmp_path_factory.mktemp("kubernetes")
    server, env = ApiServer(folder), bare_environment(folder)
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        f"{certify} -keyout tls.key -out tls.crt".split(), cwd=folder, check=True, capture_output=True
    )
    (folder / "tokens.csv").write_text(f'{server.token},admin,1,"system:masters"\n')
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = f"""etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    kube = f"""kube-apiserver --etcd-servers={clients} --secure-port={server.port} --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
        --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
        --authorization-mode=RBAC --service-account-key-file=tls.key
        --service-account-signing-key-file=tls.key --service-account-issuer=https://127.0.0.1:{server.port}"""
    with (
        Process(etcd.split(), folder / "etcd.log", env, cwd=folder) as first,
        Process(kube.split(), folder / "kube.log", env, cwd=folder) as second,
    ):
        ready = ("get", "--raw=/readyz")
        eventually(lambda: not server.kubectl(*ready, check=False).returncode, "it", watching=[first, second])
        # Admission looks these up, so a dry run needs them to exist.
        kinds = ("Namespace", "ServiceAccount", "Role", "RoleBinding")
        server.kubectl(
            "apply", "--filename=-", objects=[each for each in render("cluster") if each["kind"] in kinds]
        )
        yield server


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_overlay_passes_a_strict_dry_run(api, overlay):
    objects = render(overlay)
    accepted = api.kubectl("apply", *DRY_RUN, objects=objects).stdout.splitlines()
    assert len(accepted) == len(objects) > 20


def test_dry_run_would_catch_a_privileged_pod(api):
    objects = render("cluster")
    del workloads(objects)["dask-worker"]["spec"]["containers"][0]["securityContext"]
    refused = api.kubectl("apply", *DRY_RUN, objects=objects, check=False)
    assert refused.returncode and "restricted" in refused.stderr


@pytest.mark.parametrize(
    ("account", "request_", "allowed"),
    [
        ("prefect-worker", "create jobs", "yes"),
        ("prefect-worker", "create jobs --namespace=default", "no"),
        ("prefect-worker", "get secrets", "no"),
        ("prefect-worker", "create pods --subresource=exec", "no"),
        ("ctsid", "list pods", "no"),
    ],
)
def test_rights_are_least(api, account, request_, allowed):
    question = ("auth", "can-i", *request_.split(), f"--as=system:serviceaccount:ctsid:{account}")
    assert api.kubectl(*question, check=False).stdout.strip() == allowed


def test_the_real_worker_makes_a_restricted_job_without_secrets(api):
    with Pods("cluster") as pods:
        pods.start_postgres()
        pods.wait_ready("postgres")
        pods.start("prefect-server")
        pods.wait_ready("prefect-server")
        token = api.kubectl("create", "token", "prefect-worker").stdout.strip()
        worker = pods.start("prefect-worker", {"KUBECONFIG": api.kubeconfig("worker", token)})
        pods.wait_ready("prefect-worker")
        register = pods.start("register-flows")
        assert register.wait() == 0, register.log
        with pods.prefect() as prefect:
            deployment = prefect.get("/deployments/name/ctsid-resume/resume").json()["id"]
            run = {"parameters": {"run": "s3://ctsid/any"}, "state": {"type": "SCHEDULED"}}
            prefect.post(f"/deployments/{deployment}/create_flow_run", json=run).raise_for_status()

        def jobs():
            return json.loads(api.kubectl("get", "jobs", "--output=json").stdout)["items"]

        [job] = eventually(jobs, "a Job", watching=[worker])
        assert "forbidden" not in worker.log.lower()
        assert not pods.reached_outside()
    assert not any(secret in json.dumps(job) for secret in pods.secrets.values())
    template = job["spec"]["template"]
    assert template["metadata"]["labels"]["ctsid/role"] == "driver"
    [container] = template["spec"]["containers"]
    assert container["image"] == pods.container("prefect-worker")["image"]
    assert {source["configMapRef"]["name"] for source in container["envFrom"]} <= set(pods.config)
    [auth] = [entry for entry in container["env"] if entry["name"] == "PREFECT_API_AUTH_STRING"]
    assert auth["valueFrom"]["secretKeyRef"]["key"] in pods.secrets
    # The worker ignores warnings, so submit its Job again where they count, and the pod that it would make.
    again = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "again"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "again"}, "spec": template["spec"]}
    api.kubectl("create", *DRY_RUN, objects=[again | {"spec": {"template": {"spec": template["spec"]}}}, pod])


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_container_has_limits_and_every_server_a_probe(overlay):
    for name, template in workloads(render(overlay)).items():
        [container] = template["spec"]["containers"]
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}, name
        assert "livenessProbe" in container or name == "register-flows", name


def test_compose_runs_the_tested_commands_and_has_no_default_password(tmp_path):
    require("docker-compose", "openssl")
    compose = ["docker-compose", "--file", ROOT / "deploy/compose.yaml"]
    options = {"env": bare_environment(tmp_path), "capture_output": True, "text": True}
    assert "make-secrets" in subprocess.run([*compose, "config"], **options).stderr
    subprocess.run([ROOT / "deploy/make-secrets", tmp_path / "secrets"], check=True, **options)
    compose += ["--env-file", tmp_path / "secrets/ctsid.env", "config", "--format=json"]
    services = json.loads(subprocess.run(compose, check=True, **options).stdout)["services"]
    pods = workloads(render("single-node"))
    assert set(services) == set(pods)
    for name, service in services.items():
        [container] = pods[name]["spec"]["containers"]
        assert service["image"] == container["image"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        command = service.get("entrypoint") or service.get("command")
        if name.startswith("dask"):  # Their last options are a pod's own addresses.
            assert command[: len(container["command"])] == container["command"]
        elif name != "postgres":
            assert command == command_of(container)
