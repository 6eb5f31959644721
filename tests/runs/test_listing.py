"""`frameloom runs` and `frameloom runs delete`."""

import contextlib
import itertools
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import frameloom
from frameloom.cli.main import main
from frameloom.errors import Diverged
from frameloom.runs import removal
from frameloom.runs.listing import list_runs, own_files
from frameloom.runs.record import RunRecord, read_record, write_record
from frameloom.storage import lease
from frameloom.storage.files import list_folder, open_url
from frameloom.storage.lease import Lease, LeaseLost, leased
from frameloom.tracking.connection import connect
from frameloom.tracking.runs import Run
from frameloom.training.checkpoints import Checkpoints
from support.commands import started
from support.registered import register
from support.stored_runs import request_for, training

HOLDER = """
import os, signal, sys, tempfile, time
from frameloom.storage import lease
lease.BEAT_SECONDS, tempfile.tempdir = 0.1, sys.argv[2] or None
# It dies between two heartbeats. One that was under way could leave its partial file, or reach the bucket late.
signal.signal(signal.SIGTERM, lambda *_: setattr(lease.Lease, "check", lambda _: os._exit(9)))
with lease.leased(sys.argv[1], ""):
    print(flush=True)
    time.sleep(100)
"""
SCORES = {2: 1.0, 3: 5.0, 6: 2.0, 8: 3.0}


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path, monkeypatch):
    root = request.getfixturevalue("s3") if request.param == "bucket" else str(tmp_path / "storage")
    monkeypatch.setenv("FRAMELOOM_STORAGE", root)
    return root


@pytest.fixture(scope="module")
def stopped(squares, tmp_path_factory):
    """A run's folder at step 7 of 8."""
    root = tmp_path_factory.mktemp("stopped")
    with training(request_for("walk", squares, storage=str(root)), squares, SCORES) as until:
        until(7)
    return root / "runs/walk"


def copied(folder, url):
    fs, path = open_url(url)
    for file in folder.iterdir():
        fs.pipe_file(f"{path}/{file.name}", file.read_bytes())
    return url


def sweep_in(folder, stopped, request, dataset):
    """Killed during its third trial. Gives the ids of its MLflow run and of that trial's."""
    parent, child = Run(connect(), None), Run(connect(), None)
    parent.begin("walk", {}, {})
    child.begin("walk-2", {}, {}, parent)
    ends = [("completed", 8, [1.0, 4.0]), ("pruned", 2, [9.0]), ("running", 3, [])]
    trials = [{"number": n, "params": {}, "status": a, "step": b, "scores": c} for n, (a, b, c) in enumerate(ends)]
    settings = request.settings(dataset) | {"search.lr": "1,2"}
    with leased(folder, "") as held:
        write_record(held, RunRecord(settings, dataset.url, parent.id, {"trials": trials}))
    copied(stopped, f"{folder}/trials/0")
    return parent.id, child.id


def status(run_id):
    return connect().get_run(run_id).info.status


def test_each_state_is_told_with_step_score_and_disk_use(cli, storage, squares, stopped, capsys):
    assert cli.json("runs") == {"runs": []}
    copied(stopped, f"{storage}/runs/stopped")
    with training(request_for("finished", squares, 2), squares, SCORES) as until:
        until(2)
    with pytest.raises(Diverged), training(request_for("failed", squares), squares, SCORES):
        raise Diverged("Training diverged.")
    sweep = sweep_in(f"{storage}/sweeps/search", stopped, request_for("search", squares), squares)
    fs, root = open_url(storage)
    fs.pipe_file(f"{root}/runs/another-tools/record.json", b"[]")
    assert "different run" in cli.refusal("train", "p2p-tiny", "--data", squares.url, "--name", "stopped", "--seed", 1)

    with training(request_for("live", squares), squares, SCORES) as until:
        until(1)
        rows = {row["name"]: row for row in cli.json("runs")["runs"]}
        assert status(rows["live"]["run_id"]) == "RUNNING"
    keys = "kind", "state", "step", "steps", "score", "best_step", "cause"
    assert {name: tuple(row[key] for key in keys) for name, row in rows.items()} == {
        "failed": ("run", "failed", 0, 8, None, None, "Training diverged."),
        "finished": ("run", "finished", 2, 2, 1.0, 2, None),
        "live": ("run", "running", 1, 8, None, None, None),
        "stopped": ("run", "stopped", 7, 8, 2.0, 3, None),
        "search": ("sweep", "stopped", 8, 8, 4.0, None, None),
    }
    assert {row["dataset_version"] for row in rows.values()} == {squares.version}
    on_disk = sum(file.stat().st_size for file in stopped.iterdir())
    assert [rows[name]["bytes"] for name in ("stopped", "search")] == [pytest.approx(on_disk, rel=0.01)] * 2
    assert [*map(status, sweep)] == ["KILLED", "KILLED"]
    assert main(["runs"]) == 0
    assert "stopped run stopped 7/8 score 2 5 at 3" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_killed_run_is_not_shown_as_running(cli, storage, stopped, tmp_path, monkeypatch, is_elsewhere):
    """Another machine is one whose temporary folder this one cannot see."""
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    run_id = read_record(folder := copied(stopped, f"{storage}/runs/walk")).run_id
    connect().update_run(run_id, "RUNNING")

    def shown():
        return cli.json("runs")["runs"][0]["state"], status(run_id)

    with started([sys.executable, "-c", HOLDER, folder, tmp_path if is_elsewhere else ""]) as holder:
        assert holder.stdout.readline() == "\n", holder.stderr.read()
        assert shown() == ("running", "RUNNING")
        assert "is running" in cli.refusal("runs", "delete", "walk")
        holder.terminate()
        assert holder.wait(60) == 9
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    if is_elsewhere:  # it may only be cut off, and looking must not end it
        assert shown() == ("stopped", "RUNNING")
        assert list(list_folder(f"{folder}/.claims")) == ["1"]
        monkeypatch.setattr(lease, "wait_limit", lambda: -60)
    assert shown() == ("stopped", "KILLED")
    assert Checkpoints(folder).steps() == [7, 6, 5, 3]


