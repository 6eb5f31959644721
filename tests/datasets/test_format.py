import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest import shards
from frameloom.datasets.manifest import SPLITS
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import UserError
from support.footage import scene

FORMAT_1 = Path(__file__).parent / "format1"


def test_stock_webdataset_reads_every_payload(tmp_path):
    clips = {"take.v1.2.mp4": scene(0, 5), "take.v1.3.mp4": scene(1, 5, 96)}
    dataset = write_arrays(tmp_path, clips, splits=dict.fromkeys(clips, "test"), lossless=False)
    urls = [str(tmp_path / shard.tar.path) for shard in dataset.manifest.shards]
    small, large = webdataset.WebDataset(urls, shardshuffle=False).decode()
    assert (small["json"]["source"], small["json"]["first_frame"], small["json"]["frames"]) == ("take.v1.2.mp4", 0, 5)
    assert (small["npy"] == clips["take.v1.2.mp4"]).all()
    stream = io.BytesIO(large["mjpeg"])
    frames = np.stack([Image.open(io.BytesIO(stream.read(size))) for size in large["json"]["sizes"]])
    assert np.abs(frames.astype(int) - clips["take.v1.3.mp4"]).mean() < 2


@given(
    st.dictionaries(
        st.text(min_size=1),
        arrays(np.uint8, st.tuples(st.integers(1, 20), st.integers(1, 5), st.integers(1, 5), st.just(3))),
        min_size=1,
        max_size=5,
    )
)
def test_every_frame_comes_back_once(clips):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "MOST_FRAMES", 7)
        patch.setattr(shards, "SHARD_BYTES", 5000)
        dataset = open_dataset(write_arrays(folder, clips).pinned)
        found = {name: {} for name in clips}
        for split in SPLITS:
            for about, frames in zip(dataset.descriptions(split), dataset.samples(split), strict=True):
                assert about["times"] == pytest.approx((about["first_frame"] + np.arange(len(frames))) / 25)
                found[about["source"]][about["first_frame"]] = frames
    for name, parts in found.items():
        assert np.array_equal(np.concatenate([parts[first] for first in sorted(parts)]), clips[name])


def test_a_dataset_of_the_first_release_opens_and_gives_the_same_clips():
    dataset = open_dataset(FORMAT_1)
    dataset.check()
    assert [(source.source, source.splits) for source in dataset.sources] == [("jpeg", ("val",)), ("raw", ("train",))]
    assert dataset.clips(ClipSpec(length=2, size=(2, 2))).batch(5, 9, 3)[:, :, 0, 0, 0].tolist() == [
        [0, 1],
        [3, 4],
        [7, 8],
    ]
    assert next(dataset.samples("val")).mean(axis=(1, 2, 3)) == pytest.approx([50, 100], abs=1)


def test_a_newer_format_and_a_changed_manifest_are_refused(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "d")
    [path] = (tmp_path / "d/manifests").iterdir()
    fields = json.loads(path.read_text())
    for change, message in (({"format": 2}, "dataset format 2.*Upgrade"), ({"fps": 1}, "manifest .* is damaged")):
        path.write_text(json.dumps(fields | change))
        with pytest.raises(UserError, match=message):
            open_dataset(tmp_path / "d")


def test_what_is_no_dataset(tmp_path):
    for url, message in (
        (tmp_path / "nothing", "no dataset at"),
        (f"{FORMAT_1}@{'0' * 12}", "has no version 0+. It has: "),
        (f"{FORMAT_1}@v2", "has no version v2"),
        ("s3://key:se/cret@bucket/data", "^The s3:// URL holds credentials"),
        ("nowhere://data", "Cannot open"),
    ):
        with pytest.raises(UserError, match=message):
            open_dataset(url)
