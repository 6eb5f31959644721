"""H.264 in MP4 or Matroska, with exact times, colour tags and the other tracks of the original."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import PictureType

from .original import Original
from .tracks import Tracks

CONTAINERS = {".mp4": ("mp4", {"movflags": "+faststart"}), ".mkv": ("matroska", {})}
CRF = 17
PRESET = "veryfast"
REPEATABLE = {"x264-params": "cpu-independent=1"}
"""Without it, on a CPU with AVX-512, the same frames give a slightly different file from one time to the next."""
MIN_TICKS_PER_SECOND = 10_000


@dataclass(frozen=True)
class MovieOptions:
    crf: int = CRF
    """0 is lossless."""
    pixel_aspect: Fraction = Fraction(1)
    original: Original | None = None
    b_frames: bool = True
    """They save space, but a track that has them and ends on a long frame states too short a duration."""


@contextmanager
def open_movie(
    path: Path, rate: Fraction, options: MovieOptions, ending: str = ".mp4"
) -> Iterator[Callable[[av.VideoFrame, Fraction, Fraction], None]]:
    """Gives a function that takes a frame (see `planes.Yuv`) and the seconds at which it comes and goes."""
    tick = Fraction(1, rate.numerator * math.ceil(MIN_TICKS_PER_SECOND / rate.numerator))
    quality = {"crf": str(options.crf)} if options.crf else {"qp": "0"}  # at 10 bits, CRF 0 is not lossless
    kind, settings = CONTAINERS[ending]
    with av.open(str(path), "w", format=kind, container_options=settings) as container:
        stream = container.add_stream("libx264", rate, options={"preset": PRESET, **REPEATABLE, **quality})
        codec = stream.codec_context
        codec.time_base = stream.time_base = tick
        if not options.b_frames:
            codec.max_b_frames = 0
        codec.thread_type = "FRAME"
        codec.sample_aspect_ratio = options.pixel_aspect
        durations: dict[int | None, int] = {}
        earliest, finish = 0, Fraction(0)

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)

        def write(frame: av.VideoFrame, start: Fraction, end: Fraction) -> None:
            nonlocal earliest, finish
            if not codec.is_open:
                codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
                codec.colorspace, codec.color_range = frame.colorspace, frame.color_range
                codec.color_trc, codec.color_primaries = frame.color_trc, frame.color_primaries
            pts = max(earliest, round(start / tick))
            earliest, durations[pts] = pts + 1, max(1, round(end / tick) - pts)
            # A decoded frame's type would be taken as an order to the encoder.
            frame.pts, frame.time_base, frame.pict_type = pts, tick, PictureType.NONE
            encode(frame)
            finish = end
            tracks.copy_until(start)

        with Tracks(options.original, stream) as tracks:
            yield write
            if codec.is_open:
                encode(None)
                tracks.copy_until(finish, is_end=True)
