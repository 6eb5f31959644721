"""`run:NAME` as a MODEL, and `frameloom register`."""

import json
import shutil
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import frameloom
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import NoSuchModel, UserError
from frameloom.evaluation.lineage import Seen, read_lineage, read_seen, write_lineage
from frameloom.media.writer import write_image
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model, weights_sha256
from frameloom.runs.loading import locate
from frameloom.runs.record import Origin, RunRecord, read_base, write_origin, write_record
from frameloom.runs.request import RunRequest
from frameloom.storage.lease import leased
from frameloom.tracking.connection import connect
from frameloom.training.checkpoints import Checkpoint, Checkpoints
from support.commands import gliding_squares, run
from support.stored_runs import request_for, training

SCORES = {2: 5.0, 4: 1.0, 8: 2.0}
LIGHT = """
import sys, frameloom
frameloom.load_model("run:walk@best", "p2p")
assert not {"mlflow", "ray"} & sys.modules.keys()
"""


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_STORAGE", str(tmp_path / "storage"))
    return tmp_path / "storage"


def sha256(uri):
    return weights_sha256(frameloom.load_model(uri))


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_newest_and_the_best_load_while_the_run_trains(request, place, squares, tmp_path):
    root = request.getfixturevalue("s3") if place == "bucket" else str(tmp_path / "a@b")
    uri = f"run:{root}/runs/walk"
    with training(request_for("walk", squares, storage=root), squares, SCORES) as until:
        with pytest.raises(NoSuchModel, match="no checkpoint yet"):
            locate(uri)
        assert weights_sha256(until(1)) == sha256(uri)
        with pytest.raises(NoSuchModel, match="no checkpoint that was validated"):
            locate(f"{uri}@best")
        best, newest = weights_sha256(until(2)), weights_sha256(until(7))
        assert [sha256(uri + which) for which in ("", "@7", "@best", "@2")] == [newest, newest, best, best]
        assert locate("run:walk@best", root).uri == f"{uri}@2"
        with pytest.raises(NoSuchModel, match=r"no checkpoint of step 4\. It keeps steps 2, 5, 6, 7"):
            locate(f"{uri}@4")


