"""Cuts one source's frames into samples, and holds them in temporary files until the source has proved whole.

So nothing of a file that fails half way reaches a shard, and memory does not grow with a video's length.
"""

import hashlib
import itertools
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...clips.cuts import mark_cuts, thumbnail
from .. import payloads
from ..manifest import ENTRY
from ..splits.fingerprints import Fingerprint

# A sample ends at a cut, or at as many frames as decode to 64 MB, within these bounds.
SAMPLE_BYTES, FEWEST_FRAMES, MOST_FRAMES = 64 << 20, 64, 1024
MEMBERS, ENTRIES = "members", "entries"


class Frame(NamedTuple):
    time: float
    pixels: np.ndarray
    """uint8 H×W×3, or a skeleton's float32 joints×3."""
    fields: Mapping[str, Any] = {}
    """More for the JSON, such as its camera."""


@dataclass
class Spooled:
    """What the spool holds. Plain JSON values, because it passes between processes and into receipts."""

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


def spool(
    folder: Path,
    frames: Iterable[Frame],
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

    def add(self, frame: Frame) -> None:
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
