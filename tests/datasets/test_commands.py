import json

import numpy as np
import pytest
from PIL import Image

from frameloom.cli.main import main
from frameloom.datasets.ingest import pipeline
from support.footage import save_clip, scene


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pipeline, "on_this_machine", map)  # one decoding process for all
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train/a", "train/b", "Validation/c", "test/d"]):
        save_clip(tmp_path / f"in/{name}.mp4", scene(seed, 40, 48))
    (tmp_path / "in/train/\x1b[2Jbad.mp4").write_text("<html>")

    def run(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run


def splits(run):
    return {each["source"]: each["split"] for each in run("data show out --json")["sources"]}


def test_shard_show_and_verify(run, tmp_path):
    made = run("shard in out --size 64 --json")
    assert (made["videos"], made["frames"], made["enlarged"], len(made["rejected"])) == (4, 160, 4, 1)
    assert r"\x1b[2Jbad.mp4: not a video" in (text := run("shard in out")) and "Nothing has changed" in text

    shown = run(f"data show out@{made['version']} --sheet sheet.png --json")
    assert sorted(each["split"] for each in shown["sources"]) == ["test", "train", "train", "val"]
    assert "p2p-small" in shown["presets"] and "p2p-human36m" not in shown["presets"]
    assert np.asarray(Image.open("sheet.png")).mean() < 200
    assert "No recording is in more than one split" in run("data verify out")

    path = next((tmp_path / "out/shards").iterdir())
    path.write_bytes(b"x" + path.read_bytes()[1:])
    assert f"{path.name} is damaged" in run("data verify out", 2)


def test_imposed_splits(run, tmp_path):
    save_clip(tmp_path / "in/test/mirror.mp4", scene(0, 40, 48)[:, :, ::-1])
    run("shard in out --size 32 --split folders")
    assert splits(run) == {
        "train/a.mp4": "train",
        "train/b.mp4": "train",
        "Validation/c.mp4": "val",
        "test/d.mp4": "test",
        "test/mirror.mp4": "test",
    }
    assert run("data verify out --json")["overlaps"] == [{"test/mirror.mp4": "test", "train/a.mp4": "train"}]

    (tmp_path / "s.csv").write_bytes(
        b'\xef\xbb\xbfSplit, Source\r\nTest,train\\b.mp4\r\n\r\nval,"a"\r\ntrain, d.mp4\r\n'
    )
    made = run("shard in out --split s.csv --json")
    assert made["decoded"] == 0 and "Validation/c.mp4" in made["left_out"]
    assert splits(run) == {"train/b.mp4": "test", "train/a.mp4": "val", "test/d.mp4": "train"}
    assert {"source": "test/d.mp4", "from": "test", "to": "train"} in made["moved"] and len(made["moved"]) == 3

    (tmp_path / "s.csv").write_text("source,split\na,val\nb,train\nd,train\ngone.mp4,test\n")
    said = run("shard in out --split s.csv")
    assert "not in the source (1):\n  gone.mp4" in said and "train/b.mp4: from test to train" in said
    assert "match no source: 1" in run("data show out")


@pytest.mark.parametrize(
    ("flags", "recipe", "message"),
    [
        ("--size 0", "", "size is '0'"),
        ("--size big", "", "N or WxH"),
        ("--fps nan", "", "fps is 'nan'"),
        ("--split random", "", "auto, folders, time"),
        ("--split none.csv", "", "does not exist"),
        ("--recipe r.yaml", "losless: true", "Did you mean lossless?"),
        ("--recipe r.yaml", "splits: {train: {list: a.txt}}", "Did you mean lists?"),
        ("--recipe r.yaml", "splits: {train: {lists: a.txt}}", "split list a.txt is not in"),
        ("--recipe r.yaml", "splits: {train: {lists: blank.txt}}", "is empty"),
        ("--recipe r.yaml", "{layout: tuples, files: ['{name}/im1.png']}", "looks for {name}/im1.png"),
    ],
)
def test_mistakes(run, tmp_path, flags, recipe, message):
    (tmp_path / "r.yaml").write_text(recipe)
    (tmp_path / "in/blank.txt").touch()
    assert message in run(f"shard in out {flags}", 2)
    assert not (tmp_path / "out").exists()