def test_the_runs_of_0_2_0_are_listed(cli, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "training/format1/project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("FRAMELOOM_HOME", str(home := tmp_path / ".frameloom"))
    record = json.loads((home / "runs/unfinished/record.json").read_bytes())
    shutil.copytree(home / "runs/unfinished", home / "runs/ended")
    record |= {"settings": record["settings"] | {"steps": 20}, "run_id": None}
    (home / "runs/ended/record.json").write_text(json.dumps(record))
    ended, killed = cli.json("runs")["runs"]
    assert (ended["state"], killed["state"], killed["step"], killed["steps"]) == ("finished", "stopped", 20, 60)
    assert status(killed["run_id"]) == "KILLED"


def test_storage_that_cannot_be_read_is_not_empty(cli, s3, stopped, monkeypatch):
    copied(stopped, f"{s3}/runs/walk")
    assert "does not exist" in cli.refusal("runs", "--storage", "s3://no-such-bucket/x")
    fs, cat_file = open_url(s3)[0], open_url(s3)[0].cat_file
    for ending in "record.json", ".safetensors":

        def refuse(path, ending=ending, **options):
            if path.endswith(ending):
                raise PermissionError("Access Denied")
            return cat_file(path, **options)

        monkeypatch.setattr(fs, "cat_file", refuse)
        for words in ["runs"], ["runs", "delete", "walk"]:
            assert "was refused" in cli.refusal(*words, "--storage", s3)


def test_deleting_frees_the_name_and_keeps_models_and_strangers_files(cli, storage, squares, stopped):
    with training(request_for("gone", squares, 2), squares, SCORES) as until:
        model = register("gone", until(2), squares)
    fs, path = open_url(folder := f"{storage}/runs/gone")
    fs.pipe_file(f"{path}/notes.txt", b"mine")
    sweep = sweep_in(f"{storage}/sweeps/gone", stopped, request_for("gone", squares), squares)
    assert "Did you mean gone?" in cli.refusal("runs", "delete", "gene")
    assert "--kind" in cli.refusal("runs", "delete", "gone")
    assert cli.json("runs", "delete", "gone", "--kind", "run")["bytes"] > 10**5
    assert cli.json("runs", "delete", "gone")["kind"] == "sweep"
    assert [*map(status, sweep)] == ["KILLED", "KILLED"]
    assert list(list_folder(f"{storage}/sweeps")) == ["gone"] * ("://" in storage)
    assert (list_runs(), own_files(folder), fs.cat_file(f"{path}/notes.txt")) == ([], {}, b"mine")
    assert "There is no run or sweep gone" in cli.refusal("runs", "delete", "gone")
    assert frameloom.load_model(model).config.steps == 2
    for command in "train", "sweep":
        cli.json(command, "p2p-tiny", "--data", squares.url, "--name", "gone", "--seed", 1, "--dry-run")


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_delete_that_is_cut_short_leaves_nothing_to_resume_and_can_be_repeated(
    cli, tmp_path, squares, stopped, monkeypatch, command
):
    withdraw, words = Lease.withdraw, ["walk", "--storage", tmp_path]
    for survived in itertools.count():
        if command == "train":
            copied(stopped, folder := f"{tmp_path}/runs/walk")
        else:
            sweep_in(folder := f"{tmp_path}/sweeps/walk", stopped, request_for("walk", squares), squares)
        calls = itertools.count()

        def dying(held, url, calls=calls, survived=survived):
            if next(calls) == survived:
                raise KeyboardInterrupt
            withdraw(held, url)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Lease, "withdraw", dying)
            removal.delete("walk", storage=str(tmp_path))
            break
        assert read_record(folder) is None
        if any(Path(folder).rglob("step-*")):
            assert "runs delete" in cli.refusal(command, "p2p-tiny", "--data", squares.url, "--name", *words)
        cli.json("runs", "delete", *words)
        assert not os.path.exists(folder)
    assert survived > 4


def test_a_delete_that_froze_and_was_superseded_removes_nothing(tmp_path, stopped, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    folder, replace = copied(stopped, f"{tmp_path}/runs/walk"), os.replace

    def frozen_first(source, target):
        if str(source).endswith("record.json"):
            lease.acquire(folder, "f" * 32, "")
            copied(stopped, folder)
        replace(source, target)

    monkeypatch.setattr(os, "replace", frozen_first)
    with pytest.raises(LeaseLost):
        removal.delete("walk", storage=str(tmp_path))
    assert read_record(folder) and Checkpoints(folder).newest_step() == 7


def test_where_deleting_is_not_allowed_the_run_stays_whole(cli, s3, stopped, monkeypatch):
    def refuse(path):
        raise PermissionError("Access Denied")

    folder = copied(stopped, f"{s3}/runs/walk")
    monkeypatch.setattr(open_url(s3)[0], "rm_file", refuse)
    assert "is not deleted" in cli.refusal("runs", "delete", "walk", "--storage", s3)
    assert read_record(folder) and Checkpoints(folder).newest_step() == 7
