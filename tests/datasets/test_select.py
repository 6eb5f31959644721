import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from frameloom.clips.spec import ClipSpec
from frameloom.datasets import payloads
from frameloom.datasets.dataset import faults, open_dataset
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.ingest.selection import Conditions, select
from frameloom.datasets.manifest import SPLITS, overlaps
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import UserError
from support.footage import save_clip, scene

EARLIER = Path(__file__).parent / "sharded-by-0.2.0/dataset"
EVERYTHING = Conditions()


def sharded(folder, clips, splits, size=32, **texts):
    for name, frames in clips.items():
        save_clip(folder.with_suffix(".in") / f"{name}.mp4", frames)
    for name, text in texts.items():
        (folder.with_suffix(".in") / f"{name}.txt").write_text(text)
    recipe = Recipe(size=size, label="folder", splits={split: {"names": own} for split, own in splits.items()})
    return ingest(folder.with_suffix(".in"), folder, recipe, map).dataset


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    clips = {
        "dogs/a": np.concatenate([0 * scene(0, 10), scene(0, 60)]),
        "dogs/b": scene(1, 60),
        "cats/c": scene(2, 60),
        "cats/asleep": scene(3, 1).repeat(40, axis=0),
    }
    splits = {"train": ["a", "asleep"], "val": "b", "test": "c"}
    captions = {"dogs/b": "A dog Runs", "cats/c": "A cat runs away"}
    return sharded(tmp_path_factory.mktemp("pets") / "pets", clips, splits, **captions)


@pytest.fixture(scope="module")
def more(pets, tmp_path_factory):
    """It has a mirror image of a test video in train, a validation video again, and another `dogs/a`."""
    clips = {"mirrored": scene(2, 60)[:, :, ::-1].copy(), "dogs/a": scene(4, 60)}
    folder = tmp_path_factory.mktemp("more")
    (folder / "more.in/dogs").mkdir(parents=True)
    shutil.copy(f"{pets.url}.in/dogs/b.mp4", folder / "more.in/dogs")  # two encodings need not have the same bytes
    return sharded(folder / "more", clips, {"train": ["mirrored", "a"], "val": "b"}, size=96)


def splits_of(dataset):
    return {source.source: "+".join(source.splits) for source in dataset.sources}


def everything_in(dataset):
    return {
        (about["source"], about["first_frame"]): (split, about, frames.tobytes())
        for split in SPLITS
        for about, frames in zip(dataset.descriptions(split), dataset.samples(split), strict=True)
    }


