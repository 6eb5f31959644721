"""The one way to open a video file: as itself, only if it is whole, and never as a playlist that names others."""

import contextlib
import os
import re
import stat
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from .limits import MAX_PIXELS, UNKNOWN_FORMAT, NotAVideo, PathLike, Unusable, check_length, check_size

# Formats that hold their own data. The sound-only ones are here so that they are refused for what they lack.
DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,wtv,gxf,swf,ivf,gif,apng,yuv4mpegpipe,dhav,cine,ser,"
    "h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,h263,dnxhd,dirac,mjpeg,mpjpeg,jpeg_pipe,mp3,wav,flac,aac,ac3"
)
_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_TRUNCATED = "truncated: the file ends before its container does"
_MOST_STILLS = 30
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = 0x18538067
_MATROSKA_PARTS = {0x1F43B675, 0xA3, 0xA0, 0x1C53BB6B}  # cluster, simple block, block group, cues

_ReadAt = Callable[[int, int], bytes]


@contextlib.contextmanager
def open_file(path: PathLike) -> Iterator[BinaryIO]:
    """A regular file that holds something."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise NotAVideo(path, "not a regular file")
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise Unusable(path, "unreadable: there is no such file") from None
    except OSError as error:
        raise Unusable(path, f"unreadable: {error.strerror}") from None
    with file:
        if not status.st_size:
            raise NotAVideo(path, "empty file")
        yield file


@contextlib.contextmanager
def open_container(path: PathLike) -> Iterator[InputContainer]:
    with open_file(path) as file:
        head = file.read(512)
        size = os.fstat(file.fileno()).st_size
        if _is_truncated(file, size):
            raise Unusable(path, _TRUNCATED)
        if head[4:8] == b"ftyp" and head[8:12] in (b"heic", b"heix", b"mif1"):
            raise Unusable(path, "a HEIC picture, which is not supported; export it as JPEG or PNG")
        file.seek(0)
        try:
            # FFmpeg gets an open file and no protocol, so neither a name nor a content can make it open another.
            container = av.open(
                _Nameless(file),
                mode="r",
                container_options={"format_whitelist": DEMUXERS, "protocol_whitelist": "none"},
                options={"max_pixels": str(2 * MAX_PIXELS)},
                metadata_errors="replace",
                buffer_size=1 << 17,
            )
        except (av.FFmpegError, OSError, ValueError):
            raise _why_not(path, head) from None
        with container:
            if container.format.name.startswith("mov"):
                indexes = (stream.index_entries for stream in (*container.streams.video, *container.streams.audio))
                if any(last.pos + last.size > size for index in indexes for last in index[-1:]):
                    raise Unusable(path, _TRUNCATED)
            yield container


class _Nameless:
    """Hides the name, so that the content alone decides the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._seek = file.read, file.tell, file.seek

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._seek(offset, whence)
        except OSError:  # demuxers try impossible places, and expect a code
            return -1


def _why_not(path: PathLike, head: bytes) -> Unusable:
    if head[4:8] in (b"ftyp", b"mdat", b"wide", b"free"):
        return Unusable(path, "truncated or damaged: its index (the moov box) is missing or unreadable")
    if any(mark in head for mark in _PLAYLISTS):
        return Unusable(path, "not a video but a playlist, and playlists are never followed")
    if head.startswith(b"version https://git-lfs"):
        return Unusable(path, "not a video but a Git LFS pointer; run git lfs pull")
    return NotAVideo(path, UNKNOWN_FORMAT)


def video_stream(container: InputContainer, path: PathLike) -> VideoStream:
    """The main picture: not cover art, a thumbnail track, a preview or a motion photo's stills."""
    extras = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & extras]
    if not streams:
        raise NotAVideo(path, "no video stream" + (", only cover art" if container.streams.video else ""))
    if not (known := [stream for stream in streams if stream.codec_context is not None]):
        raise Unusable(path, "unsupported codec: there is no decoder for its video stream")
    counts = [_frame_count(container, stream) for stream in known]
    enough = min(max(counts) / 2, _MOST_STILLS)
    moving = [stream for stream, count in zip(known, counts, strict=True) if not count or count >= max(2, enough)]
    stream = max(moving or known, key=lambda s: (s.width * s.height, bool(s.disposition & Disposition.default)))
    check_size(path, stream.width, stream.height)
    if stream.duration and stream.time_base and container.format.name not in ("mpegts", "mpeg"):  # their clocks jump
        check_length(path, float(stream.duration * stream.time_base))
    return stream


def _frame_count(container: InputContainer, stream: VideoStream) -> int:
    """An estimate where the container states none, and 0 where there is nothing to go by."""
    seconds = (container.duration or 0) / av.time_base
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
    elif tag := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d\.\d+)", stream.metadata.get("DURATION", "")):  # Matroska
        seconds = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return stream.frames or round(seconds * (stream.average_rate or 0))


