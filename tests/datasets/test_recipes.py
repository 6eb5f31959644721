"""Each recipe, through the command, on a miniature of its dataset's layout."""

import gzip
import json
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from frameloom.cli.main import main
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest import pipeline
from support.footage import encode, number_of, numbered, save_clip, save_frames, scene

RECIPES = Path(__file__).parents[2] / "shards"


@pytest.fixture
def shard(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "on_this_machine", map)  # one decoding process for all

    def run(recipe, source=tmp_path / "in", *flags):
        named = ["--recipe", str(RECIPES / f"{recipe}.yaml")] if recipe else []
        assert main(["shard", str(source), str(tmp_path / "out"), *named, *flags]) == 0
        return open_dataset(tmp_path / "out")

    return run


def names(dataset, *splits):
    return sorted(source.source for source in dataset.sources if set(splits) & set(source.splits))


def numbers(dataset, split):
    return [[number_of(frame) for frame in sample] for sample in dataset.samples(split)]


def test_sm_mnist(shard, tmp_path):
    (tmp_path / "in").mkdir()
    for name, level in (("train-images-idx3-ubyte.gz", 10), ("t10k-images.idx3-ubyte", 100)):
        data = struct.pack(">4I", 0x803, 2, 28, 28) + bytes([level]) * 2 * 28 * 28
        (tmp_path / "in" / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    dataset = shard("sm-mnist", tmp_path / "in", "--limit", "2")
    train, test = list(dataset.samples("train")), list(dataset.samples("test"))
    assert [clip.shape for clip in train + test] == [(30, 64, 64, 3)] * 2 + [(100, 64, 64, 3)] * 2
    assert train[0].max() <= 20 and test[0].max() >= 100 and (train[0] != train[1]).any()


def test_moving_shapes(shard, tmp_path):
    dataset = shard("moving-shapes", RECIPES, "--limit", "2")
    frames, (x, y) = next(dataset.samples("val")), next(dataset.descriptions("val"))["centres"][9]
    assert frames.shape == (32, 64, 64, 3) and frames[9, int(y * 64), int(x * 64)].min() >= 64


def test_weizmann(shard, tmp_path):
    for seed in range(3):
        save_clip(tmp_path / f"in/walk/{seed}.mp4", scene(seed, 50))
    parts = sorted(source.parts for source in shard("weizmann").sources)
    assert parts == [[(split, 0, 33), ("test", 33, 17)] for split in ("train", "train", "val")]


def test_human36m(shard, tmp_path):
    for number, (subject, step) in enumerate([("S1", 1), ("S5", 1), ("S11", 1), ("S9", 64), ("S2", 1)]):
        (folder := tmp_path / "in/processed" / subject / "Walking-1").mkdir(parents=True)
        with h5py.File(folder / "annot.h5", "w") as file:
            file["camera"], file["frame"] = np.repeat([54, 55, 58, 60], 10), np.tile(np.arange(10) * step + 1, 4)
            file["pose/3d"] = (
                np.broadcast_to(np.arange(32.0)[:, None] * 1000, (40, 32, 3)) + np.arange(40)[:, None, None] + number
            )
    dataset = shard("human36m")
    assert names(dataset, "train", "val") == ["processed/S1/Walking-1", "processed/S5/Walking-1"]
    [joints] = dataset.samples("test")
    assert joints.shape == (10, 17, 3) and dataset.fps == 50
    assert joints[9, -1] == pytest.approx([27.011, -27.011, -27.011])
    assert "thinned" in dataset.manifest.rejected[0]["reason"]


@pytest.mark.parametrize(("recipe", "lists", "length"), [("vimeo90k", "tri", 3), ("vimeo90k-septuplets", "sep", 7)])
def test_vimeo(shard, tmp_path, recipe, lists, length):
    root = tmp_path / "in/vimeo"
    for number in range(1, 6):
        save_frames(root / f"sequences/00001/000{number}", scene(number, length, 80), "im{}.png")
    (root / "sequences/00001/0004/im2.png").unlink()
    (root / f"{lists}_trainlist.txt").write_bytes(b"\xef\xbb\xbf00001/0001\r\n\r\n00001/0002 \r\n00001/0004\r\n")
    (root / f"{lists}_testlist.txt").write_text("00001/0003\n\n")
    dataset = shard(recipe)
    assert names(dataset, "train", "val") == ["vimeo/sequences/00001/0001", "vimeo/sequences/00001/0002"]
    assert (next(dataset.samples("test")) == scene(3, length, 80)).all()
    assert "im2.png" in dataset.manifest.rejected[0]["reason"]


@pytest.mark.parametrize(
    ("recipe", "files", "other"),
    [
        ("ucf101", ["11/frame_00.png", "11/frame_01_gt.png", "11/frame_02.png"], "11/frame_01_ours.png"),
        (
            "middlebury",
            ["other-data/Dog/frame10.png", "other-gt-interp/Dog/frame10i11.png", "other-data/Dog/frame11.png"],
            "other-data/Dog/frame09.png",
        ),
        ("replica", ["000000/im0.png", "000000/im1.png"], "000000/depth0.png"),
        ("matterport3d", ["test/000000/im0.png", "test/000000/im1.png"], "test/000000/depth0.png"),
        ("matterport3d", ["mp3d_test/000000/im0.png", "mp3d_test/000000/im1.png"], "replica_test/000000/im0.png"),
        ("matterport3d-walks", ["test/000000/9.png", "test/000000/10.png"], "test/000000/map.png"),
    ],
)
def test_tuples_of_pictures(shard, tmp_path, recipe, files, other):
    for file, frame in zip([*files, other], numbered(len(files) + 1, 72, 72), strict=True):
        save_frames((path := tmp_path / "in" / file).parent, [frame], path.name)
    dataset = shard(recipe)
    assert numbers(dataset, "test") == [list(range(len(files)))] and not dataset.lossy


def test_matterport3d_walks_as_videos(shard, tmp_path):
    for seed in range(2):
        save_clip(tmp_path / f"in/train/17DRP5sb8fy_000{seed}/trajectory_train.mp4", scene(seed, 6))
    assert sorted(source.splits for source in shard("matterport3d-walks").sources) == [("train",), ("val",)]


def test_adobe240(shard, tmp_path):
    encode(tmp_path / "in/720p_240fps_1.mov", numbered(9, 128, 72), rate=240)
    dataset = shard("adobe240")
    assert (dataset.fps, dataset.sources[0].size, numbers(dataset, "test")) == (240, (640, 360), [list(range(9))])


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("monkeynet-*")))
def test_monkeynet_sets(shard, tmp_path, recipe):
    for seed, split in enumerate(["train", "train", "test"]):
        (tmp_path / "in" / split).mkdir(parents=True, exist_ok=True)
        strip = np.hstack(numbered(6, 32, 32) if split == "test" else scene(seed, 6, 32))
        Image.fromarray(strip).convert("RGBA").save(tmp_path / f"in/{split}/{seed:08d}.jpg", "PNG")
    dataset = shard(recipe)
    assert names(dataset, "train", "val") == ["train/00000000.jpg", "train/00000001.jpg"]
    assert numbers(dataset, "test") == [list(range(6))]


