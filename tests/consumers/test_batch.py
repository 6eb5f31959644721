"""`frameloom batch` with one worker, which needs no Ray. tests/cluster has the actors."""

import json
import shutil
from types import SimpleNamespace

import pytest

import frameloom
from frameloom.cli.main import main
from frameloom.inference.batch import worker
from frameloom.media.writer import write_clip
from frameloom.models.catalog import preset
from frameloom.storage.files import list_folder, open_url, read_if_there
from frameloom.storage.lease import Lease, leased
from frameloom.tracking.connection import connect
from services import upload
from support.models import stirred
from support.registered import register


@pytest.fixture
def job(shelf, tmp_path, capsys):
    """Three videos in `in`, one of them a folder of frames, and commands from there to `out`."""
    source, dest = tmp_path / "in", tmp_path / "out"
    for number, name in enumerate(("a.mp4", "day 1/b.v2.mkv", "day 1/frames/")):
        write_clip(f"{source}/{name}", shelf.clip[number : number + 3], 25)

    def words(*flags, command="interpolate models:/bmbc/1", source=source, dest=dest):
        return ["batch", *command.split(), str(source), "-o", str(dest), "--workers", "1", *flags]

    def run(*flags, expect=0, **places):
        assert main([*words(*flags, **places), "--json"]) == expect, capsys.readouterr().err
        out, err = capsys.readouterr()
        return SimpleNamespace(**json.loads(out or "{}"), err=err)

    return SimpleNamespace(source=source, dest=dest, words=words, run=run)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def outputs(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("interpolate", "--factor 3 --crf 20"),
        ("view models:/videoae/1", "--follow clip64"),
        ("animate models:/monkeynet/1 a64.png", "--fps 12.5"),
        ("generate models:/p2p/1", "--reconstruct --frames 3 --samples 2"),
    ],
)
def test_each_output_equals_the_single_commands(job, cli, tmp_path, command, flags):
    assert job.run(*flags.split(), command=command).done == 3
    names = {"a.mp4": "a.mp4", "day 1/b.v2.mp4": "day 1/b.v2.mkv", "day 1/frames.mp4": "day 1/frames"}
    for output, video in names.items():
        cli.json(*command.split(), job.source / video, *flags.split(), "-o", tmp_path / "single" / output)
    assert outputs(job.dest) == outputs(tmp_path / "single")


def test_a_bad_video_is_named_and_only_what_is_missing_or_changed_is_done_again(job, shelf):
    (job.source / "bad.mov").write_bytes((job.source / "a.mp4").read_bytes()[:500])
    (job.source / "notes.unknown").write_text("no video")
    shutil.copy(job.source / "a.mp4", job.source / "no ending")
    first = job.run(expect=1)
    assert (first.done, first.skipped, [one["source"] for one in first.failed]) == (4, 0, ["bad.mov"])
    assert first.failed[0]["reason"].startswith("truncated") and "bad.mov: truncated" in first.err
    run = connect().get_run(first.run_id)
    assert (run.info.status, run.data.params["model"], run.data.metrics["failed"]) == ("FINISHED", first.model, 1)

    before = outputs(job.dest)
    (job.source / "bad.mov").unlink()
    again = job.run()
    assert (again.done, again.skipped) == (0, 4) and "0 to do" in again.err
    write_clip(f"{job.source}/a.mp4", shelf.clip, 25)
    (job.dest / "day 1/frames.mp4").unlink()
    again = job.run()
    assert (again.done, again.skipped) == (2, 2)
    assert [name for name, data in outputs(job.dest).items() if data != before[name]] == ["a.mp4"]

    (job.dest / "a.mp4").write_bytes(b"my own cut")
    write_clip(f"{job.source}/a.mp4", shelf.clip[:2], 25)
    assert "has been changed since" in job.run(expect=1).failed[0]["reason"]
    assert (job.dest / "a.mp4").read_bytes() == b"my own cut"


