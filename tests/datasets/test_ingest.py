import errno
import gzip
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest

from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest import decoder
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.manifest import SPLITS
from frameloom.errors import UserError
from frameloom.media.limits import Unusable
from frameloom.storage.files import open_url
from support.footage import ffmpeg, number_of, numbered, save_clip, save_frames, scene

SMALL = Recipe(size=32)


def shard(source, dataset, recipe=SMALL):
    """With `map`, one decoding process serves all the tests."""
    return ingest(source, dataset, recipe, map)


def splits_of(dataset):
    return {source.source: source.splits for source in dataset.sources}


def in_tars(folder):
    for path in Path(folder).rglob("*.tar"):
        with tarfile.open(path) as tar:
            yield from (json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for seed in range(10):
        save_clip(folder / f"{seed}.mp4", scene(seed, 60))
    return folder


@pytest.fixture
def videos(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "videos")


def test_a_mixed_tree(tmp_path):
    tree = tmp_path / "tree"
    save_clip(tree / "a/clip.MP4", numbered(5))
    save_clip(tree / "a/plain.mp4", numbered(5, first=10)).rename(tree / "a/no_ending")
    save_clip(tree / "odd.mp4", numbered(5, first=20)).rename(tree / "caf\udce9.mp4")
    save_frames(tree / "a", numbered(2), "IMG_{}.jpg")
    save_frames(tree / "docs", numbered(1), "logo.png")
    save_frames(tree / "frames", numbered(11, first=30))
    save_frames(tree / "stereo", numbered(3, first=50), "left{}.png")
    save_frames(tree / "stereo", numbered(3, first=60), "right{}.png")
    save_frames(tree / "strips", [np.hstack(numbered(6, 32, 32, first)) for first in (70, 80)])
    np.save(tree / "array.npy", numbered(4, first=90))
    save_clip(tree / ".trash/old.mp4", numbered(2))
    (tree / "README").write_text("Our videos")
    (tree / "loop").symlink_to(tree)
    (tree / "gone.mp4").symlink_to(tree / "nowhere")
    os.mkfifo(tree / "pipe.mp4")
    np.save(tree / "objects.npy", np.array([{}]))

    recipe = Recipe(size=32, fit="stretch", cuts=False)
    summary = shard(tree, tree / "dataset", recipe)
    dataset = summary.dataset
    found = {
        about["source"]: [number_of(frame) for frame in frames]
        for split in SPLITS
        for about, frames in zip(dataset.descriptions(split), dataset.samples(split), strict=True)
    }
    firsts = {
        "a/clip.MP4": (0, 5),
        "a/no_ending": (10, 5),
        r"caf\xe9.mp4": (20, 5),
        "frames": (30, 11),
        "stereo/left#": (50, 3),
    }
    firsts |= {"stereo/right#": (60, 3), "strips/1.png": (70, 6), "strips/2.png": (80, 6), "array.npy": (90, 4)}
    assert found == {name: list(range(first, first + count)) for name, (first, count) in firsts.items()}
    assert [each["source"] for each in dataset.manifest.rejected] == ["gone.mp4", "objects.npy", "pipe.mp4"]
    assert summary.ignored == 4
    assert shard(tree, tree / "dataset", recipe).dataset.version == dataset.version


def test_frames_in_no_settled_order_or_known_format_are_refused(tmp_path):
    for camera in (0, 1):
        save_frames(tmp_path / "in/named", numbered(3), f"{{:04}}_cam{camera}.png")
        save_frames(tmp_path / "in/unnamed", numbered(3), f"{{:04}}_{camera}.png")
    (tmp_path / "in/render").mkdir()
    for number in (1, 2):
        (tmp_path / f"in/render/{number}.exr").write_bytes(b"v/1\x01")
    dataset = shard(tmp_path / "in", tmp_path / "d", Recipe(size=32)).dataset
    assert [source.source for source in dataset.sources] == ["named/#_cam0", "named/#_cam1"]
    reasons = {each["source"]: each["reason"] for each in dataset.manifest.rejected}
    assert "EXR" in reasons["render"] and "order" in reasons["unnamed"]


def test_no_clip_spans_a_cut_and_every_frame_is_kept(tmp_path):
    levels = (30, 120, 220)
    shots = [(scene(seed, 20) // 16 + level) for seed, level in enumerate(levels)]
    dataset = shard(save_clip(tmp_path / "film.mp4", np.concatenate(shots)), tmp_path / "d").dataset
    assert sorted((each["first_frame"], each["frames"], each["shot"]) for each in in_tars(tmp_path)) == [
        (0, 20, 0),
        (20, 20, 1),
        (40, 20, 2),
    ]
    clips = dataset.clips(ClipSpec(length=8, size=(8, 8))).batch(0, 0, 64)
    assert np.ptp(clips.mean(axis=(2, 3, 4)), axis=1).max() < 10
    assert dataset.sources[0].parts == [("train", 0, 36), ("val", 36, 12), ("test", 48, 12)]
    assert "split in time" in dataset.manifest.notes[0]


def test_a_file_that_fails_half_way_leaves_nothing(videos, tmp_path):
    folder = save_frames(videos / "frames", scene(20, 9))
    (folder / "7.png").write_bytes((folder / "7.png").read_bytes()[:200])
    dataset = shard(videos, tmp_path / "d").dataset
    [refusal] = dataset.manifest.rejected
    assert refusal["source"] == "frames" and "7.png" in refusal["reason"]
    assert {each["source"] for each in in_tars(tmp_path / "d")} == {f"{seed}.mp4" for seed in range(10)}


def test_no_usable_file_is_an_error(tmp_path):
    (source := tmp_path / "videos").mkdir()
    with pytest.raises(UserError, match="No usable video"):
        shard(source, tmp_path / "d")
    (source / "a.mp4").touch()
    with pytest.raises(UserError, match=r"No usable video.*a\.mp4: empty"):
        shard(source, tmp_path / "d")
    with pytest.raises(UserError, match="no dataset"):
        open_dataset(tmp_path / "d")


FAULTY_DECODER = """
import ctypes
from frameloom.datasets.ingest import readers
real = readers.open_video
def faulty(path, **options):
    if path.name == "3.mp4": ctypes.string_at(0)
    if path.name == "5.mp4": ctypes.PyDLL(None).sleep(600)
    if path.name == "7.mp4": raise MemoryError
    return real(path, **options)
readers.open_video = faulty
readers.serve()
"""


def test_a_crash_or_a_hang_costs_only_its_file(videos, tmp_path, monkeypatch):
    decoder.end_idle_decoders()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    monkeypatch.setattr(decoder, "_start", lambda: subprocess.Popen([sys.executable, "-c", FAULTY_DECODER], **pipes))
    monkeypatch.setattr(decoder, "STALL_SECONDS", 4)
    dataset = ingest(videos, tmp_path / "d", SMALL).dataset
    assert dataset.manifest.videos == 7
    assert dataset.manifest.rejected == [
        {"source": "3.mp4", "reason": "the decoder crashed (SIGSEGV)"},
        {"source": "5.mp4", "reason": "the decoder hung: no frame for 4 seconds"},
        {"source": "7.mp4", "reason": "the decoder failed: MemoryError: "},
    ]
    monkeypatch.undo()
    summary = shard(videos, tmp_path / "d")
    assert (summary.decoded, summary.dataset.manifest.videos) == (3, 10)


@pytest.mark.parametrize(
    ("error", "transient"),
    [(OSError(errno.EIO, ""), True), (MemoryError(), True), (OSError("bad PNG"), False), (ValueError(), False)],
)
def test_a_refusal_knows_whether_its_cause_may_pass(error, transient):
    with pytest.raises(Unusable) as caught:
        try:
            try:
                raise error
            except Exception:
                raise Unusable("1.png", "damaged") from None
        except Unusable as inner:
            raise Unusable("frames", inner.reason) from None
    assert caught.value.transient == transient


KILLED_INGEST = """
import os, sys
from frameloom.datasets.ingest import job
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
def one_job(work, jobs):
    yield work(jobs[0])
    job.decode = lambda request: os.kill(os.getpid(), 9)
    work(jobs[1])
ingest(sys.argv[1], sys.argv[2], Recipe(size=32), one_job)
"""


def test_a_killed_ingest_resumes_to_the_same_version(videos, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    assert subprocess.run([sys.executable, "-c", KILLED_INGEST, videos, tmp_path / "d"]).returncode == -signal.SIGKILL
    with pytest.raises(UserError, match="again to finish it"):
        open_dataset(tmp_path / "d")
    [finished] = (tmp_path / "d/shards").iterdir()
    stamp, done = finished.stat().st_mtime_ns, len(list(in_tars(tmp_path / "d")))
    assert any(map(Path.is_dir, temporary.iterdir()))
    summary = shard(videos, tmp_path / "d")
    assert not list(temporary.iterdir())
    assert summary.decoded == 10 - done < 10 and finished.stat().st_mtime_ns == stamp
    assert summary.dataset.version == ingest(videos, tmp_path / "unbroken", SMALL).dataset.version


def test_adding_videos(videos, tmp_path, monkeypatch):
    first = shard(videos, tmp_path / "d").dataset
    old, spec = splits_of(first), ClipSpec(length=4, size=(32, 32))
    batch = first.clips(spec).batch(0, 3, 8)
    train, test = (next(int(name[0]) for name in old if old[name] == (split,)) for split in ("train", "test"))
    save_clip(videos / "mirror.mp4", scene(test, 60)[:, :, ::-1])
    save_clip(videos / "joined.mp4", np.concatenate([scene(train, 60), scene(test, 60)]))
    save_clip(videos / "new.mp4", scene(50, 60))
    os.utime(videos / "0.mp4", (1, 1))

    summary = shard(videos, tmp_path / "d")
    assert summary.decoded == 3 and summary.dataset.version != first.version
    assert splits_of(summary.dataset) == old | {"mirror.mp4": ("test",), "new.mp4": ("train",)}
    [refusal] = summary.dataset.manifest.rejected
    assert refusal["source"] == "joined.mp4" and f"{test}.mp4 (test)" in refusal["reason"]
    assert (open_dataset(first.pinned).clips(spec).batch(0, 3, 8) == batch).all()
    monkeypatch.delattr("frameloom.datasets.ingest.pipeline.digest_of")  # the touched file is not read a second time
    again = shard(videos, tmp_path / "d")
    assert (again.decoded, again.dataset.version) == (0, summary.dataset.version)


def test_renamed_videos_keep_their_splits(videos, tmp_path):
    old = splits_of(shard(videos, tmp_path / "d").dataset)
    for name in old:
        (videos / name).rename(videos / f"renamed-{name}")
    summary = shard(videos, tmp_path / "d")
    assert splits_of(summary.dataset) == {f"renamed-{name}": splits for name, splits in old.items()}
    assert summary.removed == sorted(old)


def test_what_an_earlier_reader_stored_is_read_again_and_keeps_its_split(tmp_path):
    for seed in range(10):
        save_frames(tmp_path / f"in/{seed}", scene(seed, 6, 32))
    first = shard(tmp_path / "in", tmp_path / "d").dataset
    for path in (tmp_path / "d/receipts").iterdir():  # as 0.2.0 wrote them
        fields = json.loads(gzip.decompress(path.read_bytes()))
        del fields["reader"]
        path.write_bytes(gzip.compress(json.dumps(fields).encode()))
    summary = shard(tmp_path / "in", tmp_path / "d")
    assert (summary.decoded, summary.outdated, summary.dataset.version) == (10, 10, first.version)

    # Another order or grouping of a folder's frames gives a source another digest and name.
    old = splits_of(first)
    val, test = (next(name for name in old if old[name] == (split,)) for split in ("val", "test"))
    save_frames(tmp_path / "in" / val, scene(20, 6, 32))
    shutil.rmtree(tmp_path / "in" / test)
    for seed, side in enumerate(("left", "right"), 30):
        save_frames(tmp_path / "in" / test, scene(seed, 3, 32), side + "{}.png")
    summary = shard(tmp_path / "in", tmp_path / "d")
    del old[test]
    assert splits_of(summary.dataset) == old | {f"{test}/left#": ("test",), f"{test}/right#": ("test",)}
    assert not summary.moved
    open_dataset(first.pinned).check()


def test_what_cannot_be_read_has_not_left_the_source(originals, tmp_path, monkeypatch):
    (source := tmp_path / "in").mkdir()
    (drive := tmp_path / "drive").mkdir()
    shutil.copy(originals / "0.mp4", source)
    shutil.copy(originals / "1.mp4", drive)
    (source / "more").symlink_to(drive)
    version = shard(source, tmp_path / "d").dataset.version

    def scandir(path, real=os.scandir):
        if str(path).endswith("more"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(UserError, match=r"Cannot read more: .*Input/output error.*lack more/1\.mp4"):
            shard(source, tmp_path / "d")
    drive.rename(tmp_path / "unmounted")
    with pytest.raises(UserError, match=r"Cannot read more: .*lack more/1\.mp4"):
        shard(source, tmp_path / "d")
    assert open_dataset(tmp_path / "d").version == version
    (source / "more").unlink()
    assert shard(source, tmp_path / "d").removed == ["more/1.mp4"]


@pytest.mark.parametrize("method", ["ls", "cat_file"])
def test_a_remote_source_that_fails_in_part_is_an_error(originals, tmp_path, monkeypatch, method):
    fs = fsspec.filesystem("memory")
    fs.pipe(f"{tmp_path}/0.mp4", (originals / "0.mp4").read_bytes())
    fs.pipe(
        f"{tmp_path}/strips/1.png", (save_frames(tmp_path, [np.hstack(numbered(6, 32, 32))]) / "1.png").read_bytes()
    )
    assert shard(f"memory://{tmp_path}", tmp_path / "d").dataset.manifest.videos == 2

    real = getattr(type(fs), method)

    def failing(self, path, **options):
        if "/strips" in path:
            raise OSError(errno.EIO, "Input/output error")
        return real(self, path, **options)

    monkeypatch.setattr(type(fs), method, failing)
    with pytest.raises(UserError, match="Input/output error"):
        shard(f"memory://{tmp_path}", tmp_path / "e")


def test_a_deleted_shard_is_made_again(videos, tmp_path):
    first = shard(videos, tmp_path / "d").dataset
    (tmp_path / "d" / first.manifest.shards[0].tar.path).unlink()
    summary = shard(videos, tmp_path / "d")
    assert 0 < summary.decoded < 10 and summary.dataset.version == first.version
    summary.dataset.check()


def test_mistaken_places_and_settings(videos, tmp_path):
    shard(videos, tmp_path / "d")
    for source, dataset, recipe, message in (
        (videos, tmp_path / "d", Recipe(size=48), r"made with size 32x32 \(now 48x48\)"),
        (tmp_path / "d", videos, SMALL, "is a dataset already"),
        (videos, videos, SMALL, "its own source"),
        (videos / "0.mp4", videos / "1.mp4", SMALL, "is a file"),
        (tmp_path / "missing", tmp_path / "e", SMALL, "does not exist"),
        (save_frames(tmp_path / "f", numbered(2)), videos, SMALL, "holds other files"),
    ):
        with pytest.raises(UserError, match=message):
            shard(source, dataset, recipe)


def test_from_a_bucket_to_a_bucket(videos, s3, tmp_path):
    (videos / "9.mp4").rename(videos / "Café {1..2} [a] #1+%20*.mp4")
    save_frames(videos / "frames", scene(20, 5))
    fs, root = open_url(s3)
    for path in filter(Path.is_file, videos.rglob("*")):
        fs.pipe_file(f"{root}/{path.relative_to(videos)}", path.read_bytes())
    summary = shard(s3, f"{s3}/dataset")
    assert summary.dataset.version == shard(videos, tmp_path / "d").dataset.version
    assert shard(s3, f"{s3}/dataset").decoded == 0
    assert shard(f"{s3}/0.mp4", tmp_path / "one").dataset.sources[0].source == "0.mp4"


@pytest.mark.slow
def test_ray_data_makes_the_same_dataset(videos, tmp_path):
    command = [sys.executable, "-m", "frameloom", "shard", videos, tmp_path / "ray", "--size", "32", "--json"]
    result = json.loads(subprocess.check_output(command, env=os.environ | {"RAY_ADDRESS": "local"}, timeout=240))
    assert result["shards"] > 1 and result["version"] == shard(videos, tmp_path / "d").dataset.version


def test_tars_of_videos(originals, tmp_path):
    (source := tmp_path / "tars").mkdir()
    with tarfile.open(source / "00000.tar", "w") as tar:
        for seed in range(6):
            (tmp_path / "j").write_text(json.dumps({"url": f"film {min(seed, 3)}"}))
            (tmp_path / "t").write_text(f"caption {seed}\n")
            for file, ending in ((tmp_path / "j", "json"), (originals / f"{seed}.mp4", "mp4"), (tmp_path / "t", "txt")):
                tar.add(file, f"{seed:04d}.{ending}")
        tar.add(tmp_path / "t", "../broken.mp4")
    with tarfile.open(source / "cut.tar", "w") as tar:
        tar.add(originals / "7.mp4", "a.mp4")
        end = tar.offset
        tar.add(originals / "8.mp4", "b.mp4")
    os.truncate(source / "cut.tar", end)

    dataset = shard(source, tmp_path / "d").dataset
    assert [(each["source"], each["reason"][:9]) for each in dataset.manifest.rejected] == [
        ("00000.tar/../broken.mp4", "not a vid"),
        ("cut.tar", "truncated"),
    ]
    assert Counter(source.group for source in dataset.sources).most_common(1) == [("00000.tar/0003.mp4", 3)]
    about = {each["source"]: each for each in in_tars(tmp_path / "d")}
    assert len(about) == 7
    assert (about["00000.tar/0002.mp4"]["caption"], about["00000.tar/0002.mp4"]["metadata"]) == (
        "caption 2",
        {"url": "film 2"},
    )


def pack(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


@pytest.mark.parametrize("container", ["", "a.tar", "a.tar.gz"])
def test_each_video_gets_its_own_sidecars(originals, tmp_path, container):
    files = {f"take.{seed}.mp4": (originals / f"{seed}.mp4").read_bytes() for seed in range(8)}
    files |= {f"take.{seed}.json": json.dumps({"url": f"film {seed // 2}"}).encode() for seed in range(6)}
    files |= {"take.1.txt": b"\xef\xbb\xbfone\r\nmore\r\n", "take.0.mp4.TXT": "zéro".encode(), "take.2.cls": b"7"}
    files |= {"take.3.txt": "café".encode("latin-1"), "take.4.txt": "four".encode("utf-16-le")}
    files |= {"take.6.json": b"{'url': 1}", "take.7.json": b"[]"}
    (source := tmp_path / "in").mkdir()
    if container:
        pack(source / container, files)
    else:
        for name, data in files.items():
            (source / name).write_bytes(data)
    summary = shard(source, tmp_path / "d")
    about = sorted(in_tars(tmp_path / "d"), key=lambda each: each["source"])
    assert [each.get("caption") for each in about] == ["zéro", "one\nmore", *[None] * 6]
    assert [each.get("label") for each in about] == [None, None, "7", *[None] * 5]
    splits = list(splits_of(summary.dataset).values())
    assert splits[0:6:2] == splits[1:6:2] and len({source.group for source in summary.dataset.sources}) == 5
    assert [
        (each["source"].rpartition("/")[2], each["reason"][18:27]) for each in summary.dataset.manifest.rejected
    ] == [
        ("take.3.txt", "not UTF-8"),
        ("take.4.txt", "not UTF-8"),
        ("take.6.json", "not valid"),
        ("take.7.json", "not a JSO"),
    ]
    assert summary.ignored == 0
    if not container:
        (source / "take.3.txt").write_text("café", encoding="utf-8")
        again = shard(source, tmp_path / "d")
        assert again.decoded == 1 and again.dataset.sources == summary.dataset.sources
        assert "café" in [each.get("caption") for split in SPLITS for each in again.dataset.descriptions(split)]


def test_a_key_shares_its_sidecars_and_numbered_pictures_are_a_clip(originals, tmp_path):
    videos = ["a.left.mp4", "a.right.mp4", "b.mp4"]
    files = {name: (originals / f"{seed}.mp4").read_bytes() for seed, name in enumerate(videos)}
    files |= {"a.txt": b"both", "a.left.cls": b"L", "b.caption.txt": b"bee", "c.txt": b"frames"}
    pictures = [path.read_bytes() for path in sorted(save_frames(tmp_path, numbered(11), "{:02}.png").glob("*.png"))]
    files |= {f"c.{at}.png": pictures[at] for at in reversed(range(11))}
    files |= {"cover.jpg": pictures[0], "b.png": pictures[0], "gap.0.png": pictures[0], "gap.2.png": pictures[2]}
    pack(tmp_path / "in/x.tar", files)
    dataset = shard(tmp_path / "in", tmp_path / "d", Recipe(size=32, fit="stretch", cuts=False)).dataset
    assert {each["source"][6:]: (each["caption"], each.get("label")) for each in in_tars(tmp_path / "d")} == {
        "a.left.mp4": ("both", "L"),
        "a.right.mp4": ("both", None),
        "b.mp4": ("bee", None),
        "c": ("frames", None),
    }
    [clip] = [frames for split in SPLITS for frames in dataset.samples(split) if len(frames) == 11]
    assert list(map(number_of, clip)) == list(range(11))
    [refusal] = dataset.manifest.rejected
    assert refusal["source"] == "x.tar/gap.0.png" and "unpack the tar" in refusal["reason"]


def test_clips_of_one_film_are_all_kept_whatever_their_lengths(tmp_path):
    for seed in range(3):
        save_clip(tmp_path / f"in/{seed}.mp4", scene(seed, 20 + 10 * seed)).with_suffix(".json").write_text(
            '{"url": 1}'
        )
    assert shard(tmp_path / "in", tmp_path / "d").dataset.manifest.videos == 3


@pytest.mark.parametrize(
    ("text", "reason"),
    [("{", "is damaged"), ("{}", "lacks the field 'frames'"), ('{"frames": []}', "no entry for the frame 1")],
)
def test_cameras_that_cannot_be_used_are_named(tmp_path, text, reason):
    save_frames(tmp_path / "in/images", numbered(3))
    save_frames(tmp_path / "in/more", scene(0, 3))
    (tmp_path / "in/transforms.json").write_text(text)
    manifest = shard(tmp_path / "in", tmp_path / "d").dataset.manifest
    [refusal] = manifest.rejected
    assert manifest.videos == 2 and refusal["source"] == "transforms.json" and reason in refusal["reason"]
    assert refusal["reason"].endswith("images is stored without it (likewise for 1 more)")


def test_skeleton_arrays(tmp_path):
    (source := tmp_path / "poses").mkdir()
    random = np.random.default_rng(0)
    for name, array in {
        "a": random.random((30, 17, 3)),
        "b": random.random((30, 17, 3)),
        "hand": random.random((30, 21, 3)),
        "nan": np.full((3, 17, 3), np.nan),
        "flat": np.zeros((5, 51)),
    }.items():
        np.save(source / name, array)
    dataset = shard(source, tmp_path / "d").dataset
    assert (dataset.kind, dataset.manifest.videos) == ("skeleton", 2)
    assert [each["source"] for each in dataset.manifest.rejected] == ["flat.npy", "hand.npy", "nan.npy"]
    assert next(dataset.samples("train")).dtype == np.float32


def test_of_unknown_endings_only_damaged_footage_is_listed(originals, tmp_path):
    (source := tmp_path / "in").mkdir()
    data = (originals / "0.mp4").read_bytes()
    for name, contents in {"whole.x": data, "cut.x": data[: len(data) // 2], "empty.x": b"", "text.x": b"hi"}.items():
        (source / name).write_bytes(contents)
    ffmpeg("-f lavfi -i sine=duration=0.1 -f wav", source / "sound.x")
    os.mkfifo(source / "pipe.x")
    summary = shard(source, tmp_path / "d")
    assert [each["source"] for each in summary.dataset.manifest.rejected] == ["cut.x"] and summary.ignored == 4


def test_a_video_outlives_its_broken_sidecar_link(originals, tmp_path):
    (source := tmp_path / "in").mkdir()
    shutil.copy(originals / "0.mp4", source / "e.mp4")
    (source / "e.txt").symlink_to(tmp_path / "caption")
    [refusal] = shard(source, tmp_path / "d").dataset.manifest.rejected
    assert refusal == {"source": "e.txt", "reason": "a sidecar that is a broken link; e.mp4 is stored without it"}
    (tmp_path / "caption").write_text("back")
    assert next(shard(source, tmp_path / "d").dataset.descriptions())["caption"] == "back"
