"""Reads a dataset's bytes from disk, the cache or the bucket, and returns none that fail their checksum.

The cache is a bounded copy, on this machine's disk, of the parts of remote datasets that have been read. A file there
is as long as its original, with holes where nothing has been read yet. Readers check every frame anyway, so a hole, a
half-written block and a damaged one are all the same thing, a miss, and processes need no locks.
"""

import contextlib
import errno
import functools
import hashlib
import os
import shutil
import struct
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from ..config import home
from ..errors import UserError
from ..storage.files import as_user_error, atomic_write, is_local, list_folder, open_url, sha256_of
from .manifest import ENTRY, Manifest, Shard, Stored
from .payloads import check
from .removals import read_removals

BLOCK = 2 << 20  # what a miss brings into the cache: large enough to make the request's own cost small
# Frames this close are read together with what lies between them.
DISK_GAP, REMOTE_GAP = 8 << 10, 256 << 10
OPEN_FILES = 256
_entry_at = struct.Struct("<QII").unpack_from

Read = Callable[[Stored, int, int], bytes]
CACHE_GB = 50


class Damaged(UserError):
    """A file of a dataset is missing, or is not what its manifest says."""


def damaged(url: str, file: Stored, how: str) -> Damaged:
    if how == "missing" and file.path in read_removals(url).files:
        return Damaged(f"This version of {url} is gone: `frameloom data erase` or `data prune` deleted {file.path}.")
    return Damaged(f"{url}/{file.path} is {how}. `frameloom data verify` says how to mend the dataset.")


class _File:
    """Closes itself when no reader holds it any more."""

    def __init__(self, path: str, flags: int) -> None:
        self.descriptor = -1
        self.descriptor = os.open(path, flags, 0o600)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


class Store:
    def __init__(self, url: str, manifest: Manifest) -> None:
        self.url, self.is_local = url, is_local(url)
        self._manifest = manifest
        self._open = functools.lru_cache(OPEN_FILES)(self._open_file)
        self._locks = [threading.Lock() for _ in range(256)]

    @functools.cached_property
    def _cached(self) -> set[str]:
        manifest = self._manifest
        with contextlib.suppress(UserError):  # a web server may refuse to say that there is no such record
            removed = set(read_removals(self.url).files)
            uncache(removed, but=(file for file in manifest.tables.values() if file.path not in removed))
        with as_user_error(cache_folder()):
            shards = manifest.shards
            return _reserve(manifest.tables.values(), [*(s.entries for s in shards), *(s.tar for s in shards)])

    def damaged(self, file: Stored, how: str) -> Damaged:
        return damaged(self.url, file, how)

    def table(self, name: str) -> Path:
        """A checked local copy of one of the manifest's tables."""
        file = self._manifest.tables[name]
        path = Path(self.url, file.path) if self.is_local else _cache_path(file)
        with as_user_error(path):
            if sha256_of(path) == file.sha256:
                return path
            if self.is_local:
                raise self.damaged(file, "damaged" if path.exists() else "missing")
            with atomic_write(path) as partial:
                with partial.open("wb") as copy:
                    for start in range(0, file.size, 16 * BLOCK):
                        copy.write(self.from_storage(file, start, min(file.size, start + 16 * BLOCK)))
                if sha256_of(partial) != file.sha256:
                    raise self.damaged(file, "damaged")
            return path

    def at_hand(self, shard: Shard, entries: Sequence[int]) -> list[memoryview] | None:
        """The frames at `entries` (ascending), if this machine has them whole."""
        if not self.is_local and shard.tar.path not in self._cached:
            return None
        return _frames(shard, entries, self._from_disk, DISK_GAP)

    def fetch(self, shard: Shard, entries: Sequence[int]) -> list[memoryview]:
        """The same, from wherever they are."""
        frames = self.at_hand(shard, entries)
        if frames is None and not self.is_local:
            frames = _frames(shard, entries, self._through_cache, REMOTE_GAP)
            # What the cache holds, or what the network brought, may be the damaged thing.
            frames = frames or _frames(shard, entries, self._afresh, REMOTE_GAP)
        if frames is None:
            table = (self._from_disk if self.is_local else self.from_storage)(shard.entries, 0, shard.entries.size)
            entries_are_whole = hashlib.sha256(table).hexdigest() == shard.entries.sha256
            raise self.damaged(shard.tar if entries_are_whole else shard.entries, "damaged")
        return frames

    def peek(self, shard: Shard, entry: int) -> memoryview:
        """One entry, without the block around it that the cache would bring."""
        return (_frames(shard, [entry], self.from_storage, 0) or self.fetch(shard, [entry]))[0]

    def _open_file(self, file: Stored) -> _File:
        if self.is_local:
            with as_user_error(self.url):
                try:
                    return _File(f"{self.url}/{file.path}", os.O_RDONLY)
                except FileNotFoundError:
                    raise self.damaged(file, "missing") from None
        with as_user_error(cache_folder()):
            cache_folder().mkdir(parents=True, exist_ok=True)
            opened = _File(str(_cache_path(file)), os.O_RDWR | os.O_CREAT)
            os.ftruncate(opened.descriptor, file.size)
            return opened

    def _from_disk(self, file: Stored, start: int, stop: int) -> bytes:
        opened = self._open(file)
        return os.pread(opened.descriptor, stop - start, start)

    def from_storage(self, file: Stored, start: int, stop: int) -> bytes:
        fs, root = open_url(self.url)
        with as_user_error(f"{self.url}/{file.path}"):
            try:
                data = fs.cat_file(f"{root}/{file.path}", start=start, end=stop)
                return data[start:stop] if len(data) == file.size else data  # a web server may ignore the range
            except FileNotFoundError:
                raise self.damaged(file, "missing") from None
            except OSError as error:
                if error.errno == errno.EINVAL:  # the range lies past its end
                    raise self.damaged(file, "damaged") from None
                raise

    def _through_cache(self, file: Stored, start: int, stop: int) -> bytes:
        if file.path not in self._cached:
            return self.from_storage(file, start, stop)
        opened = self._open(file)
        for block in range(start - start % BLOCK, stop, BLOCK):
            with self._locks[hash((file.path, block)) % len(self._locks)]:  # so that threads share one request
                if not _is_filled(opened, block, file.size):
                    data = self.from_storage(file, block, min(file.size, block + BLOCK))
                    with contextlib.suppress(OSError):  # a full disk only makes this slower
                        os.pwrite(opened.descriptor, data, block)
        return self._from_disk(file, start, stop)

    def _afresh(self, file: Stored, start: int, stop: int) -> bytes:
        data = self.from_storage(file, start, stop)
        if file.path in self._cached:
            opened = self._open(file)
            with contextlib.suppress(OSError):
                os.pwrite(opened.descriptor, data, start)
        return data


