"""Cuts a source's frames into samples, and packs those into tars that are named after their contents.

Samples are staged in temporary files until their source has proved whole. So nothing of a file that fails half way
reaches a shard, and memory does not grow with a video's length.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from filelock import FileLock

from ...clips.cuts import mark_cuts, thumbnail
from ...storage.files import as_user_error, is_local, open_url
from ...storage.lease import Lease
from .. import payloads
from ..manifest import ENTRY, INDEX, SHARDS, Shard, Stored, size_if_there
from ..splits.duplicates import Fingerprint

SHARD_BYTES = 128 << 20
# A sample ends at a cut, or at as many frames as decode to 64 MB, within these bounds.
SAMPLE_BYTES, FEWEST_FRAMES, MOST_FRAMES = 64 << 20, 64, 1024
MEMBERS, ENTRIES = "members", "entries"


class TimedFrame(NamedTuple):
    time: float
    pixels: np.ndarray
    """uint8 H×W×3, or a skeleton's float32 joints×3."""
    fields: Mapping[str, Any] = {}
    """More for the JSON, such as its camera."""


@dataclass
class Spooled:
    """What the stage_samples holds. Plain JSON values, because it passes between processes and into receipts."""

    codec: str = ""
    size: list[int] = field(default_factory=list)
    original_size: list[int] = field(default_factory=list)
    fps: float = 0
    shots: int = 0
    marks: str = ""
    samples: list[list[int]] = field(default_factory=list)
    """For each, its frames and its bytes."""
    camera_fault: str = ""
    """Why the cameras that were found beside it are not stored."""


def stage_samples(
    folder: Path,
    frames: Iterable[TimedFrame],
    about: Mapping[str, Any],
    *,
    rate: float,
    lossless: bool,
    cuts: bool,
    marks: bool,
) -> Spooled:
    """Writes tar members and their entries into `folder`. `about` names the source, and goes into the JSON."""
    rest = iter(frames)
    first = next(rest)
    codec, shape = payloads.codec_for(first.pixels, lossless), first.pixels.shape
    is_video = codec != "float32"
    result = Spooled(codec, [shape[1], shape[0]] if is_video else [shape[0], 1])
    most = min(MOST_FRAMES, max(FEWEST_FRAMES, SAMPLE_BYTES // first.pixels.nbytes))
    key = hashlib.sha256(about["source"].encode()).hexdigest()[:16]
    fingerprint = Fingerprint()

    looks = is_video and (cuts or marks)
    pairs = ((frame, thumbnail(frame.pixels) if looks else frame.pixels) for frame in itertools.chain([first], rest))
    marked = mark_cuts(pairs, lambda pair: pair[1]) if is_video and cuts else ((False, pair) for pair in pairs)
    with (
        (folder / MEMBERS).open("wb") as members,
        (folder / ENTRIES).open("wb") as entries,
        tempfile.TemporaryFile(dir=folder) as payload,
    ):
        sample, count, time = _Sample(payload, codec, shape), 0, 0.0

        def finish() -> None:
            head = {**about, "first_frame": count - len(sample.places), "shot": result.shots}
            result.samples.append(
                [len(sample.places), sample.write(f"{key}-{head['first_frame']:07d}", head, members, entries)]
            )

        for is_cut, (frame, small) in marked:
            if is_cut or len(sample.places) == most:
                finish()
                sample = _Sample(payload, codec, shape)
                result.shots += is_cut
            sample.add(frame)
            count, time = count + 1, frame.time - first.time
            if is_video and marks:
                fingerprint.add(time, small)
        finish()
    result.shots += 1
    result.marks = fingerprint.finish()
    measured = (count - 1) / time if time > 0 else rate
    result.fps = round(rate if abs(measured - rate) < 0.02 * rate else measured, 3)
    return result


class _Sample:
    def __init__(self, payload: BinaryIO, codec: str, shape: tuple[int, ...]) -> None:
        self._payload, self._codec, self._shape = payload, codec, shape
        self._fields: dict[str, list[Any]] = {}
        self.places: list[tuple[int, int, int]] = []
        payload.seek(0)
        payload.truncate()

    def add(self, frame: TimedFrame) -> None:
        data = payloads.encode(frame.pixels, self._codec)
        self.places.append((self._payload.tell(), len(data), payloads.check(data)))
        self._payload.write(data)
        for name, value in (("times", round(frame.time, 6)), *frame.fields.items()):
            self._fields.setdefault(name, []).append(value)

    def write(self, key: str, head: Mapping[str, Any], members: BinaryIO, entries: BinaryIO) -> int:
        """Gives the number of bytes. The entries' offsets count from the sample's first."""
        about = {**head, "frames": len(self.places), "shape": self._shape, **self._fields}
        if self._codec == "jpeg":
            about["sizes"] = [size for _, size, _ in self.places]
        text = json.dumps(about, separators=(",", ":")).encode()
        header = payloads.header(self._codec, (len(self.places), *self._shape))
        size = len(header) + self._payload.tell()
        before = b"".join([
            _tar_header(f"{key}.json", len(text)), text, _padding(len(text)),
            _tar_header(f"{key}.{payloads.SUFFIXES[self._codec]}", size), header,
        ])  # fmt: skip
        members.write(before)
        self._payload.seek(0)
        shutil.copyfileobj(self._payload, members, 1 << 20)
        members.write(_padding(size))
        table = np.array([(tarfile.BLOCKSIZE, len(text), payloads.check(text)), *self.places], ENTRY)
        table["offset"][1:] += len(before)
        entries.write(table.tobytes())
        return len(before) - len(header) + size + len(_padding(size))


def _tar_header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.USTAR_FORMAT if size < 8**11 else tarfile.GNU_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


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
        """Takes over a stage_samples. Gives, for each sample, its shard's number, its JSON's entry and its frames."""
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