def _is_truncated(file: BinaryIO, size: int) -> bool:
    """By the container's own lengths, and False where it has none. The file's position is left anywhere.

    Demuxers end quietly where a file does, and declared frame counts are often wrong in whole files.
    """

    def read(at: int, count: int) -> bytes:
        file.seek(max(at, 0))
        return file.read(count)

    head = read(0, 1024)
    if head[4:8] in (b"ftyp", b"styp", b"moov", b"mdat", b"wide", b"free"):
        return _mp4(read, size)
    for magic, check in (
        (b"\x1aE\xdf\xa3", _matroska),
        (b"RIFF", _riff),
        (b"GIF8", _gif),
        (b"FLV", _flv),
        (b"OggS", _ogg),
        (b"0&\xb2u", _asf),
        (b"\x00\x00\x01\xba", _program_stream),
        (b"\x06\x0e\x2b\x34", _mxf),
        (b"DKIF", _ivf),
    ):
        if head.startswith(magic):
            return check(read, size)
    for packet, sync in ((188, 0), (192, 4), (204, 0)):  # transport streams: plain, camcorder, with error correction
        if head[sync::packet][:3] == b"GGG":
            return size % packet != 0
    return False


def _mp4(read: _ReadAt, size: int) -> bool:
    at, kind, has_fragments = 0, b"", False
    while at + 8 <= size:
        head = read(at, 16).ljust(16, b"\xff")
        length, kind, long_length = struct.unpack(">I4sQ", head)
        length = long_length if length == 1 else length
        if length < 8:  # 0 means "to the end"
            return False
        at += length
        has_fragments |= kind == b"moof"
        if at > size:
            # A plain file's mdat may overstate its length, so there the index decides. Anything else is a trailer.
            return kind in (b"moov", b"moof") or (kind == b"mdat" and has_fragments)
    return kind == b"moof"


def _matroska(read: _ReadAt, size: int) -> bool:
    at = 0
    while at < size:
        head = read(at, 12).ljust(12, b"\x80")
        id_bytes = 9 - head[0].bit_length()
        if id_bytes > 4 or (length_bytes := 9 - head[id_bytes].bit_length()) > 8:
            return False
        kind, unknown = int.from_bytes(head[:id_bytes]), (1 << 7 * length_bytes) - 1
        length = int.from_bytes(head[id_bytes : id_bytes + length_bytes]) & unknown
        at += id_bytes + length_bytes
        if length == unknown:  # a live recording: its children follow
            continue
        at += length
        if kind == _MATROSKA_SEGMENT and length:
            return at > size
        if at > size:
            return kind in _MATROSKA_PARTS
    return False


def _riff(read: _ReadAt, size: int) -> bool:
    at = 0
    while len(head := read(at, 8)) == 8 and head[:4] == b"RIFF":
        length = int.from_bytes(head[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            return False
        if at + 8 + length > size:
            return True
        at += 8 + length + length % 2
    return False


def _gif(read: _ReadAt, size: int) -> bool:
    def palette(flags: bytes) -> int:
        return 3 << (flags[0] & 7) + 1 if flags and flags[0] & 0x80 else 0

    at = 13 + palette(read(10, 1))
    while (kind := read(at, 1)) in (b"!", b","):
        at += 2 if kind == b"!" else 11 + palette(read(at + 9, 1))
        while (length := read(at, 1)) != b"\0":
            if not length:
                return True
            at += 1 + length[0]
        at += 1
    return not kind  # a whole file has a trailer


def _flv(read: _ReadAt, size: int) -> bool:
    at = 13
    while len(head := read(at, 4)) == 4 and head[0] & 0x1F in (8, 9, 18):
        at += 11 + int.from_bytes(head[1:]) + 4
    return at - 4 > size or 0 < len(head) < 4


def _ogg(read: _ReadAt, size: int) -> bool:
    at, ended = 0, False
    while len(head := read(at, 27)) == 27 and head[:4] == b"OggS":
        at += 27 + head[26] + sum(read(at + 27, head[26]))
        ended = bool(head[5] & 4)
    return at > size or not ended


def _asf(read: _ReadAt, size: int) -> bool:
    head = read(0, 65536)
    at = head.find(_ASF_FILE_PROPERTIES)
    if at < 0 or at + 92 > len(head) or head[at + 88] & 1:  # a broadcast declares no size
        return False
    return int.from_bytes(head[at + 40 : at + 48], "little") > size


def _program_stream(read: _ReadAt, size: int) -> bool:
    tail = read(size - 65536, 65536)
    at = tail.rfind(b"\x00\x00\x01\xba")
    if at < 0 or at + 14 > len(tail):
        return False
    at += 14 + (tail[at + 13] & 7) if tail[at + 4] >> 6 == 1 else 12  # MPEG-2's pack header, or MPEG-1's
    while tail[at : at + 3] == b"\x00\x00\x01" and tail[at + 3 : at + 4] > b"\xba":
        at += 6 + int.from_bytes(tail[at + 4 : at + 6])
    return at > len(tail)


def _mxf(read: _ReadAt, size: int) -> bool:
    at = 0
    while len(head := read(at, 25)) > 16 and head[:4] == b"\x06\x0e\x2b\x34":
        more = head[16] & 0x7F if head[16] & 0x80 else 0
        at += 17 + more + (int.from_bytes(head[17 : 17 + more]) if more else head[16])
    return at > size


def _ivf(read: _ReadAt, size: int) -> bool:
    at = 32
    while at < size:
        at += 12 + int.from_bytes(read(at, 4), "little")
    return at > size
