"""The one way to open a video file: as itself, never as a playlist that names other files or URLs."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from .limits import MAX_PIXELS, UNKNOWN_FORMAT, NotAVideo, PathLike, Unusable, check_length, check_size
from .truncation import is_truncated

# Formats that hold their own data. The sound-only ones are here so that they are refused for what they lack.
DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,wtv,gxf,swf,ivf,gif,apng,yuv4mpegpipe,dhav,cine,ser,"
    "h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,h263,dnxhd,dirac,mjpeg,mpjpeg,jpeg_pipe,mp3,wav,flac,aac,ac3"
)
_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_TRUNCATED = "truncated: the file ends before its container does"
_MOST_STILLS = 30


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
        if is_truncated(file, size):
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
