import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frameloom.clips.cuts import thumbnail
from frameloom.datasets.ingest.inputs import Listing
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.ingest.split_rules import SplitRules, split_fields
from frameloom.datasets.splits import duplicates
from frameloom.datasets.splits.assignment import SHARES, split_in_time
from frameloom.datasets.splits.balance import Candidate, assign_splits, components
from frameloom.datasets.splits.duplicates import near_duplicates
from frameloom.errors import UserError
from support.footage import ffmpeg, scene


def marks(frames, rate=25):
    fingerprint = duplicates.Fingerprint()
    for number, frame in enumerate(frames):
        fingerprint.add(number / rate, thumbnail(frame))
    return duplicates.parse_marks(fingerprint.finish())


@st.composite
def collections(draw):
    count = draw(st.integers(1, 30))
    items = [Candidate(f"{at}.mp4", frames := draw(st.integers(1, 500)), frames) for at in range(count)]
    return items, draw(st.lists(st.tuples(st.integers(0, count - 1), st.integers(0, count - 1)), max_size=count // 2))


@given(collections(), st.integers(0, 30))
def test_duplicates_never_part_and_old_sources_never_move(collection, old):
    items, links = collection
    first = assign_splits(items[:old], [link for link in links if max(link) < old], SHARES)
    result = assign_splits(
        [item._replace(splits=splits) for item, splits in zip(items, first, strict=False)] + items[old:], links, SHARES
    )
    assert all(splits in (None, result[at]) for at, splits in enumerate(first))
    assert all(result[a] == result[b] for a, b in links if result[a] and result[b])


@given(collections())
def test_three_distinct_sources_fill_every_split(collection):
    items, links = collection
    if len(set(components(len(items), links))) >= 3:
        assert set(assign_splits(items, links, SHARES)) == {("train",), ("val",), ("test",)}


def test_proportions_hold_as_a_dataset_grows():
    items = []
    for at in range(100):
        items.append(Candidate(str(at), 100, 100))
        if at >= 2:
            items = [
                item._replace(splits=splits)
                for item, splits in zip(items, assign_splits(items, [], SHARES), strict=True)
            ]
    assert Counter(item.splits for item in items) == {("train",): 80, ("val",): 10, ("test",): 10}


def test_crowds_of_copies_do_not_starve_train():
    items = [Candidate(str(at), 100, 100) for at in range(200)]
    result = assign_splits(items, [(first, first + at) for first in (0, 80) for at in range(1, 80)], SHARES)
    assert set(result[:160]) == {("train",)} and Counter(result[160:]) == {("train",): 32, ("val",): 4, ("test",): 4}


def assigned(tmp_path, table, sources):
    (tmp_path / "s.csv").write_text(table, encoding="utf-8", newline="")
    rules = SplitRules(Listing("/home/me/videos", {}, {}), Recipe(**split_fields(str(tmp_path / "s.csv"))))
    shares, unmatched = rules.assign(sources)
    return ["".join(shares[source]) for source in sources], unmatched


TABLE = "source,split\nday/café.mp4,train\nday/IMG_7.MOV,test\nday/1.mp4,val\n"


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        *(TABLE.replace(",", delimiter) for delimiter in ";\t|"),
        TABLE.replace("\n", "\r"),
        f"Our split, final\n\n{TABLE},\n",
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.upper(),
        *(
            TABLE.replace("day/", f"{folder}day/")
            for folder in ("./", "videos/", "../videos/", "/home/me/videos/", "/mnt/old/", "D:\\clips\\", "s3://b/")
        ),
    ],
)
def test_a_table_as_people_write_it(tmp_path, table):
    sources = ["day/cafe\u0301.mp4", "day/IMG_7.MOV", "day/1.mp4", "night/1.mp4"]
    assert assigned(tmp_path, table, sources) == (["train", "test", "val", ""], [])


def test_a_row_is_never_given_to_a_namesake(tmp_path):
    table = "source,split\na.mp4,test\nB.mp4,train\nb.mp4,val\nlost/1.mp4,test\n"
    sources = ["a.mp4", "A.mp4", "B.mp4", "b.mp4", "1.mp4"]
    assert assigned(tmp_path, table, sources) == (["test", "", "train", "val", ""], ["lost/1.mp4"])
    with pytest.raises(UserError, match=r"Which is b\.MP4"):
        assigned(tmp_path, table, ["b.MP4"])