def test_outputs_of_two_models_or_settings_never_mix(job, shelf, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("FRAMELOOM_HOME", str(shutil.copytree(shelf.home, tmp_path / "home")))
    apply, latest = worker.apply, "interpolate models:/bmbc/latest"

    def newer_version_then_apply(*arguments, **options):
        monkeypatch.setattr(worker, "apply", apply)
        register("bmbc", stirred(preset("bmbc-tiny"), 0.02).float().eval(), shelf.dataset, preset="bmbc-tiny")
        return apply(*arguments, **options)

    monkeypatch.setattr(worker, "apply", newer_version_then_apply)
    assert job.run(command=latest).model == "models:/bmbc/1"
    before = contents(job.dest)
    assert "outputs of models:/bmbc/1" in cli.refusal(*job.words(command=latest))
    assert "slow was None, now 2" in cli.refusal(*job.words("--slow", "2"))
    assert "crf" in cli.refusal(*job.words("--crf", "30"))
    assert contents(job.dest) == before
    job.run(dest=tmp_path / "first version")
    assert outputs(tmp_path / "first version") == outputs(job.dest)

    for name in outputs(job.dest):
        (job.dest / name).unlink()
    assert job.run(command="animate models:/monkeynet/1 a64.png").done == 3
    assert "still_checksum" in cli.refusal(*job.words(command="animate models:/monkeynet/1 b64.png"))


def test_what_would_overwrite_something_is_refused_before_any_work(job, cli, tmp_path, shelf):
    (tmp_path / "link").symlink_to(job.source)
    write_clip(f"{tmp_path}/mine/a.mp4", shelf.clip, 25)
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/day 1").write_text("a file")
    before = contents(tmp_path)
    for places, message in [
        ({"dest": job.source}, "would overwrite SOURCE"),
        ({"dest": tmp_path / "link"}, "would overwrite SOURCE"),
        ({"dest": tmp_path}, "would overwrite SOURCE"),
        ({"dest": job.source / "day 1"}, "holds files of SOURCE"),
        ({"dest": tmp_path / "mine"}, "a.mp4 was not written by this job"),
        ({"dest": tmp_path / "blocked"}, "is in the way"),
        ({"dest": tmp_path / "out.mp4"}, "names a file"),
        ({"dest": "s3://me:hunter2@bucket/out"}, "holds credentials"),
        ({"source": tmp_path / "blocked/none"}, "does not exist"),
        ({"command": "animate models:/monkeynet/1"}, "Give MODEL STILL SOURCE"),
        ({"command": "animate models:/monkeynet/1 gone.png"}, "gone.png"),
        ({"command": "view models:/bmbc/1"}, "frameloom batch interpolate"),
        ({"command": "interpolat"}, "Did you mean interpolate"),
    ]:
        assert message in cli.refusal(*job.words(**places))
    assert contents(tmp_path) == before
    with leased(str(job.dest), ""):
        assert "Another command is working" in cli.refusal(*job.words())

    inside = job.source / "smooth"
    assert (job.run(dest=inside).done, job.run(dest=inside).skipped) == (3, 3)
    assert "another SOURCE" in cli.refusal(*job.words(source=tmp_path / "mine", dest=inside))
    (tmp_path / "mine/a.mp4").rename(tmp_path / "mine/other.mp4")
    assert "did not write (1), such as other.mp4" in job.run(source=job.source / "a.mp4", dest=tmp_path / "mine").err
    shutil.copy(job.source / "a.mp4", job.source / "a.mov")
    assert "a.mov and a.mp4 would share" in cli.refusal(*job.words())


def test_a_job_that_ends_at_any_write_is_finished_by_the_same_command(job, shelf, cli, monkeypatch, tmp_path):
    """Each round replaces an output, which takes the job's record, two receipts and the file."""
    only, write = {"source": job.source / "a.mp4"}, Lease.write
    job.run(**only)
    for writes in range(4):
        write_clip(str(only["source"]), shelf.clip[writes % 2 :], 25)
        allowed = iter(range(writes))

        def ending(lease, url, data, allowed=allowed):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            write(lease, url, data)

        with monkeypatch.context() as patch:
            patch.setattr(Lease, "write", ending)
            job.run(expect=1, **only)
        assert job.run(**only).done == 1
        cli.json("interpolate", "models:/bmbc/1", only["source"], "-o", single := tmp_path / "single.mp4")
        assert outputs(job.dest) == {"a.mp4": single.read_bytes()}


def test_a_job_that_was_superseded_writes_nothing_and_its_run_is_closed(job, monkeypatch):
    apply = worker.apply

    def superseded(*arguments, **options):
        (job.dest / ".claims/2").write_bytes(b"released")
        return apply(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "apply", superseded)
        assert "took over" in job.run(expect=1).err
    assert not outputs(job.dest)
    left = json.loads((job.dest / ".frameloom-batch/job.json").read_text())["run_id"]
    assert job.run().done == 3 and connect().get_run(left).info.status == "KILLED"


def test_from_bucket_to_bucket_and_from_python(job, s3):
    upload(job.source, f"{s3}/in")
    fs, root = open_url(s3)
    fs.pipe_file(f"{root}/in/bad.mp4", b"no video")
    job.run("--slow", "1.5")
    places = {"source": f"{s3}/in", "dest": f"{s3}/out"}
    [failure] = job.run("--slow", "1.5", expect=1, **places).failed
    assert failure == {"source": "bad.mp4", "reason": "not a video or picture in a known format"}
    assert {name: read_if_there(f"{s3}/out/{name}") for name in outputs(job.dest)} == outputs(job.dest)
    assert "bad.mp4" not in list_folder(f"{s3}/out")
    fs.rm_file(f"{root}/in/bad.mp4")
    result = frameloom.batch("interpolate", f"{s3}/in", output=f"{s3}/out", model="models:/bmbc/1", slow=1.5)
    assert (result.done, result.skipped, result.failed) == (0, 3, [])
