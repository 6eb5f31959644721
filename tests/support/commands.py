"""Frameloom's commands in processes of their own, as users run them."""

import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import numpy as np
import psutil

from local_cluster import LOOPBACK_ONLY
from services import kill_tree

FRAMELOOM = [sys.executable, "-m", "frameloom"]


def clean_environment(home, **more):
    """Without what an embedded Ray in the tests' own process may have set."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNE_", "MLFLOW_"))}
    return own | {"FRAMELOOM_HOME": str(home)} | more


@contextlib.contextmanager
def own_ray(home):
    """The environment for a program that starts Ray itself. It stays on loopback, and probes no metadata address."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        yield clean_environment(home, HOME=str(home), RAY_ADDRESS="local", RAY_TMPDIR=short, **LOOPBACK_ONLY)


@contextlib.contextmanager
def started(command, **options):
    """Ends the process and all that it started, whatever the test does."""
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    with process:
        try:
            yield process
        finally:
            kill_tree(process)


def descendants(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def run(command, expect=0, timeout=280, **options):
    with started(command, **options) as process:
        out, err = process.communicate(timeout=timeout)
    assert process.returncode == expect, out + err
    return subprocess.CompletedProcess(command, expect, out, err)


def run_json(command, **options):
    return json.loads(run([*command, "--json"], **options).stdout)


def python_without_frameloom(folder):
    """The `bin` of an environment that has every dependency but not Frameloom: .pth files are not followed twice."""
    venv.create(folder, symlinks=True)
    (next(Path(folder).glob("lib/python*/site-packages")) / "dependencies.pth").write_text(
        sysconfig.get_path("purelib")
    )
    return Path(folder, "bin")


def gliding_squares(count=10, frames=16):
    """Clips that differ from one another, by name."""
    rng, clips = np.random.default_rng(0), {}
    for number in range(count):
        backdrop = rng.integers(40, 160, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        clip, top = np.stack([backdrop] * frames), rng.integers(0, 48)
        for time, frame in enumerate(clip):
            frame[top : top + 16, 2 * time : 2 * time + 16] = 255
        clips[f"clip{number}"] = clip
    return clips


def survivors(processes, seconds=20):
    return [process for process in psutil.wait_procs(processes, seconds)[1] if process.status() != psutil.STATUS_ZOMBIE]