@given(st.integers(1, 5000), st.booleans())
def test_a_split_in_time_covers_every_frame_once(frames, roomy):
    parts = split_in_time(frames, SHARES, roomy=roomy)
    assert [n for part in parts for n in range(part.first_frame, part.first_frame + part.frames)] == list(range(frames))


def test_copies_match_and_other_takes_do_not():
    takes = [scene(seed, 150, backdrop=0) for seed in range(12)]
    noisy = (takes[2] + np.random.default_rng(0).normal(4, 4, takes[2].shape)).clip(0, 255).astype(np.uint8)
    copies = [marks(takes[0][:, :, ::-1]), marks(takes[1][37:120]), marks(noisy), marks(takes[3][::2], 12.5)]
    assert near_duplicates([*map(marks, takes), *copies]) == [(0, 12), (1, 13), (2, 14), (3, 15)]


def test_takes_of_a_small_subject_differ_and_their_copies_match():
    def take(seed):
        frames = (scene(0, 1, 256) // 2).repeat(40 + 5 * seed, axis=0)
        places = np.linspace(*np.random.default_rng(seed).uniform(0, 250, (2, 2)), len(frames)).astype(int)
        for frame, (x, y) in zip(frames, places, strict=True):
            frame[y : y + 4, x : x + 4] = 255
        return frames

    smaller = take(1)[:, ::2, ::2]
    noisy = (smaller + np.random.default_rng(0).normal(4, 3, smaller.shape)).clip(0, 255).astype(np.uint8)
    copies = [marks(take(0)[:, :, ::-1]), marks(noisy)]
    assert near_duplicates([*(marks(take(seed)) for seed in range(12)), *copies]) == [(0, 12), (1, 13)]


def test_a_shared_opening_is_no_duplicate_and_stills_go_by_their_look():
    episodes = [np.concatenate([scene(0, 40), scene(seed, 400)]) for seed in (1, 2)]
    stills = [scene(seed, 1).repeat(9, axis=0) for seed in (3, 4, 3)]
    flat = [np.full((9, 8, 8, 3), level, np.uint8) for level in (100, 110)]
    assert near_duplicates(list(map(marks, episodes + stills + flat))) == [(2, 4)]


def test_a_crowd_of_copies_is_one_group():
    links = near_duplicates([marks(scene(0))] * 2000)
    assert set(components(2000, links)) == {0} and len(links) < 20 * 2000


def test_no_weizmann_recording_leaks(shared, tmp_path):
    dataset = ingest(shared / "data/weizmann", tmp_path, Recipe(size=64)).dataset
    with open(shared / "data/weizmann/index.csv") as file:
        recordings = {row["file"]: row["recording"] for row in csv.DictReader(file)}
    assert len({(recordings[s.source], s.group, s.splits) for s in dataset.sources}) == 36
    assert len({source.group for source in dataset.sources}) == 36
    assert [split["sources"] for split in dataset.manifest.splits.values()] == [56, 8, 8]


@pytest.mark.slow
def test_reencoded_gestures_join_their_originals_only(shared, tmp_path):
    (source := tmp_path / "videos").mkdir()
    for number, path in enumerate(sorted((shared / "data/gestures").iterdir())):
        (source / path.name).symlink_to(path)
        change = ["scale=160:120", "hflip,scale=320:240", "fps=15,scale=200:150"][number % 3]
        ffmpeg("-i", path, f"-an -vf {change} -preset veryfast -crf 30", source / f"{path.stem}.mp4")
    dataset = ingest(source, tmp_path / "d", Recipe(size=64)).dataset
    assert all(each.group == each.source.replace(".mp4", ".mkv") for each in dataset.sources)


def test_an_unknown_rule_is_told_every_ending():
    with pytest.raises(UserError, match=r"\.csv, \.tsv or \.txt table, not s\.xlsx"):
        split_fields("s.xlsx")
