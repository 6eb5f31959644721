"""`frameloom batch` through Ray Data."""

import json
import os
import queue
import sys

import pytest

from frameloom.cluster.batch import plan, thread_shares, waiting_aloud
from frameloom.cluster.runtime import Cluster, Machine
from frameloom.errors import UserError
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip
from frameloom.storage.files import list_folder, read_if_there
from local_cluster import LocalCluster
from services import ROOT, find_weed, upload, wait_until
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run, started

GIB = 2**30
PLUG_IN = """
import os, signal, time
from pathlib import Path
from typing import ClassVar
from frameloom.models.spec import Preset
from nextframe.presets import NextFrameConfig
from nextframe.task import Extend

NOTES = Path(__file__).parent

class Note(Extend):
    command = "note"

    def run(self, model, video):
        import ray

        place = ray.get_runtime_context().get_node_id() if ray.is_initialized() else "alone"
        with open(NOTES / "calls", "a") as calls:
            print(place, os.getpid(), id(model), video.length, file=calls)
        if video.length == 5:
            raise ZeroDivisionError("the plug-in's own fault")
        if video.length == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        while video.length == 7 and not (NOTES / "go").exists():
            time.sleep(0.1)
        return super().run(model, video)

class NoteConfig(NextFrameConfig):
    family: ClassVar[str] = "note"
    task: ClassVar = Note

PRESETS = {"note-tiny": Preset(NoteConfig(steps=1, batch_size=1, lr=0.1), "Notes where it runs", "seconds")}
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """A model whose task notes each call. It raises at a video of 5 frames, dies at 6, and waits at 7."""
    (about := tmp_path / "site/note-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: note\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[frameloom.models]\nnote = note_plug_in\n")
    (tmp_path / "site/note_plug_in.py").write_text(PLUG_IN)
    places = [str(tmp_path / "site"), str(ROOT / "examples/nextframe")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [*places, os.environ.get("PYTHONPATH")])))
    program = (
        "import pathlib, sys, note_plug_in; from frameloom.models.weights import save_model;"
        "save_model(note_plug_in.PRESETS['note-tiny'].config.build(), pathlib.Path(sys.argv[1]))"
    )
    run([sys.executable, "-c", program, tmp_path / "model"])
    return tmp_path / "model"


def write_videos(folder, **lengths):
    for (name, length), clip in zip(lengths.items(), gliding_squares(len(lengths)).values(), strict=True):
        write_clip(f"{folder}/{name}.mp4", clip[:length], 25)


def calls(folder):
    return [line.split() for line in (folder / "site/calls").read_text().splitlines()]


@pytest.mark.parametrize("crashes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_actors_load_a_plug_ins_model_once_and_go_on_after_a_bad_video(plug_in, tmp_path, crashes):
    write_videos(tmp_path / "in", a=4, b=4, c=8, d=9, raises=5, **{"dies": 6} if crashes else {})
    (tmp_path / "tmp").mkdir()
    there = {"env": clean_environment(tmp_path / "home", TMPDIR=str(tmp_path / "tmp")), "cwd": tmp_path, "timeout": 290}
    answer = run([*FRAMELOOM, "batch", "note", plug_in, "in", "-o", "out", "--frames", 2, "--json"], 1, **there)
    result = json.loads(answer.stdout)
    assert crashes or "core_worker" not in answer.stderr
    reasons = {one["source"]: one["reason"] for one in result["failed"]}
    assert result["done"] == 4 and reasons.pop("raises.mp4") == "ZeroDivisionError: the plug-in's own fault"
    assert "died each time" in reasons["dies.mp4"] if crashes else not reasons
    places, processes, models, _ = zip(*calls(tmp_path), strict=True)
    assert "alone" not in places and len(set(processes)) == len(set(zip(processes, models, strict=True)))
    assert crashes or not list((tmp_path / "tmp").glob("frameloom-*"))
    with open_video(tmp_path / "out/c.mp4") as video:
        assert video.length == 8 + 2


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_job_on_gpu_nodes_loses_nothing_when_one_dies(plug_in, tmp_path, monkeypatch):
    if not find_weed():
        pytest.skip("SeaweedFS is missing")
    lengths = {"waits": 7} | {f"v{number}": 4 for number in range(7)}
    write_videos(tmp_path / "in", **lengths)
    with LocalCluster(tmp_path / "cluster", cpu_nodes=0, trainer_nodes=2) as cluster:
        for name, value in cluster.variables.items():
            if name.startswith("AWS_"):
                monkeypatch.setenv(name, value)
        upload(tmp_path / "in", "s3://bucket/in")
        there = {"env": clean_environment(tmp_path / "client", **cluster.variables), "cwd": ROOT}
        submit = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--", "python", "jobs/batch.py"]
        words = ["note", plug_in, "s3://bucket/in", "-o", "s3://bucket/out", "--json"]
        with started([*submit, *words], **there) as job:
            [node] = wait_until(lambda: [next(call[0] for call in calls(tmp_path) if call[3] == "7")], 400)
            cluster.kill(next(name for name, id_ in cluster.listed().items() if id_ == node))
            (tmp_path / "site/go").touch()
            out, err = job.communicate(timeout=400)
        assert job.returncode == 0, out + err
        result = json.loads(next(line for line in out.splitlines() if line.startswith("{")))
        assert (result["done"], result["failed"]) == (len(lengths), [])
        first, second = (call[0] for call in calls(tmp_path) if call[3] == "7")
        assert first != second
        assert {name for name in list_folder("s3://bucket/out") if name[0] != "."} == {f"{n}.mp4" for n in lengths}
        run([*FRAMELOOM, "note", plug_in, tmp_path / "in/waits.mp4", "-o", tmp_path / "single.mp4"], **there)
        assert read_if_there("s3://bucket/out/waits.mp4") == (tmp_path / "single.mp4").read_bytes()


@pytest.mark.parametrize(
    ("nodes", "workers", "videos", "count", "resources"),
    [
        ([(8, 0, 32)], None, 100, 8, {"CPU": 1}),
        ([(8, 0, 32)], None, 2, 2, {"CPU": 4}),
        ([(8, 0, 2)], None, 100, 2, {"CPU": 4}),
        ([(8, 0, 32)], 50, 100, 8, {"CPU": 1}),
        ([(0, 0, 8), (3, 0, 8), (3, 0, 8)], 3, 100, 3, {"CPU": 1}),
        ([(16, 0, 64), (8, 2, 64)], None, 100, 2, {"CPU": 1, "GPU": 1}),
    ],
)
def test_actors_fit_the_cluster(nodes, workers, videos, count, resources):
    actors, _, placement = plan(Cluster(tuple(Machine(c, g, m * GIB) for c, g, m in nodes)), workers, videos)
    assert (actors, placement.resources) == (count, resources)


def test_a_job_says_so_while_no_node_could_take_its_videos(monkeypatch):
    whole, bereft = (Cluster((Machine(8, 0, GIB), *[Machine(4, 1, GIB)] * count)) for count in (1, 0))
    looks, said = iter([whole, bereft, whole, bereft]), queue.SimpleQueue()
    monkeypatch.setattr("frameloom.cluster.batch.SECONDS_BETWEEN_NOTICES", 0.001)
    monkeypatch.setattr("frameloom.cluster.batch.current_cluster", lambda: next(looks, whole))
    monkeypatch.setattr("frameloom.cluster.batch.log.warning", lambda text, *values: said.put(text % values))
    with waiting_aloud(plan(whole, None, 5)[2]):
        assert all("No node with 1 CPU and a GPU" in said.get(timeout=60) for _ in range(2))
    assert said.empty() and not list(looks)


def test_a_cluster_with_no_cores_is_refused_and_spare_cores_go_to_the_last_or_the_longest():
    with pytest.raises(UserError, match="needs a node with 1 CPU"):
        plan(Cluster((Machine(0, 0, GIB),)), None, 5)
    assert thread_shares([5, 5], 2, 2) == [1, 1]
    assert thread_shares([5, 5, 5], 2, 2) == [1, 1, 2]
    assert thread_shares([90, 1, 1, 1], 2, 2) == [2, 1, 1, 1]
