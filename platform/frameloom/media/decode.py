"""Video files: decoded once, in order, with their timestamps mended and their fields joined."""

import itertools
import math
import statistics
import struct
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer

from . import colour
from .container import video_stream
from .filters import Chain, Chains, is_deep, layout
from .limits import PathLike, Unusable, check_length, check_size
from .video import SCALER, Orientation, Video

# Recordings of a running stream: they may begin between key frames, and their clocks may jump.
_BROADCASTS = ("mpegts", "mpeg", "h264", "hevc", "mpegvideo")
_CLOCK_JUMP_SECONDS = 10
_FRAMES_TO_MEASURE_RATE = 5
_WEBM_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore the transparency


class VideoFile(Video):
    """`stream` and `container` are PyAV's. A frame's `pts` stays on the container's clock, in `time_base` units."""

    def __init__(self, path: PathLike, container: InputContainer, threads: int) -> None:
        self.path, self.container = path, container
        self.stream = stream = video_stream(container, path)
        self.time_base = stream.time_base or Fraction(1, 90000)
        self._is_broadcast = container.format.name in _BROADCASTS
        stream.codec_context.thread_count = threads
        stream.codec_context.thread_type = "AUTO"
        self._aspects: dict[tuple[int, int], Fraction] = {}
        self._filtered = Chains()

        frames = self._decoded()
        head = list(itertools.islice(frames, 1))
        if not head:
            raise Unusable(path, "no frame of its video stream can be decoded")
        first = head[0]
        self.start = (self._stamp(first) or 0) * self.time_base
        """When the first frame comes, in seconds on the container's clock."""
        self.orientation = self._orientation(first)
        self.pixel_aspect = 1 / self._pixel_aspect(first) if self.orientation.swap else self._pixel_aspect(first)
        """Of the frames that `pictures` gives."""
        shown = (max(1, round(first.width * self._pixel_aspect(first))), first.height)
        self.width, self.height = self.orientation.turned(shown)
        check_size(path, self.width, self.height)

        self.rate = stream.guessed_rate or stream.average_rate or Fraction(25)
        if self.rate >= 1000 or first.interlaced_frame:  # the clock's rate or the fields' may stand in the header
            head += itertools.islice(frames, _FRAMES_TO_MEASURE_RATE)
            stamps = [frame.best_effort_timestamp for frame in head if frame.best_effort_timestamp is not None]
            if gaps := [b - a for a, b in itertools.pairwise(stamps) if b > a]:
                measured = 1 / (statistics.median_low(gaps) * self.time_base)
                if measured < self.rate * 0.6:
                    self.rate = measured if self.rate >= 1000 else self.rate / 2
        seconds = float(stream.duration * self.time_base) if stream.duration else (container.duration or 0) / 1e6
        self.length = round(seconds * self.rate) or None
        self._frames = itertools.chain(head, frames)

    def _pixel_aspect(self, frame: av.VideoFrame) -> Fraction:
        return self._aspects[frame.width, frame.height]

    def _stored(self) -> Iterator[tuple[float, av.VideoFrame]]:
        start = None
        for frame in _deinterlaced(self._clocked(self._frames)):
            assert frame.pts is not None
            start = frame.pts if start is None else start
            time = (frame.pts - start) * self.time_base.numerator / self.time_base.denominator
            check_length(self.path, time)
            if self.container.format.name == "gif" and frame.duration:
                self.end = time + float(frame.duration * self.time_base)
            yield time, frame

    def _packets(self) -> Iterator[av.Packet]:
        recent: deque[av.Packet] = deque(maxlen=3)
        for packet in self.container.demux(self.stream):
            if packet.size:
                recent.append(packet)
            elif packet.dts is not None:  # a skipped frame, which would end the decoder
                continue
            # Transport streams also flag the harmless seam between two joined recordings, where no time is missing.
            if self._lost_time(recent) if self._is_broadcast else packet.is_corrupt:
                raise Unusable(self.path, f"truncated or damaged: data is missing near byte {recent[-1].pos}")
            yield packet
        is_y4m = self.container.format.name == "yuv4mpegpipe"  # it declares no length, and drops a partial frame
        if is_y4m and recent and (recent[-1].pos or 0) + recent[-1].size + len("FRAME\n") < (self.container.size or 0):
            raise Unusable(self.path, "truncated: the file ends within a frame")

    def _lost_time(self, recent: deque[av.Packet]) -> bool:
        if len(recent) < 2 or not any(packet.is_corrupt for packet in recent):
            return False
        before, last = recent[-2], recent[-1]
        if before.dts is None or last.dts is None or not before.duration:
            return False
        return 2.5 * before.duration < last.dts - before.dts < _CLOCK_JUMP_SECONDS / self.time_base

    def _decoded(self) -> Iterator[av.VideoFrame]:
        count, codec = 0, self.stream.codec_context
        declared, in_codec = self.stream.sample_aspect_ratio, codec.sample_aspect_ratio
        has_alpha = {key.lower(): value for key, value in self.stream.metadata.items()}.get("alpha_mode") == "1"
        name = _WEBM_ALPHA_DECODERS.get(codec.name) if has_alpha else None
        alpha_decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r")) if name else None
        mattes: deque[av.VideoFrame] = deque()
        try:
            for packet in self._packets():
                try:
                    frames = self.stream.decode(packet)
                    mattes += alpha_decoder.decode(packet) if alpha_decoder else []
                except av.InvalidDataError:
                    if count or not self._is_broadcast:
                        raise
                    continue
                for frame in frames:
                    if frame.is_corrupt:
                        if count or not self._is_broadcast:
                            raise Unusable(self.path, f"truncated or damaged: frame {count} is incomplete")
                        continue
                    if (frame.width, frame.height) not in self._aspects:
                        check_size(self.path, frame.width, frame.height)
                        changed = self._aspects and codec.sample_aspect_ratio != in_codec
                        aspect = codec.sample_aspect_ratio if changed else declared or codec.sample_aspect_ratio
                        self._aspects[frame.width, frame.height] = aspect or Fraction(1)
                    self._tag(frame, is_first=not count)
                    count += 1
                    yield self._composited(self._full_grey(frame), mattes.popleft() if mattes else frame)
        except av.FFmpegError as error:
            raise Unusable(self.path, f"truncated or damaged after frame {count}: {error.strerror}") from None

    def _tag(self, frame: av.VideoFrame, is_first: bool) -> None:
        name = colour.UNSUPPORTED_MATRICES.get(frame.colorspace)
        if is_first and frame.color_trc == colour.UNSPECIFIED and "DOVI_RPU_BUFFER" in _side_data(frame):
            name = "Dolby Vision HDR"  # profile 5, which has no ordinary base layer
        if name:
            raise Unusable(self.path, f"its colours are {name}, which is not supported")
        colour.resolve(frame)

    def _full_grey(self, frame: av.VideoFrame) -> av.VideoFrame:
        """FFmpeg's scaler takes all grey for full range, whatever its tag says."""
        if not frame.format.name.startswith("gray") or frame.color_range != colour.LIMITED:
            return frame
        # These call untagged grey limited, and expanding what is already full would clip it.
        if self.stream.codec_context.codec.canonical_name not in ("hevc", "vvc", "av1"):
            frame = self._filtered(frame, "lut=c0=(val-maxval*16/255)*255/219+0.5")
        frame.color_range = colour.FULL
        return frame

    def _composited(self, frame: av.VideoFrame, matte: av.VideoFrame) -> av.VideoFrame:
        """`frame` over white, by the alpha of `matte`. An opaque frame keeps its values."""
        if not (matte.format.has_palette or any(component.is_alpha for component in matte.format.components)):
            return frame
        unpack = [] if matte.format.is_planar else ["scale", "format=rgba"]  # a palette has no plane to extract
        extract = [*unpack, "alphaextract", f"scale={SCALER}:sws_dither=none", "format=gray"]
        alpha = self._filtered(matte, *extract).to_ndarray()
        # Screen recorders fill the fourth byte of an AVI's pixels with zeros.
        is_padding = self.container.format.name == "avi" and self.stream.codec_context.name == "rawvideo"
        if alpha.min() == 255 or (is_padding and not alpha.any()):
            return frame
        form, kind = ("rgb48le", np.uint16) if is_deep(frame) else ("rgb24", np.uint8)
        shown = self._filtered(frame, f"scale={SCALER}", f"format={form}")
        plane: Any = shown.planes[0]
        rows = np.frombuffer(plane, kind).reshape(shown.height, -1)[:, : 3 * shown.width]
        rows[:] = colour.over_white(rows.reshape(*alpha.shape, 3), alpha).reshape(rows.shape)
        colour.resolve(shown)
        return shown

    def _orientation(self, frame: av.VideoFrame) -> Orientation:
        matrix = _side_data(frame).get("DISPLAYMATRIX")
        if matrix is None:
            return Orientation()
        a, b, _, c, d, *_ = struct.unpack("=9i", matrix)  # x' = a·x + c·y, y' = b·x + d·y
        if 1 < math.degrees(math.atan2(b, a)) % 90 < 89:
            raise Unusable(self.path, "its display rotation is not a multiple of 90°")
        return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)

    def _stamp(self, frame: av.VideoFrame) -> int | None:
        """AVI stores no presentation times, and guessed ones jump."""
        return frame.dts if self.container.format.name == "avi" else frame.best_effort_timestamp

    def _clocked(self, frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Gives every frame a timestamp later than the one before."""
        second = 1 / self.time_base
        step = max(1, round(second / self.rate))
        last, shift = None, 0
        for frame in frames:
            stamp = self._stamp(frame)
            if last is None:
                now = stamp or 0
            elif stamp is None:
                now = last + step
            else:
                now = stamp + shift
                if now < last - step or (self._is_broadcast and now > last + _CLOCK_JUMP_SECONDS * second):
                    shift += last + step - now
                    now = last + step
                now = max(now, last + 1)
            frame.pts, frame.time_base, last = now, self.time_base, now
            yield frame


def _side_data(frame: av.VideoFrame) -> dict[str, bytes]:
    return {getattr(kind, "name", ""): bytes(data) for kind, data in frame.side_data.items()}


def _deinterlaced(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One picture for each frame, from its first field's instant."""
    for _, run in itertools.groupby(frames, layout):
        chain = None
        clocks: deque[tuple[int | None, Fraction | None]] = deque()  # the filter changes the time base
        for frame in itertools.chain(run, [None]):
            if chain is None and frame is not None and frame.interlaced_frame and frame.height >= 8:
                chain = Chain(frame, ["bwdif=mode=send_frame:deint=interlaced"])
            if chain is None:
                yield from [] if frame is None else [frame]
                continue
            if frame is not None:
                clocks.append((frame.pts, frame.time_base))
            for whole in chain.feed(frame):
                whole.pts, whole.time_base = clocks.popleft()
                yield whole