@pytest.mark.parametrize(("flags", "fx"), [((), 0.5), (("--fit", "crop"), 0.5 * 4 / 3)])
def test_realestate10k(shard, tmp_path, flags, fx):
    stamps = [99966000, 100000000, 100033000, 100066000]
    for split, name in (("test", "abc"), ("train", "posed"), ("train", "unposed")):
        for stamp, frame in zip(stamps[:3], numbered(3), strict=True):
            save_frames(tmp_path / f"in/dataset/{split}/{name}", [frame], f"{stamp}.jpg")
        lines = [f"{stamp} 0.5 0.9 0.5 0.5 0 0 1 0 0 {number} 0 1 0 0 0 0 1 0" for number, stamp in enumerate(stamps)]
        (tmp_path / f"in/RealEstate10K/{split}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in/RealEstate10K/{split}/{name}.txt").write_text(
            "\n".join(["address", *lines[:: -1 if name != "unposed" else 2]])
        )
    dataset = shard("realestate10k", tmp_path / "in", *flags)
    [about] = dataset.descriptions("test")
    assert about["times"] == [0, 0.034, 0.067] and [matrix[0][3] for matrix in about["world_to_camera"]] == [0, 1, 2]
    assert about["intrinsics"][0] == pytest.approx([fx, 0.9, 0.5, 0.5])
    assert "no line for the frame 100000000" in dataset.manifest.rejected[0]["reason"]


def test_hmdb51(shard, tmp_path):
    for seed, name in enumerate(["run/a b", "walk/b", "eat/c[1]", "eat/d"]):
        encode(tmp_path / f"in/{name}.avi", scene(seed, 3), "-c:v mpeg4")
    dataset = shard("hmdb51")
    assert (names(dataset, "test"), names(dataset, "val")) == (["run/a b.avi"], ["walk/b.avi"])
    assert next(dataset.descriptions("train"))["label"] == "eat"
    (tmp_path / "in/eat_test_split1.txt").write_text("c[1].avi 2 \nd.avi 0 \n")
    (tmp_path / "in/run_test_split1.txt").write_text("a b.avi 1 \nb.avi 1 \n")
    dataset = shard("hmdb51-split1")
    assert (names(dataset, "test"), names(dataset, "train", "val")) == (["eat/c[1].avi"], ["run/a b.avi", "walk/b.avi"])


@pytest.mark.parametrize(
    ("recipe", "folder", "flags", "sources"),
    [
        ("vimeo90k-septuplets", "septuplets", (), 5),
        ("sm-mnist", "mnist", ("--limit", "3"), 9),
        ("weizmann", "weizmann-strips", (), 2),
        (None, "skeletons", ("--fps", "60"), 10),
    ],
)
def test_real_downloads(shard, shared, recipe, folder, flags, sources):
    dataset = shard(recipe, shared / "data" / folder, *flags)
    assert dataset.manifest.videos == sources and not dataset.manifest.rejected


def test_the_published_actions_split_is_kept_and_its_leak_told(shard, shared):
    dataset = shard("monkeynet-actions", shared / "data/weizmann")
    assert dataset.manifest.splits["test"] == {"sources": 15, "samples": 15, "frames": 1181}
    assert "13 recordings have copies in more than one split" in dataset.manifest.notes[-1]


def test_nerf_cameras(shard, shared):
    scene_file = json.loads((shared / "data/fox/transforms.json").read_text())
    about = next(shard(None, shared / "data/fox", "--size", "native").descriptions("train"))
    to_world, matrix = np.array(scene_file["frames"][0]["transform_matrix"]), np.array(about["world_to_camera"][0])
    assert matrix @ (to_world @ [1, 2, -3, 1]) == pytest.approx([1, -2, 3])
    assert about["intrinsics"][0][0] == pytest.approx(scene_file["fl_x"] / 270)
