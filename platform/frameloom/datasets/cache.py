"""A bounded copy, on this machine's disk, of the parts of remote datasets that have been read.

A file here is as long as its original, with holes where nothing has been read yet. Readers check every frame anyway,
so a hole, a half-written block and a damaged one are all the same thing, a miss, and processes need no locks.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from ..config import home
from ..errors import UserError
from .manifest import Stored

DEFAULT_GB = 50


def folder() -> Path:
    return home() / "cache" / "datasets"


def path_of(file: Stored) -> Path:
    return folder() / file.sha256


def reserve(needed: Collection[Stored], wanted: Iterable[Stored]) -> set[str]:
    """Gives the paths of `needed` and of as many of `wanted` as fit. The least recently reserved make room."""
    folder().mkdir(parents=True, exist_ok=True)
    present = {}
    for entry in os.scandir(folder()):
        with contextlib.suppress(FileNotFoundError):
            present[entry.name] = entry.stat()
    room = _budget(sum(status.st_blocks * 512 for status in present.values()))
    kept = set()
    for file in (*needed, *wanted):
        if file.size <= room or file in needed:
            room -= file.size
            kept.add(file.path)
            if present.pop(file.sha256, None):
                with contextlib.suppress(FileNotFoundError):
                    os.utime(path_of(file))
    for name, status in sorted(present.items(), key=lambda pair: -pair[1].st_mtime):
        room -= status.st_size
        if room < 0:
            (folder() / name).unlink(missing_ok=True)
    return kept


def _budget(in_use: int) -> int:
    if not (setting := os.environ.get("FRAMELOOM_CACHE_GB")):
        return min(DEFAULT_GB * 10**9, (shutil.disk_usage(folder()).free + in_use) // 2)
    try:
        return int(float(setting) * 10**9)
    except (ValueError, OverflowError):
        raise UserError(f"FRAMELOOM_CACHE_GB must be a number of gigabytes, not {setting}.") from None
