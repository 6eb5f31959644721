"""Packs spooled samples into tars, and stores files under the names of their contents."""

import contextlib
import hashlib
import os
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from ...storage.files import as_user_error, is_local, open_url
from ...storage.lease import Lease
from ..manifest import ENTRY, INDEX, SHARDS, Shard, Stored, size_if_there
from .staging import ENTRIES, MEMBERS, Spooled

SHARD_BYTES = 128 << 20


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is locked from before it is made, so one that is not locked was left by a killed process, and is removed."""
    for other in filter(Path.is_dir, Path(tempfile.gettempdir()).glob("frameloom-shard-*")):
        with contextlib.suppress(OSError), _removed_after(other):  # unless it is in use, or another user's
            pass
    folder = Path(tempfile.gettempdir(), f"frameloom-shard-{uuid.uuid4().hex}")
    with contextlib.ExitStack() as stack:
        with as_user_error(folder):
            stack.enter_context(_removed_after(folder))
            folder.mkdir(0o700)
        yield folder


@contextlib.contextmanager
def _removed_after(folder: Path) -> Iterator[None]:
    with FileLock(lock := folder.with_suffix(".lock"), blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def store_file(lease: Lease, folder: str, suffix: str, file: Path) -> Stored:
    """It appears whole or not at all. Its name follows from its contents, so a late arrival can do no harm."""
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    stored = Stored(f"{folder}/{digest[:20]}{suffix}", file.stat().st_size, digest)
    fs, target = open_url(url := f"{lease.url}/{stored.path}")
    lease.check()
    if size_if_there(url) == stored.size:
        return stored
    with as_user_error(lease.url):
        if not is_local(url):
            fs.put_file(str(file), target)
            return stored
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        partial = Path(lease.scratch())
        try:
            shutil.move(file, partial)
            with partial.open("rb") as opened:
                os.fsync(opened.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return stored


class ShardWriter:
    """Builds each shard in `folder`, and stores it in the leased dataset when it is full."""

    def __init__(self, lease: Lease, folder: Path) -> None:
        self._lease, self._tar, self._table = lease, folder / "shard.tar", folder / "shard.entries"
        self._shards: list[Shard] = []
        self._bytes = self._entries = self._samples = 0

    def add(self, folder: Path, spooled: Spooled) -> list[list[int]]:
        """Takes over a spool. Gives, for each sample, its shard's number, its JSON's entry and its frames."""
        places = []
        with (folder / MEMBERS).open("rb") as members, (folder / ENTRIES).open("rb") as entries:
            for frames, size in spooled.samples:
                if self._bytes + size > SHARD_BYTES:
                    self._flush()
                table = np.frombuffer(entries.read((frames + 1) * ENTRY.itemsize), ENTRY).copy()
                table["offset"] += self._bytes
                with self._tar.open("ab") as tar, self._table.open("ab") as file:
                    for left in range(size, 0, -(1 << 20)):
                        tar.write(members.read(min(left, 1 << 20)))
                    file.write(table.tobytes())
                places.append([len(self._shards), self._entries, frames])
                self._bytes += size
                self._entries += len(table)
                self._samples += 1
        return places

    def finish(self) -> list[Shard]:
        self._flush()
        return self._shards

    def _flush(self) -> None:
        if not self._samples:
            return
        with self._tar.open("ab") as tar:
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
        entries = store_file(self._lease, INDEX, ".entries", self._table)
        self._shards.append(Shard(store_file(self._lease, SHARDS, ".tar", self._tar), entries, self._samples))
        self._tar.unlink(missing_ok=True)
        self._table.unlink(missing_ok=True)
        self._bytes = self._entries = self._samples = 0