def names_in_tars(folder):
    names = set()
    for path in Path(folder).rglob("*.tar"):
        with tarfile.open(path) as tar:
            names |= {json.load(tar.extractfile(each))["source"] for each in tar if each.name.endswith(".json")}
    return names


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (Conditions(match=["DOGS/*"]), "dogs/a dogs/b"),
        (Conditions(match=["a.mp4", "c.*"]), "cats/c dogs/a"),
        (Conditions(label=["cats"]), "cats/asleep cats/c"),
        (Conditions(caption=["RUNS"]), "cats/c dogs/b"),
        (Conditions(label=["cats"], min_motion=0.1), "cats/c"),
    ],
)
def test_a_selection_holds_just_its_sources_as_they_were(pets, tmp_path, monkeypatch, conditions, expected):
    copy = shutil.copytree(pets.url, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.delattr(payloads, "decode")
        new = open_dataset(select([copy], tmp_path / "new", conditions).pinned)
    shutil.rmtree(copy)
    names = {f"{name}.mp4" for name in expected.split()}
    assert new.sources == [source for source in pets.sources if source.source in names]
    assert everything_in(new) == {key: value for key, value in everything_in(pets).items() if key[0] in names}
    assert names_in_tars(new.url) == names and not list(faults(new))


def test_a_selection_of_everything_gives_the_same_batches(pets, tmp_path):
    spec = ClipSpec(length=3, size=(16, 16))
    for number, (old, split) in enumerate([(pets, "train"), (open_dataset(EARLIER), "test")]):
        new = select([old.url, old.pinned], tmp_path / str(number), EVERYTHING)
        assert np.array_equal(*(each.clips(spec, split).batch(1, 2, 16) for each in (old, new)))


@pytest.mark.parametrize("marks_in", ["receipts", "a selection", "the frames"])
def test_a_merge_leaks_nothing_and_tells_namesakes_apart(pets, more, tmp_path, monkeypatch, marks_in):
    other = tmp_path / "more"
    if marks_in == "a selection":
        select([more.url], other, EVERYTHING)
    else:
        shutil.copytree(more.url, other, ignore=shutil.ignore_patterns("receipts" * (marks_in == "the frames")))
    with monkeypatch.context() as patch:
        if marks_in != "the frames":
            patch.delattr(payloads, "decode")
        new = select([other, pets.url], tmp_path / "new", EVERYTHING)
    assert splits_of(new) == {
        "cats/asleep.mp4": "train",
        "cats/c.mp4": "test",
        "dogs/b.mp4": "val",
        "more/dogs/a.mp4": "train",
        "pets/dogs/a.mp4": "train",
    }
    assert names_in_tars(new.url) == splits_of(new).keys() and not overlaps(new.sources)
    assert everything_in(new)["more/dogs/a.mp4", 0][2] == everything_in(more)["dogs/a.mp4", 0][2]
    reasons = {each["source"]: each["reason"] for each in new.manifest.rejected}
    assert "repeats cats/c.mp4 (test)" in reasons.pop("mirrored.mp4")
    assert "at another size" in reasons.pop("dogs/b.mp4") and not reasons
    assert any("size 32×32 or 96×96" in note for note in new.manifest.notes)


def test_a_video_that_is_split_in_time_shuts_out_its_whole_copy(tmp_path):
    alone = write_arrays(tmp_path / "alone", {"a": scene(0, 60)})
    whole = write_arrays(tmp_path / "whole", {"b": scene(0, 60), "c": scene(1, 60)}, splits={"b": "train", "c": "val"})
    new = select([whole.url, alone.url], tmp_path / "new", EVERYTHING)
    assert splits_of(new) == {"a": "train+val+test", "c": "val"}
    assert new.sources[0].parts == alone.sources[0].parts
    again = select([new.url, alone.url], tmp_path / "again", EVERYTHING)
    assert again.sources == new.sources and not again.manifest.rejected


def test_two_versions_of_one_dataset_can_be_merged(tmp_path):
    old, new = (write_arrays(tmp_path / "d", {"a": scene(seed)}, splits={"a": "test"}) for seed in (0, 1))
    merged = select([old.pinned, new.pinned], tmp_path / "new", EVERYTHING)
    assert splits_of(merged).keys() == {f"d@{old.version}/a", f"d@{new.version}/a"}


def test_the_motion_in_a_dataset_of_the_last_release_is_measured_when_it_is_asked_for(tmp_path):
    every = select([EARLIER], tmp_path / "every", Conditions(min_motion=0))
    most = max(every.sources, key=lambda source: source.measures.motion)
    assert select([EARLIER], tmp_path / "most", Conditions(min_motion=most.measures.motion)).sources == [most]
    assert not every.classes["dead"].any()


def test_a_dataset_of_the_last_release_is_merged_without_decoding(pets, tmp_path, monkeypatch):
    monkeypatch.delattr(payloads, "decode")
    new = select([pets.url, EARLIER], tmp_path / "new", EVERYTHING)
    assert splits_of(new) == splits_of(pets) | splits_of(open_dataset(EARLIER))
    assert any("draw_dead False or True" in note for note in new.manifest.notes)


def test_mistakes_are_named_and_write_nothing(pets, more, tmp_path):
    skeletons = write_arrays(tmp_path / "skeletons", {"walk": np.ones((9, 17, 3), np.float32)}).url
    new = tmp_path / "new"
    for inputs, place, conditions, message in (
        ([pets.url], new, Conditions(match=["birds/*"]), r"of 4 sources, none matches birds/\*"),
        ([pets.url], new, Conditions(label=["dog"]), "Did you mean dogs"),
        ([EARLIER], new, Conditions(caption=["a"]), "They have no captions"),
        ([pets.url], new, Conditions(min_motion=99), "The most is"),
        ([skeletons], new, Conditions(min_motion=1), "does not apply to skeletons"),
        ([pets.url, skeletons], new, EVERYTHING, "holds skeletons of 17 joints"),
        ([more.url, pets.pinned], f"{pets.url}/", EVERYTHING, "is one of the datasets to select from"),
        ([pets.url], more.url, EVERYTHING, "is a dataset already"),
        ([tmp_path / "nothing"], new, EVERYTHING, "no dataset at"),
    ):
        with pytest.raises(UserError, match=message):
            select(inputs, place, conditions)
        assert not new.exists()


def test_the_command_selects_into_a_bucket_and_out_of_it(cli, pets, s3, tmp_path):
    there = cli.json("data", "select", pets.url, EARLIER, "-o", s3, "--match", "dogs/*", "--match", "plain.*")
    assert there["videos"] == 3 and there["dead"] == {"blank": 10}
    back = cli.json("data", "select", s3, "--label", "dogs", "--caption", "dog runs", "-o", tmp_path / "back")
    assert splits_of(open_dataset(back["dataset"])) == {"dogs/b.mp4": "val"}
    assert "cannot take videos" in cli.refusal("shard", Path(pets.url).with_suffix(".in"), tmp_path / "back")
    assert "Name a dataset" in cli.refusal("data", "select", "-o", tmp_path / "none")
