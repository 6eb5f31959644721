"""Cuts a source's frames into samples, and packs those into tars that are named after their contents.

Samples are staged in temporary files until their source has proved whole. So nothing of a file that fails half way
reaches a shard, and memory does not grow with a video's length.
"""

import contextlib
import hashlib
import itertools
import json
import shutil
import struct
import tarfile
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from filelock import FileLock

from ...clips.cuts import mark_cuts, thumbnail
from ...storage.files import as_user_error, atomic_write, is_local, open_url, sha256_of
from ...storage.lease import Lease
from .. import payloads
from ..manifest import ENTRY, INDEX, SHARDS, SamplePlace, Shard, Stored, StoredSource, size_if_there
from ..removals import read_removals
from ..splits.duplicates import Fingerprint
from .motion import MotionMeter

SHARD_BYTES = 128 << 20
# A sample ends at a cut, or at as many frames as decode to 64 MB, within these bounds.
SAMPLE_BYTES, FEWEST_FRAMES, MOST_FRAMES = 64 << 20, 64, 1024
# The staged files: the tar's members, and their entries, before which each sample has its frames and bytes.
MEMBERS, ENTRIES, _COUNTS = "members", "entries", struct.Struct("<QQ")


class TimedFrame(NamedTuple):
    time: float
    pixels: np.ndarray
    """uint8 H×W×3, or a skeleton's float32 joints×3."""
    fields: Mapping[str, Any] = {}
    """More for the JSON, such as its camera."""


def stage_samples(
    folder: Path,
    frames: Iterable[TimedFrame],
    about: Mapping[str, Any],
    *,
    rate: float,
    lossless: bool,
    cuts: bool,
    marks: bool,
) -> StoredSource:
    """Writes tar members and their entries into `folder`. `about` names the source, and goes into the JSON.

    With `marks`, a video's marks are taken and its motion is measured.
    """
    rest = iter(frames)
    first = next(rest)
    codec, shape = payloads.codec_for(first.pixels, lossless), first.pixels.shape
    is_video = codec != "float32"
    size = (shape[1], shape[0]) if is_video else (shape[0], 1)
    most = min(MOST_FRAMES, max(FEWEST_FRAMES, SAMPLE_BYTES // first.pixels.nbytes))
    key = hashlib.sha256(about["source"].encode()).hexdigest()[:16]
    fingerprint, meter = Fingerprint(), MotionMeter()

    looks = is_video and (cuts or marks)
    pairs = ((frame, thumbnail(frame.pixels) if looks else frame.pixels) for frame in itertools.chain([first], rest))
    marked = mark_cuts(pairs, lambda pair: pair[1]) if is_video and cuts else ((False, pair) for pair in pairs)
    with (
        (folder / MEMBERS).open("wb") as members,
        (folder / ENTRIES).open("wb") as entries,
        tempfile.TemporaryFile(dir=folder) as payload,
    ):
        sample, count, shot, time = _Sample(payload, codec, shape), 0, 0, 0.0

        def finish() -> None:
            head = {**about, "first_frame": count - len(sample.places), "shot": shot}
            sample.write(f"{key}-{head['first_frame']:07d}", head, members, entries)

        for is_cut, (frame, small) in marked:
            if is_cut or len(sample.places) == most:
                finish()
                sample = _Sample(payload, codec, shape)
                shot += is_cut
            sample.add(frame)
            count, time = count + 1, frame.time - first.time
            if is_video and marks:
                fingerprint.add(time, small)
                meter.add(time, small, is_cut)
        finish()
    measured = (count - 1) / time if time > 0 else rate
    fps = round(rate if abs(measured - rate) < 0.02 * rate else measured, 3)
    source = StoredSource(about["source"], codec, size, size, fps, shots=shot + 1)
    if is_video and marks:
        source.marks, source.measures = fingerprint.finish(), meter.finish()
    return source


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

    def write(self, key: str, head: Mapping[str, Any], members: BinaryIO, entries: BinaryIO) -> None:
        """The entries' offsets count from the sample's first."""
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
        written = len(before) - len(header) + size + len(_padding(size))
        entries.write(_COUNTS.pack(len(self.places), written) + table.tobytes())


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
    digest = sha256_of(file)
    removed = read_removals(lease.url).files
    paths = (f"{folder}/{digest[:20]}{f'-{again}' if again else ''}{suffix}" for again in itertools.count())
    stored = Stored(next(path for path in paths if path not in removed), file.stat().st_size, digest)
    fs, target = open_url(url := f"{lease.url}/{stored.path}")
    lease.check()
    if size_if_there(url) == stored.size:
        return stored
    with as_user_error(lease.url):
        if is_local(url):
            with atomic_write(Path(target), Path(lease.scratch())) as partial:
                shutil.move(file, partial)
        else:
            fs.put_file(str(file), target)
    return stored


class ShardWriter:
    """Builds each shard in `folder`, and stores it in the leased dataset when it is full."""

    def __init__(self, lease: Lease, folder: Path) -> None:
        self._lease, self._folder = lease, folder
        self._tar, self._table = folder / "shard.tar", folder / "shard.entries"
        self._shards: list[Shard] = []
        self._bytes = self._entries = self._samples = 0

    def add(self, source: StoredSource) -> None:
        """Takes the samples that were staged last, and tells `source` where they are."""
        places = []
        with (self._folder / MEMBERS).open("rb") as members, (self._folder / ENTRIES).open("rb") as entries:
            while counts := entries.read(_COUNTS.size):
                frames, size = _COUNTS.unpack(counts)
                if self._bytes + size > SHARD_BYTES:
                    self._flush()
                table = np.frombuffer(entries.read((frames + 1) * ENTRY.itemsize), ENTRY).copy()
                table["offset"] += self._bytes
                with self._tar.open("ab") as tar, self._table.open("ab") as file:
                    for left in range(size, 0, -(1 << 20)):
                        tar.write(members.read(min(left, 1 << 20)))
                    file.write(table.tobytes())
                places.append(SamplePlace(len(self._shards), self._entries, frames))
                self._bytes += size
                self._entries += len(table)
                self._samples += 1
        source.samples, source.shards = places, self._shards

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
