"""A registered version, used by someone who did not train it."""

import functools
import json
import os
import shutil
import sys
import tarfile
import venv
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import requests
from mlflow import MlflowClient

import frameloom
from frameloom.errors import UserError
from frameloom.models.calls import signature_inputs
from frameloom.tracking import registry
from frameloom.tracking.connection import tracking_uri
from frameloom.tracking.registry import MODEL_FOLDER, cached
from services import free_ports, running, wait_until
from support.calls import stored_call
from support.commands import clean_environment, python_without_frameloom, run
from support.registered import register

from .conftest import FAMILIES

EARLIER_RELEASE = Path(__file__).parents[1] / "training/format1/registered-p2p-tiny.tar.gz"
CONSUMER = f"""
import importlib.util, sys, mlflow, numpy as np
assert importlib.util.find_spec("frameloom") is None
for name in {FAMILIES}:
    model = mlflow.pyfunc.load_model(f"models:/{{name}}/1")
    np.savez(name, **model.predict(model.input_example))
assert not {{"ray", "av", "huggingface_hub"}} & sys.modules.keys()
"""


def stored(name):
    return Path(registry.resolve(f"models:/{name}/1").source.removeprefix("file://"))


@functools.cache
def pyfunc(name):
    return mlflow.pyfunc.load_model(str(stored(name)))


