import functools
import http.server
import socket
import threading

import numpy as np
import pytest

from frameloom.clips.spec import ClipSpec
from frameloom.datasets import fetch
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest import shards
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import UserError
from frameloom.storage.files import open_url

SPEC = ClipSpec(length=4, strides=(1, 3), size=(32, 32))


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(shards, "SHARD_BYTES", 150_000)
    monkeypatch.setattr(fetch, "BLOCK", 32768)


@pytest.fixture(params=["disk", "bucket"])
def url(request, tmp_path):
    return str(tmp_path / "d") if request.param == "disk" else request.getfixturevalue("s3")


def write(url, seed=0):
    clips = {
        str(n): array
        for n, array in enumerate(np.random.default_rng(seed).integers(0, 256, (7, 20, 32, 32, 3), dtype=np.uint8))
    }
    return write_arrays(url, clips, splits=dict.fromkeys(clips, "train") | {"6": "val"})


def a_pass(url):
    return open_dataset(url).clips(SPEC).stacked(0, range(13), 8)


def cached_bytes():
    return sum(path.stat().st_size for path in fetch.cache_folder().iterdir())


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "entries", "rows"])
def test_damage_is_an_error_that_names_the_file(url, harm):
    manifest = write(url).manifest
    shard = max(manifest.shards, key=lambda shard: shard.samples)
    file = {"entries": shard.entries, "rows": manifest.tables["rows"]}.get(harm, shard.tar)
    fs, root = open_url(url)
    data = bytearray(fs.cat_file(path := f"{root}/{file.path}"))
    data[len(data) * 3 // 4] ^= 1
    fs.rm_file(path) if harm == "delete" else fs.pipe_file(
        path, bytes(data[: len(data) // 3] if harm == "cut" else data)
    )
    with pytest.raises(UserError, match=f"{file.path} is (damaged|missing)"):
        open_dataset(url).check()
    with pytest.raises(UserError, match=f"{file.path.split('.')[0]}.* is (damaged|missing)"):
        a_pass(url)


def test_a_warm_cache_asks_for_nothing_and_a_damaged_one_heals(s3, tmp_path, monkeypatch):
    write(s3), write(tmp_path / "d")
    expected = a_pass(tmp_path / "d")
    assert (a_pass(s3) == expected).all()
    for path in fetch.cache_folder().iterdir():
        path.write_bytes(b"\1" * path.stat().st_size)
    assert (a_pass(s3) == expected).all()
    monkeypatch.delattr(fetch.Store, "from_storage")
    assert (a_pass(s3) == expected).all()


@pytest.mark.parametrize("limit", [0, 300_000])
def test_the_cache_stays_within_its_bound(s3, tmp_path, monkeypatch, limit):
    monkeypatch.setenv("FRAMELOOM_CACHE_GB", str(limit / 1e9))
    for seed in range(2):
        write(url := f"{s3}/{seed}", seed), write(tmp_path / "d", seed)
        assert (a_pass(url) == a_pass(tmp_path / "d")).all()
        assert limit / 2 < cached_bytes() <= max(limit, 2000)  # the index always has a copy


class PlainServer(http.server.SimpleHTTPRequestHandler):
    """It ignores ranges, and lists no folders."""

    def list_directory(self, path):
        self.send_error(403)

    def send_head(self):
        return self.send_error(503) if self.server.is_busy and "shards" in self.path else super().send_head()


def test_a_dataset_on_a_web_server(tmp_path):
    tar = write(tmp_path / "d").manifest.shards[0].tar
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(PlainServer, directory=tmp_path)
    ) as server:
        server.is_busy, url = False, f"http://127.0.0.1:{server.server_port}/d"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            open_dataset(url).check()
            assert (a_pass(url) == a_pass(tmp_path / "d")).all()
            (tmp_path / "d" / tar.path).unlink()
            with pytest.raises(UserError, match=f"{tar.path} is missing"):
                open_dataset(url).check()
            server.is_busy = True
            with pytest.raises(UserError, match="answered 503"):
                open_dataset(url).check()
        finally:
            server.shutdown()


def test_storage_mistakes_are_told_plainly(s3, monkeypatch):
    write(s3)
    with pytest.raises(UserError, match="no dataset at"):
        open_dataset(f"{s3}/other")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(UserError, match=r"refused\. Check AWS_ACCESS_KEY_ID"):
        open_dataset(s3)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(UserError, match=r"Cannot reach the server .* at 127\.0\.0\.1"):
            open_dataset(s3)
