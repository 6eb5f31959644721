"""One command at a time on a name or a dataset."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from frameloom import lease
from frameloom.errors import RunError, UserError
from frameloom.lease import leased
from frameloom.media.writer import write_clip
from frameloom.storage import open_url
from support.commands import gliding_squares, started

HOLDER = """
import sys, tempfile, time
from frameloom import lease
lease.BEAT_SECONDS, tempfile.tempdir = 0.1, sys.argv[2] or None
with lease.leased(sys.argv[1], ""):
    print(flush=True)
    time.sleep(100)
"""


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    return request.getfixturevalue("s3") if request.param == "bucket" else str(tmp_path / "run")


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_live_holder_is_respected_and_a_dead_one_replaced(place, tmp_path, is_elsewhere, monkeypatch):
    """Another machine is one whose temporary folder this one cannot see."""
    notices = []
    monkeypatch.setattr(lease.log, "info", lambda text, *values: notices.append(text % values))
    with started([sys.executable, "-c", HOLDER, place, tmp_path if is_elsewhere else ""]) as holder:
        assert holder.stdout.readline() == "\n", holder.stderr.read()
        with pytest.raises(UserError, match=r"Another command is working on .* Try later"), leased(place, "Try later"):
            pass
    notices.clear()
    with leased(place, ""):
        assert ["Taking over after 2 s" in notice for notice in notices] == [True] * is_elsewhere
    fs, root = open_url(place)
    assert [fs.cat_file(path) for path in fs.glob(f"{root}/.claims/*")] == [b"released"]


def test_of_many_that_start_together_one_gets_it(place):
    together, refused = threading.Barrier(6), threading.Semaphore(0)

    def contend(_):
        together.wait()
        try:
            with leased(place, ""):
                return all(refused.acquire(timeout=20) for _ in range(5))
        except UserError:
            refused.release()
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(contend, range(6))) == 1


def test_a_holder_that_was_taken_over_stops(place):
    fs, root = open_url(place)
    with pytest.raises(RunError, match="took over"), leased(place, ""):
        fs.pipe_file(f"{root}/.claims/2", b"")


def test_a_second_train_sweep_or_shard_is_refused(cli, data, tmp_path):
    write_clip(str(tmp_path / "clip.mp4"), gliding_squares(1)["clip0"], 25)
    for kind, command in ("runs", "train"), ("sweeps", "sweep"):
        with leased(f"{tmp_path}/{kind}/walk", ""):
            words = [command, "p2p-tiny", "--data", data, "--name", "walk", "--storage", tmp_path]
            assert "Another command" in cli.refusal(*words)
    with leased(f"{tmp_path}/data", ""):
        assert "Another command" in cli.refusal("shard", tmp_path / "clip.mp4", tmp_path / "data")
    assert cli.json("shard", tmp_path / "clip.mp4", tmp_path / "data", "--size", 64)["videos"] == 1
