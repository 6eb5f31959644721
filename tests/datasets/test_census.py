import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from frameloom.datasets.ingest import census, pipeline
from frameloom.datasets.splits.duplicates import MARK, Lookup, near_duplicates
from frameloom.datasets.totals import totals_in, totals_of
from support.stored import put, shard, video


@pytest.fixture
def long_ways(monkeypatch):
    """The datasets for which every source has been gone through."""
    taken, real = [], pipeline._mirror
    monkeypatch.setattr(pipeline, "_mirror", lambda work, *rest: taken.append(work.lease.url) or real(work, *rest))
    return taken


@pytest.mark.parametrize("seed", range(2))
def test_adding_by_the_census_makes_the_same_versions(tmp_path, monkeypatch, long_ways, seed):
    draw, source, videos = random.Random(seed), tmp_path / "in", [video(at) for at in range(8)]
    for at, frames in enumerate(videos):
        put(source, f"{at}.npy", frames)
    changes = ["new"] * 5 + [
        "mirror",
        "copy",
        "joined",
        "broken",
        "link",
        "other",
        "origin",
        "origin",
        "remove",
        "none",
    ]
    draw.shuffle(changes)
    for step, change in enumerate(["none", *changes]):
        name = source / f"{draw.randrange(1000)}-{step}"
        if change in ("new", "origin"):
            videos.append(video(100 + step)[: draw.choice([6, 24])])
            put(source, name.name, videos[-1])
            name.with_suffix(".json").write_text('{"url": 1}' if change == "origin" else "{")
        elif change in ("mirror", "copy"):
            put(source, name.name, draw.choice(videos)[:, :, :: -1 if change == "mirror" else 1])
        elif change == "joined":
            put(source, name.name, np.concatenate(videos[:8]))
        elif change == "remove":
            (source / "3.npy").unlink()
        elif change == "link":
            name.with_suffix(".mp4").symlink_to("nowhere")
        elif change != "none":
            name.with_suffix(".mp4" if change == "broken" else ".x").write_text("text")
        monkeypatch.setattr(census, "FEWEST_SOURCES", 0)
        quick = shard(source, tmp_path / "quick")
        monkeypatch.setattr(census, "FEWEST_SOURCES", 100)
        slow = shard(source, tmp_path / "slow")
        assert quick.dataset.version == slow.dataset.version, change
        assert replace(quick, dataset=None) == replace(slow, dataset=None)
        assert totals_in(quick.dataset) == totals_of(quick.dataset.sources)
    assert 2 <= long_ways.count(str(tmp_path / "quick")) <= 5 and long_ways.count(str(tmp_path / "slow")) == 16


def test_a_damaged_census_only_costs_time(tmp_path, monkeypatch, long_ways):
    monkeypatch.setattr(census, "FEWEST_SOURCES", 0)
    for at in range(5):
        put(tmp_path / "in", f"{at}.npy", video(at))
    shard(tmp_path / "in", tmp_path / "d")
    put(tmp_path / "in", "mirror.npy", video(0)[:, :, ::-1])
    for number, file in enumerate(sorted((tmp_path / "d/census").iterdir())):
        copy = shutil.copytree(tmp_path / "d", tmp_path / f"{number}")
        (copy / "census" / file.name).write_bytes(bytes(file.stat().st_size))
        assert shard(tmp_path / "in", copy).dataset.sources[-1].group == "0.npy" and str(copy) in long_ways
    assert shard(tmp_path / "in", tmp_path / "d").dataset.sources[-1].group == "0.npy"
    assert long_ways.count(str(tmp_path / "d")) == 1


def test_a_lookup_finds_the_marks_that_the_search_would():
    draw = np.random.default_rng(0)
    old = np.zeros((20_000, 1), MARK)
    old["codes"] = draw.integers(0, 2**64, old["codes"].shape, np.uint64)
    new = old[:300].copy()
    new["codes"] ^= np.packbits(draw.random((300, 1, 2, 256)) < 0.17, axis=-1).view(np.uint64)
    searched = {a for a, _ in near_duplicates([*old, *new])}
    assert len(searched) > 100 and searched <= set(Lookup(new["codes"], len(old)).near(old["codes"])) <= set(range(300))
