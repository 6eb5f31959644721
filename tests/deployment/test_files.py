"""The files in infra/, before the real compose parser and a real Kubernetes API server. Nothing is scheduled."""

import json
import os
import re
import shutil

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ray._private.ray_constants import REQUIRE_SHM_SIZE_THRESHOLD

from services import ROOT, free_ports, running, wait_until
from support.commands import run

KUBERNETES = ROOT / "infra/kubernetes"


def tool(name):
    found = shutil.which(name, path=f"{ROOT / '.tools/deploy/bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is missing: `make test-all` fetches it where micromamba is installed")


def test_the_manifests_agree_with_the_pins_and_with_each_other():
    spec = yaml.safe_load((KUBERNETES / "raycluster.yaml").read_text())["spec"]
    assert f"ray=={spec['rayVersion']}\n" in (ROOT / "infra/constraints.txt").read_text()
    assert f"rayVersion: {spec['rayVersion']}\n" in (KUBERNETES / "rayservice.yaml").read_text()
    [gpus] = (group for group in spec["workerGroupSpecs"] if group["groupName"] == "gpu")
    each = int(gpus["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
    assert f"FRAMELOOM_MAX_GPUS={gpus['maxReplicas'] * each}\n" in (KUBERNETES / "kustomization.yaml").read_text()
    copied = re.findall(r"^COPY (.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    allowed = (ROOT / ".dockerignore").read_text().split()
    assert all((ROOT / name).exists() and f"!{name}" in allowed for names in copied for name in names.split())


@pytest.mark.slow
@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose_accepts_them_publishes_on_loopback_and_demands_secrets(files):
    command = [
        tool("docker-compose"),
        *(f"--file={ROOT / 'infra' / file}" for file in files),
        "config",
        "--format=json",
    ]
    assert "set it to a secret" in run(command, expect=1).stderr
    secrets = {"RAY_AUTH_TOKEN": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    services = json.loads(run(command, env=os.environ | secrets).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert services["trainer"]["environment"]["RAY_AUTH_TOKEN"] == "a"
    assert int(services["trainer"]["shm_size"]) >= REQUIRE_SHM_SIZE_THRESHOLD


@pytest.fixture
def kubectl(tmp_path):
    client, peer, port = free_ports(3)
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (tmp_path / "key").write_bytes(key)
    (tmp_path / "tokens").write_text("test,admin,1,system:masters\n")
    store = f"http://127.0.0.1:{client}"
    etcd = f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{peer}"
    api = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens --service-account-key-file=key
        --service-account-signing-key-file=key --service-account-issuer=test
        --disable-admission-plugins=ServiceAccount"""
    command = [tool("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=test", "--insecure-skip-tls-verify"]

    def call(words, **options):
        return run([*command, *words.split()], cwd=tmp_path, env={"HOME": str(tmp_path)}, **options)

    with (
        running([tool("etcd"), *etcd.split()], tmp_path / "etcd.txt", cwd=tmp_path),
        running([tool("kube-apiserver"), *api.split()], tmp_path / "api.txt", cwd=tmp_path),
    ):
        wait_until(lambda: call("create namespace frameloom"))
        call("label namespace frameloom pod-security.kubernetes.io/enforce=restricted")
        yield call


@pytest.mark.slow
def test_kubernetes_accepts_every_object_and_every_ray_pod_as_restricted(kubectl, tmp_path):
    objects = list(yaml.safe_load_all(kubectl(f"kustomize {KUBERNETES}").stdout))
    [ray] = (one["spec"] for one in objects if one["kind"] == "RayCluster")
    head = ray["headGroupSpec"]["template"]["spec"]["containers"]
    # KubeRay adds the autoscaler to the head's pod, and starts a pod that submits a RayJob.
    head.append(
        {
            "name": "autoscaler",
            "image": head[0]["image"],
            "securityContext": ray["autoscalerOptions"]["securityContext"],
        }
    )
    submitter = {"template": yaml.safe_load((KUBERNETES / "rayjob.yaml").read_text())["spec"]["submitterPodTemplate"]}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"ray-{number}"}, **group["template"]}
        for number, group in enumerate([ray["headGroupSpec"], *ray["workerGroupSpecs"], submitter])
    ]
    assert all(pod["spec"]["containers"][0]["image"].startswith("my-registry/") for pod in pods)
    apply = "apply --namespace=frameloom --dry-run=server --validate=strict --filename=all.yaml"
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([*(o for o in objects if o["kind"] != "RayCluster"), *pods]))
    assert kubectl(apply).stdout.count("created") == len(objects) - 1 + len(pods)
    pods[0]["spec"]["containers"][0]["imagePolicy"] = "Always"
    (tmp_path / "all.yaml").write_text(yaml.safe_dump(pods[0]))
    assert "unknown field" in kubectl(apply, expect=1).stderr
