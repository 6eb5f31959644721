"""The embedded registry survives kills, simultaneous first uses and moves; and what 0.2.0 left in it goes on."""

import contextlib
import json
import shutil
import sqlite3
import sys
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow.pyfunc
import pytest

import frameloom
from frameloom.errors import UserError
from frameloom.fields import flatten
from frameloom.runs.publish import _seen_by
from frameloom.tracking import connection, registry
from frameloom.tracking.runs import Run
from support.commands import FRAMELOOM, clean_environment, run_json, started
from support.registered import register

PROJECT = Path(__file__).parents[1] / "training/format1/project.tar.xz"
"""A folder as 0.2.0 left it: a dataset, a registered model, and a run that was killed at step 20 of 60."""
FIRST_USE = """
import sys
from frameloom.tracking import connection, runs
print(flush=True), input()
runs.Run(connection.connect(), None).begin(sys.argv[1], {}, {})
"""


def unpacked(folder, monkeypatch):
    with tarfile.open(PROJECT) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.setenv("FRAMELOOM_HOME", str(folder / ".frameloom"))
    return folder


def run_names():
    client = connection.connect()
    return sorted(
        run.info.run_name for run in client.search_runs([e.experiment_id for e in client.search_experiments()])
    )


def test_first_uses_at_once_succeed_after_one_that_was_killed_while_it_made_the_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path))
    with contextlib.ExitStack() as stack:
        killed, *others = (
            stack.enter_context(started([sys.executable, "-c", FIRST_USE, name], stdin=-1)) for name in "kab"
        )
        for process in killed, *others:
            process.stdout.readline()
        print(file=killed.stdin, flush=True)
        while not any(file.stat().st_size > 200_000 for file in tmp_path.rglob("mlflow.db")):
            assert killed.poll() is None
            time.sleep(0.005)
        killed.kill()
        for process in others:
            print(file=process.stdin, flush=True)
        assert [process.wait(200) for process in others] == [0, 0], [process.stderr.read() for process in others]
    assert run_names() == ["a", "b"]
    assert not list(tmp_path.glob(".mlflow-*"))


def test_a_half_made_database_is_made_again_and_one_that_cannot_be_read_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path))
    (tmp_path / "mlflow.db").write_bytes(damaged := b"not a database" * 100)
    with pytest.raises(UserError, match="file is not a database"):
        connection.connect()
    assert (tmp_path / "mlflow.db").read_bytes() == damaged
    (tmp_path / "mlflow.db").unlink()
    with contextlib.closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("create table experiments (experiment_id integer, creation_time integer)")
    Run(connection.connect(), None).begin("first", {}, {})
    assert run_names() == ["first"]


def test_a_registry_that_is_in_order_is_read_without_writing_to_its_home(tmp_path, monkeypatch):
    home = unpacked(tmp_path, monkeypatch) / ".frameloom"
    connection.connect()
    (home / ".mlflow.lock").unlink(missing_ok=True)
    (home / ".mlflow.lock").mkdir()  # no lock can be made, even by root
    before = (home / "mlflow.db").read_bytes()
    assert frameloom.load_model("models:/finished/latest")
    assert (home / "mlflow.db").read_bytes() == before