def test_every_command_takes_a_run(cli, storage, tmp_path):
    dataset, earlier = write_arrays(tmp_path / "data", gliding_squares()), Seen("earlier.mp4", "0" * 64, 0.0, 1.0)
    save_model(preset("p2p-tiny").build(), base := tmp_path / "base")
    write_lineage(base, {}, [earlier])
    write_image(picture := tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    with training(request_for("walk", dataset, init_from=str(base)), dataset, SCORES) as until:
        best, newest = weights_sha256(until(2)), weights_sha256(until(7))
        scored = cli.json("evaluate", "run:walk@best", "--data", dataset.url, "--split", "train", "--clips", 1)
        assert scored["version"] == "run:walk@2" and scored["overlap"]
        cli.json("train", "p2p-tiny", "--data", dataset.url, "--init-from", "run:walk", "--dry-run")
        assert "frameloom register" in cli.refusal("promote", "run:walk", "--data", dataset.url)
        shutil.rmtree(dataset.url), shutil.rmtree(base)  # the lineage needs neither
        run([sys.executable, "-c", LIGHT])
        cli.json("generate", "run:walk", picture, picture, "--frames", 3, "-o", tmp_path / "out.npy")
        assert cli.json("export", "run:walk@best", tmp_path / "out")["model"] == "run:walk@2"
        first, again = (cli.json("register", "run:walk@best", "--name", "chosen") for _ in range(2))
        second = cli.json("register", "run:walk", "--name", "chosen")
        [row] = cli.json("runs")["runs"]
        assert (row["state"], connect().get_run(row["run_id"]).info.status) == ("running", "RUNNING")
    cli.json("runs", "delete", "walk")

    keys = "model", "step", "run_id", "scores", "weights_sha256"
    assert [[one[key] for key in keys] for one in (first, again, second)] == [
        *[["models:/chosen/1", 2, row["run_id"], {"val/score": 5.0}, best]] * 2,
        ["models:/chosen/2", 7, row["run_id"], {}, newest],
    ]
    lineage = read_lineage(folder := locate("models:/chosen/1").folder)
    assert lineage == read_lineage(tmp_path / "out") and read_seen(folder) == read_seen(tmp_path / "out")
    assert (lineage["preset"], lineage["dataset"], lineage["base"]) == ("p2p-tiny", dataset.pinned, str(base))
    assert lineage["validation"] == {"model": 5.0, "fade": 0.5}
    assert earlier in read_seen(folder) and len(read_seen(folder)) > 1


def test_a_wrong_name_is_explained(cli, storage, squares):
    with training(request_for("walk", squares, 2), squares, SCORES) as until:
        until(2)
    shutil.copytree(storage / "runs/walk", storage / "sweeps/search/trials/0")
    for uri, message in {
        "run:wolk": "Did you mean walk?",
        "run:walk@latest": "names no checkpoint",
        "run:walk@": "names no checkpoint",
        "run:": "names no checkpoint",
        "run:..": "must be up to 100 letters",
        "run:search": "is a sweep",
    }.items():
        assert message in cli.refusal("models", uri)
    assert "names no checkpoint" in cli.refusal("register", "models:/walk/1")
    assert "must be up to 100 letters" in cli.refusal("register", "run:walk", "--name", "a'b")


def test_what_began_from_a_checkpoint_resumes_once_that_is_gone(cli, storage, squares):
    with training(request_for("walk", squares), squares, SCORES) as until:
        began_from, heir = weights_sha256(until(1)), request_for("heir", squares, init_from="run:walk")
        with leased(folder := f"{storage}/sweeps/heir", "") as lease:
            heir.base(lease)
            write_record(lease, RunRecord(heir.settings(squares), squares.url, None, {"trials": [{}]}))
            until(8)
            base, tag = replace(heir, init_from=read_base(folder).model).base(lease)
    assert (weights_sha256(base), tag) == (began_from, {"base": "run:walk@1"})

    scene = RunRequest("videoae-tiny", preset("videoae-tiny"), squares.url, "scene")
    with leased(f"{storage}/runs/scene", "") as lease:
        write_record(lease, RunRecord(scene.settings(squares), squares.url))
        write_origin(lease, Origin({}, [], {}))
        state = {f"model/{name}": value for name, value in scene.config.build().state_dict().items()}
        Checkpoints(lease.url, lease).save(Checkpoint(1, state, []))
    built = RunRequest("videoae4d-tiny", preset("videoae4d-tiny"), squares.url, "built", init_from="run:scene")
    with leased(f"{storage}/runs/built", "") as lease:
        (first := built.on_its_base()).base(lease)
    cli.json("runs", "delete", "scene")
    assert built.on_its_base() == first
    with pytest.raises(NoSuchModel):
        replace(built, name="another").on_its_base()


def test_a_run_of_0_2_0_is_a_model_too(cli, tmp_path, monkeypatch, capsys):
    with tarfile.open(Path(__file__).parents[1] / "training/format1/project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path / ".frameloom"))
    file = tmp_path / ".frameloom/runs/unfinished/record.json"
    record = json.loads(file.read_bytes()) | {"dataset_url": str(tmp_path / "moved")}
    file.write_text(json.dumps(record))
    assert "--data" in cli.refusal("register", "run:unfinished")
    assert read_lineage(locate("run:unfinished").folder)["sources"] == "unknown"
    assert "videos that it trained on are not known" in capsys.readouterr().err
    made = cli.json("register", "run:unfinished", "--data", tmp_path / "data")
    assert [made[key] for key in ("step", "run_id", "preset")] == [20, record["run_id"], "p2p-tiny"]
    assert made["weights_sha256"] == sha256("run:unfinished")
    (tmp_path / "data").rename(tmp_path / "moved")
    assert read_seen(locate("run:unfinished").folder) == read_seen(locate(made["model"]).folder) != []
    next((tmp_path / "moved/manifests").iterdir()).write_text("{")
    with pytest.raises(UserError, match="damaged"):
        locate("run:unfinished")