def consumer_environment():
    strict = {"MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false", "HF_HUB_OFFLINE": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return clean_environment(
        "", PYTHONPATH="", MLFLOW_TRACKING_URI=tracking_uri(), MLFLOW_MODEL_CATALOG_URI="", **strict
    )


def consume(python, folder):
    run([python, "-c", CONSUMER], cwd=folder, env=consumer_environment())
    for name in FAMILIES:
        model = frameloom.load_model(f"models:/{name}/1")
        np.testing.assert_equal(dict(np.load(folder / f"{name}.npz")), model.predict(signature_inputs(model.config)))


def test_every_family_loads_without_frameloom_ray_pickle_or_the_hub(shelf, tmp_path):
    consume(python_without_frameloom(tmp_path / "env") / "python", tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_an_environment_built_from_the_requirements_is_enough(shelf, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    run([python, "-m", "pip", "install", "-q", "--no-compile", "-r", stored("p2p") / "requirements.txt"], timeout=1000)
    consume(python, tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_version_carries_what_a_stranger_needs(shelf, name):
    folder = stored(name)
    assert (folder / "requirements.txt").read_text() == (stored("p2p") / "requirements.txt").read_text()
    assert not {"frameloom", "ray"} & {
        line.partition("=")[0] for line in (folder / "requirements.txt").read_text().split()
    }
    assert not [file for file in folder.rglob("*") if file.suffix in (".pkl", ".pt", ".pth")]
    assert pyfunc(name).metadata.signature.params.params and pyfunc(name).input_example
    card = (folder / "README.md").read_text()
    assert shelf.dataset.version in card and "| repeat | 1 |" in card


def test_pyfunc_exports_and_replays_a_trajectory_as_the_command_does(shelf, cli):
    cli.json("view", "models:/videoae/1", "clip64", "--trajectory", "path.txt")
    cameras = pyfunc("videoae").predict({"frames": shelf.clip}, {"mode": "trajectory"})["cameras"]
    np.testing.assert_allclose(cameras.reshape(-1, 12), np.loadtxt("path.txt"), atol=1e-8)
    cli.json("view", "models:/videoae/1", "a64.png", "--cameras", "path.txt", "-o", "out.npy")
    replayed = pyfunc("videoae").predict(
        {"frames": shelf.clip}, {"path": "cameras", "cameras": cameras.ravel().tolist()}
    )
    np.testing.assert_allclose(replayed["clip"], np.load("out.npy"), atol=1)


def test_versions_from_different_releases_each_run_their_own_code_in_one_process(shelf, tmp_path):
    with tarfile.open(EARLIER_RELEASE) as archive:
        archive.extractall(tmp_path / "earlier", filter="data")
    later = shutil.copytree(stored("p2p"), tmp_path / "later")
    code = later / "artifacts/source/models/tensors.py"
    code.write_text(code.read_text().replace("frames.float().mul(255)", "(1 - frames.float()).mul(255)"))
    models = [mlflow.pyfunc.load_model(str(folder)) for folder in (tmp_path / "earlier", later, stored("p2p"))]
    installed = frameloom.load_model("models:/p2p/1")
    inputs, params = stored_call(installed)
    earlier, inverted, same = (model.predict(inputs, params)["clips"].astype(int) for model in models)
    np.testing.assert_allclose(
        earlier, np.load(EARLIER_RELEASE.with_name("p2p-tiny") / "expected.npz")["clips"], atol=1
    )
    np.testing.assert_array_equal(same, installed.predict(inputs, params)["clips"])
    np.testing.assert_allclose(inverted, 255 - same, atol=1)


def test_a_version_from_the_first_release_is_listed_traced_and_used(shelf, cli, tmp_path):
    with tarfile.open(EARLIER_RELEASE) as archive:
        archive.extractall(tmp_path, filter="data")
    client = MlflowClient(tracking_uri(), tracking_uri())
    client.create_registered_model("old")
    client.create_model_version("old", tmp_path.as_uri(), tags=json.loads((tmp_path / "tags.json").read_text()))
    assert cli.json("models", "models:/old/1")["family"] == "p2p"
    assert cli.json("evaluate", "models:/old/1", "--data", shelf.dataset.url, "--html", "old.html")["metrics"]


def test_mlflow_serves_it(shelf, tmp_path):
    [port], bin = free_ports(1), Path(sys.executable).parent
    command = [bin / "mlflow", "models", "serve", "-m", "models:/bmbc/1", "--env-manager", "local", "-p", str(port)]
    environment = consumer_environment() | {"PATH": f"{bin}{os.pathsep}{os.environ['PATH']}"}
    body = {"inputs": {"frames": shelf.clip[:2].tolist()}, "params": {"factor": 3}}
    with running(command, tmp_path / "log.txt", env=environment):
        answer = wait_until(lambda: requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60))
    wanted = list(frameloom.load_model("models:/bmbc/1").retime(shelf.clip[:2], 3))
    np.testing.assert_array_equal(answer.json()["predictions"]["clip"], wanted)


def test_an_exported_folder_loads_without_mlflow_and_keeps_its_lineage(shelf, cli, tmp_path):
    cli.json("export", "models:/videoae4d/1", tmp_path / "model")
    program = "import sys, frameloom; frameloom.load_model('model', 'videoae4d'); assert 'mlflow' not in sys.modules"
    run([sys.executable, "-c", program], cwd=tmp_path)
    assert cli.json("models", tmp_path / "model")["dataset"] == shelf.dataset.pinned
    assert "exists already" in cli.refusal("export", "models:/p2p/1", tmp_path / "model")


def test_a_wrong_family_names_the_right_command(shelf, cli):
    assert "frameloom view" in cli.refusal("animate", "models:/videoae/1", "a64.png", "-o", "out.mp4")
    with pytest.raises(UserError, match="frameloom interpolate"):
        frameloom.load_model("models:/bmbc/1", "p2p")


def test_models_lists_and_traces(shelf, cli):
    MlflowClient(tracking_uri(), tracking_uri()).set_registered_model_alias("bmbc", "best", "1")
    [row] = cli.json("models", "bmbc")["models"]
    assert (row["model"], row["aliases"], row["scores"]) == ("models:/bmbc/1", ["best"], {"val/psnr": 1.5})
    assert set(FAMILIES) <= {row["name"] for row in cli.json("models")["models"]}
    trace = cli.json("models", "models:/bmbc@best")
    assert trace["sources"] == [source.source for source in shelf.dataset.sources if source.splits == ("train",)]
    assert (trace["run_id"], trace["config"]["steps"]) == (row["run_id"], row["step"])
    assert "Did you mean bmbc" in cli.refusal("models", "bmcb")


def test_weights_that_changed_in_storage_are_refused(shelf, cli):
    weights = stored("monkeynet") / "artifacts/model/weights.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    try:
        assert "not those that were registered" in cli.refusal(
            "animate", "models:/monkeynet/1", "a32.png", "-o", "x.mp4"
        )
    finally:
        weights.write_bytes(whole)


def test_latest_numbers_and_aliases_pass_over_a_deleted_version(shelf, cli):
    client, model = MlflowClient(tracking_uri(), tracking_uri()), frameloom.load_model("models:/p2p/1")
    for _ in range(3):
        register("many", model, shelf.dataset)
    client.set_registered_model_alias("many", "old", "1")
    client.delete_model_version("many", "3")
    assert [int(registry.resolve(f"models:/many{end}").version) for end in ("/latest", "/1", "@old")] == [2, 1, 1]
    for end in ("/3", "/9", "@new"):
        assert "The latest version is models:/many/2" in cli.refusal("models", f"models:/many{end}")


def test_a_servers_model_is_fetched_once_and_again_when_its_copy_is_damaged(shelf):
    sha256, fetched = registry.resolve("models:/p2p/1").tags["weights_sha256"], []

    def download(scratch):
        fetched.append(scratch)
        return shutil.copytree(stored("p2p") / MODEL_FOLDER, scratch / "model")

    folder = cached("models:/p2p/1", "s3://somewhere", sha256, download)
    assert cached("models:/p2p/1", "s3://somewhere", sha256, download) == folder and len(fetched) == 1
    (folder / "weights.safetensors").write_bytes(b"")
    assert frameloom.load_model(cached("models:/p2p/1", "s3://somewhere", sha256, download)) and len(fetched) == 2
    with pytest.raises(UserError, match="not those that were registered"):
        cached("models:/p2p/1", "s3://somewhere", "0" * 64, download)