def test_a_base_that_cannot_be_read_is_not_one_that_saw_no_footage(tmp_path, monkeypatch):
    home = unpacked(tmp_path, monkeypatch) / ".frameloom"
    assert _seen_by("models:/finished/1")
    assert [_seen_by(gone) for gone in ("models:/finished/2", "models:/gone/1", str(tmp_path / "gone"))] == [[]] * 3
    (home / "mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match="not a database"):
        _seen_by("models:/finished/1")


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_project_that_moves_takes_its_models_along(tmp_path, monkeypatch, squares, carry):
    old, new = unpacked(tmp_path / "old", monkeypatch), tmp_path / "new é 100%_#"
    register("later", frameloom.load_model("models:/finished/latest"), squares)
    carry(old, new)
    monkeypatch.setenv("FRAMELOOM_HOME", str(new / ".frameloom"))
    before = sorted(old.rglob("*"))
    register("last", frameloom.load_model("models:/later/1"), squares)
    assert sorted(old.rglob("*")) == before
    shutil.rmtree(old, ignore_errors=True)
    for name in "finished", "later", "last":
        assert frameloom.load_model(f"models:/{name}/1").config.family == "p2p"
    address = connection.connect().get_model_version_download_uri("finished", "1")
    assert address.startswith(new.as_uri()) and mlflow.pyfunc.load_model(address)


def test_what_was_written_to_the_old_place_after_a_move_is_fetched(tmp_path, monkeypatch, squares):
    old = unpacked(tmp_path / "old", monkeypatch)
    register("stray", frameloom.load_model("models:/finished/1"), squares)
    stray = Path(".frameloom/artifacts", registry.resolve("models:/stray/1").run_id)
    new = shutil.move(old, tmp_path / "new")
    shutil.copytree(new / stray, old / stray)
    shutil.rmtree(new / stray)
    monkeypatch.setenv("FRAMELOOM_HOME", str(new / ".frameloom"))
    connection.connect()
    shutil.rmtree(old)
    assert frameloom.load_model("models:/stray/1") and frameloom.load_model("models:/finished/1")


def test_an_unfinished_run_of_an_earlier_release_resumes_in_its_new_place(tmp_path, monkeypatch):
    folder = unpacked(tmp_path, monkeypatch)
    record = json.loads((folder / ".frameloom/runs/unfinished/record.json").read_text())
    command = [*FRAMELOOM, "train", "p2p-tiny", "--data", "data", "--name", "unfinished", "--steps", 60]
    result = run_json(command, cwd=folder, env=clean_environment(folder / ".frameloom"))
    assert (result["resumed_from"], result["run_id"]) == (20, record["run_id"])
    expected = json.loads((folder / "resumed-metrics.json").read_text())
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert frameloom.load_model(result["model"]).config.steps == 60


def test_a_setting_that_a_run_predates_counts_as_its_default(tmp_path, monkeypatch, cli):
    file = unpacked(tmp_path, monkeypatch) / ".frameloom/runs/unfinished/record.json"
    record = json.loads(file.read_text())
    del record["settings"]["seed"], record["settings"]["model.descriptor"]
    file.write_text(json.dumps(record))
    words = ["train", "p2p-tiny", "--data", tmp_path / "data", "--name", "unfinished", "--steps", 60, "--dry-run"]
    assert cli.json(*words)["config"]["seed"] == 0
    assert "seed was 0, now 1" in cli.refusal(*words, "--seed", 1)
    file.unlink()
    assert "no record.json" in cli.refusal(*words)


def test_a_run_keeps_the_values_that_its_preset_had_when_it_began(tmp_path, monkeypatch, cli):
    file = unpacked(tmp_path, monkeypatch) / ".frameloom/runs/unfinished/record.json"
    record = json.loads(file.read_text())
    then = json.loads((PROJECT.parents[1] / "release-0.2.0/bmbc-small/config.json").read_text())["config"]
    then |= {"steps": 5500, "batch_size": 6, "crop": 16}
    record["settings"] = flatten(then) | {"family": "bmbc", "dataset": record["settings"]["dataset"], "init_from": None}
    file.write_text(json.dumps(record))
    words = ["train", "bmbc-small", "--data", tmp_path / "data", "--crop", 16, "--dry-run", "--name"]
    assert flatten(then).items() <= flatten(cli.json(*words, "unfinished")["config"]).items()
    assert [cli.json(*words, name)["config"]["model"]["context"] for name in ("unfinished", "new")] == [0, 64]
    assert "lr was 0.003, now 0.01" in cli.refusal(*words, "unfinished", "--lr", 0.01)


def test_a_dry_run_refuses_a_base_that_the_run_would(cli, data):
    for command in "train", "sweep":
        words = [command, "p2p-tiny", "--data", data, "--init-from", PROJECT.with_name("bmbc-tiny"), "--dry-run"]
        assert "bmbc model whose network differs" in cli.refusal(*words)


@pytest.mark.parametrize(
    ("status", "uri", "cause"),
    [
        (401, "http://{}", "refused access"),
        (404, "http://SECRET@{}", "404"),
        (404, "http://{}/?token=SECRET", "404"),
        (404, "http://u:SECRET/SECRET@{}", "No MLflow server answers"),
        (404, "postgresql://u:SECRET@{}/mlflow", "database driver"),
    ],
)
def test_a_tracking_server_that_fails_is_named_without_its_credentials(cli, monkeypatch, status, uri, cause):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status, "not found")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(f"127.0.0.1:{server.server_port}"))
        said = cli.refusal("models", "models:/walk/1")
        server.shutdown()
    assert cause in said and "SECRET" not in said and "no model" not in said


def test_a_token_in_a_datasets_url_is_refused_unprinted(cli):
    said = cli.refusal("data", "show", "http://SECRET@127.0.0.1:1/data")
    assert "holds credentials" in said and "SECRET" not in said
