"""H.264 in MP4, with exact times, colour tags and, where there is one, the source's sound."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import PictureType

from .sound import Sound, SoundTracks

CRF = 17
PRESET = "veryfast"
MIN_TICKS_PER_SECOND = 10_000


@dataclass(frozen=True)
class Mp4Options:
    crf: int = CRF
    """0 is lossless."""
    pixel_aspect: Fraction = Fraction(1)
    sound: Sound | None = None
    b_frames: bool = True
    """They save space, but a track that has them and ends on a long frame states too short a duration."""


@contextmanager
def open_mp4(
    path: Path, rate: Fraction, options: Mp4Options
) -> Iterator[Callable[[av.VideoFrame, Fraction, Fraction], None]]:
    """Gives a function that takes a frame (see `planes.Yuv`) and the seconds at which it comes and goes."""
    tick = Fraction(1, rate.numerator * math.ceil(MIN_TICKS_PER_SECOND / rate.numerator))
    quality = {"crf": str(options.crf)} if options.crf else {"qp": "0"}  # at 10 bits, CRF 0 is not lossless
    with av.open(str(path), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", rate, options={"preset": PRESET, **quality})
        codec = stream.codec_context
        codec.time_base = stream.time_base = tick
        if not options.b_frames:
            codec.max_b_frames = 0
        codec.thread_type = "FRAME"
        codec.sample_aspect_ratio = options.pixel_aspect
        durations: dict[int | None, int] = {}
        earliest, ending = 0, Fraction(0)

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)

        def write(frame: av.VideoFrame, start: Fraction, end: Fraction) -> None:
            nonlocal earliest, ending
            if not codec.is_open:
                codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
                codec.colorspace, codec.color_range = frame.colorspace, frame.color_range
                codec.color_trc, codec.color_primaries = frame.color_trc, frame.color_primaries
            pts = max(earliest, round(start / tick))
            earliest, durations[pts] = pts + 1, max(1, round(end / tick) - pts)
            # A decoded frame's type would be taken as an order to the encoder.
            frame.pts, frame.time_base, frame.pict_type = pts, tick, PictureType.NONE
            encode(frame)
            ending = end
            tracks.copy_until(start)

        with SoundTracks(options.sound, container) as tracks:
            yield write
            if codec.is_open:
                encode(None)
                tracks.copy_until(ending, is_end=True)
