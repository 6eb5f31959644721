from dataclasses import replace

import numpy as np
import pytest
import webdataset

from frameloom.datasets.fetch import Damaged
from frameloom.datasets.ingest import shards
from frameloom.datasets.ingest.publish import publish
from frameloom.datasets.ingest.repack import copy_sources, stored_sources
from frameloom.datasets.synthetic import write_arrays
from frameloom.storage.lease import leased
from support.footage import scene


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MOST_FRAMES", 7)
    monkeypatch.setattr(shards, "SHARD_BYTES", 60_000)
    return write_arrays(tmp_path / "old", {"a": scene(0, 20, 32), "b": scene(1, 30, 96)}, lossless=False)


def test_a_copy_of_everything_has_the_same_tars(dataset, tmp_path):
    with leased(str(tmp_path / "new"), "") as lease:
        copies = copy_sources(lease, dataset.url, stored_sources(dataset))
        assert len(dataset.manifest.shards) > 1 and publish(lease, copies, recipe={}).version == dataset.version


def test_a_renamed_source_keeps_its_frames(dataset, tmp_path):
    with leased(str(tmp_path / "new"), "") as lease:
        copies = copy_sources(lease, dataset.url, [replace(stored_sources(dataset)[0], name="x" * 600)])
        new = publish(lease, copies, recipe={}, rules={"x" * 600: {"test": 1}})
    urls = [f"{new.url}/{shard.tar.path}" for shard in new.manifest.shards]
    stock = list(webdataset.WebDataset(urls, shardshuffle=False).decode())
    assert {sample["json"]["source"] for sample in stock} == {"x" * 600}
    assert np.array_equal(np.concatenate(list(new.samples("test"))), scene(0, 20, 32))


def test_a_damaged_frame_is_not_copied(dataset, tmp_path):
    with (tmp_path / "old" / dataset.manifest.shards[0].tar.path).open("r+b") as tar:
        tar.seek(3000)
        tar.write(b"damage")
    with leased(str(tmp_path / "new"), "") as lease, pytest.raises(Damaged, match=r"\.tar is damaged"):
        copy_sources(lease, dataset.url, stored_sources(dataset))
