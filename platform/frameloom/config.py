"""The base of every configuration, and where Frameloom keeps its files."""

import contextlib
import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from .errors import UserError


class Config(BaseModel):
    """Frozen and strict, so that a mistyped key is an error. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def home() -> Path:
    """The folder of the embedded MLflow database, runs and caches."""
    return Path(os.environ.get("FRAMELOOM_HOME") or _lasting_folder() / ".frameloom").expanduser().absolute()


def storage_root() -> str:
    """The path or URL under which checkpoints and the demo's data go."""
    return (os.environ.get("FRAMELOOM_STORAGE") or str(home())).rstrip("/")


def threads(*limits: int | None) -> int:
    """CPU threads to compute on: FRAMELOOM_THREADS, or else the least of `limits` and of this process's cores."""
    if not (asked := os.environ.get("FRAMELOOM_THREADS") or "0").isdecimal():
        raise UserError("FRAMELOOM_THREADS must be a whole number.")
    return int(asked) or min(filter(None, (*limits, usable_cores())))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container sees all of its host's cores, and is throttled when it uses more than its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, and v1
        with contextlib.suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            if quota.isdecimal():  # no quota is `max` or -1
                return min(cores, max(1, int(quota) // int(period)))
    return cores


def _lasting_folder() -> Path:
    """The current folder, unless it is Ray's copy of a job's --working-dir, which Ray deletes with all it holds.

    Such a job gets the folder where Ray was started, as a job without --working-dir does.
    """
    if "working_dir_files" in Path.cwd().parts:
        import psutil

        for process in psutil.Process().parents():
            if process.name() == "raylet":
                return Path(process.cwd())
    return Path.cwd()