def _is_filled(opened: _File, block: int, size: int) -> bool:
    """Where a file system cannot tell holes it says yes, and the checksums catch that."""
    return os.lseek(opened.descriptor, block, os.SEEK_HOLE) >= min(size, block + BLOCK)


def _frames(shard: Shard, entries: Sequence[int], read: Read, gap: int) -> list[memoryview] | None:
    """None if any check fails."""
    first, width = entries[0], ENTRY.itemsize
    table = read(shard.entries, first * width, (entries[-1] + 1) * width)
    if len(table) != (entries[-1] + 1 - first) * width:
        return None
    runs: list[list[tuple[int, int, int]]] = []
    end = 0
    for entry in entries:
        place = offset, size, _ = _entry_at(table, (entry - first) * width)
        if not size or offset < end or offset + size > shard.tar.size:
            return None
        if runs and offset - end <= gap:
            runs[-1].append(place)
        else:
            runs.append([place])
        end = offset + size
    frames = []
    for run in runs:
        start = run[0][0]
        data = memoryview(read(shard.tar, start, run[-1][0] + run[-1][1]))
        for offset, size, expected in run:
            frame = data[offset - start : offset - start + size]
            if check(frame) != expected:
                return None
            frames.append(frame)
    return frames


def cache_folder() -> Path:
    return home() / "cache" / "datasets"


def _cache_path(file: Stored) -> Path:
    return cache_folder() / file.sha256


def uncache(paths: Iterable[str], but: Iterable[Stored] = ()) -> None:
    """Deletes this machine's copies of files of a dataset. Their names begin as their checksums do."""
    if starts := {path.rpartition("/")[2][:20] for path in paths} - {file.sha256[:20] for file in but}:
        with as_user_error(cache_folder()):
            for name in list_folder(str(cache_folder())):
                if name[:20] in starts:
                    (cache_folder() / name).unlink(missing_ok=True)


def _reserve(needed: Collection[Stored], wanted: Iterable[Stored]) -> set[str]:
    """Gives the paths of `needed` and of as many of `wanted` as fit. The least recently reserved make room."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    present = {}
    for entry in os.scandir(cache_folder()):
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
                    os.utime(_cache_path(file))
    for name, status in sorted(present.items(), key=lambda pair: -pair[1].st_mtime):
        room -= status.st_size
        if room < 0:
            (cache_folder() / name).unlink(missing_ok=True)
    return kept


def _budget(in_use: int) -> int:
    if not (setting := os.environ.get("FRAMELOOM_CACHE_GB")):
        return min(CACHE_GB * 10**9, (shutil.disk_usage(cache_folder()).free + in_use) // 2)
    try:
        return int(float(setting) * 10**9)
    except (ValueError, OverflowError):
        raise UserError(f"FRAMELOOM_CACHE_GB must be a number of gigabytes, not {setting}.") from None
