"""A `shard` that was frozen while another took over changes nothing when it wakes."""

import os
import signal
import sys

import pytest

from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.storage import lease
from frameloom.storage.files import open_url
from support.commands import clean_environment, started
from support.footage import save_clip, scene

FREEZING = """
import os, pkgutil, signal, sys
from frameloom.cli.main import main
module, name = sys.argv[1].split(":")
module = pkgutil.resolve_name(module)
real = getattr(module, name)
def freezing(*arguments, **options):
    setattr(module, name, real)
    os.kill(os.getpid(), signal.SIGSTOP)
    return real(*arguments, **options)
setattr(module, name, freezing)
sys.exit(main(sys.argv[2:]))
"""


def contents(url):
    fs, root = open_url(url)
    return {path: fs.cat_file(path) for path in fs.find(root) if f"/{lease.FOLDER}/" not in path}


@pytest.mark.parametrize(
    ("place", "before"),
    [
        ("folder", "frameloom.datasets.ingest.job:decode"),
        ("folder", "frameloom.datasets.ingest.job:save_result"),
        ("folder", "frameloom.datasets.ingest.publish:store_manifest"),
        ("bucket", "frameloom.datasets.ingest.job:decode"),
        ("bucket", "frameloom.datasets.ingest.publish:store_manifest"),
        pytest.param("folder", "frameloom.api.shard:_on_cluster", marks=pytest.mark.slow),
    ],
)
def test_it_changes_nothing_and_says_why(place, before, tmp_path, request, monkeypatch):
    url = request.getfixturevalue("s3") if place == "bucket" else str(tmp_path / "dataset")
    for seed, folder in enumerate(["first", "second"]):
        save_clip(tmp_path / folder / f"{seed}.mp4", scene(seed, 10, 32))
    variables = clean_environment(tmp_path / "home", **({"RAY_ADDRESS": "local"} if "cluster" in before else {}))
    command = [sys.executable, "-c", FREEZING, before, "shard", tmp_path / "first", url, "--size", 32]
    with started(command, env=variables) as first:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1]), first.stderr.read()
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
        ingest(tmp_path / "second", url, Recipe(size=32), map)
        left = contents(url)
        first.send_signal(signal.SIGCONT)
        _, said = first.communicate(timeout=200)
    assert first.returncode == 1 and "took over" in said and "Traceback" not in said, said
    assert contents(url) == left
