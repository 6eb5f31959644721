"""Writes pictures and clips, a frame at a time. The output's ending picks the format."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, PngImagePlugin

from ..clips.footage import RGB, Frame
from ..clips.retiming import parse_rate
from .limits import check_made
from .movie import MovieOptions, open_movie
from .original import Original
from .outputs import FOLDER, MOVIES, SOFTWARE, check_output, ending_of, staged
from .planes import Yuv, rgb_frame

log = logging.getLogger(__name__)
Write = Callable[[np.ndarray, Fraction, Fraction], None]
"""Takes uint8 H×W×3 RGB, and the seconds at which it comes and goes."""
GIF_TICK = Fraction(1, 100)
GIF_MIN_TICKS = 2
"""Browsers and FFmpeg show a frame with a shorter delay for ten ticks."""


def write_image(path: str | Path, rgb: np.ndarray) -> None:
    """uint8 H×W×3, in the format that the ending names."""
    with staged(path) as draft:
        Image.fromarray(rgb).save(draft)


def write_clip(
    out: str, pictures: Iterable[np.ndarray], fps: float | Fraction, original: Original | None = None
) -> int:
    """uint8 H×W×3 pictures at a constant rate. Returns their number. Only a movie takes from `original`."""
    rate = parse_rate(fps)
    frames = (Frame(picture, number / rate, (number + 1) / rate) for number, picture in enumerate(pictures))
    return write_frames(out, frames, rate, MovieOptions(original=original))[0]


def write_frames(out: str, frames: Iterable[Frame], rate: Fraction, movie: MovieOptions) -> tuple[int, Fraction]:
    """`rate` is nominal: each frame brings its own times. Returns their number, and when the last one goes."""
    check_output(out)
    sinks: dict[str, Any] = {".gif": _gif, ".npy": _npy, FOLDER: _pngs}
    sinks |= {ending: partial(_movie, options=movie, ending=ending) for ending in MOVIES}
    count, shapes = 0, set()
    with staged(out) as draft, sinks[ending_of(out)](draft, rate) as write:
        for count, frame in enumerate(frames, 1):
            check_made(count)
            if frame.format is RGB:
                shapes.add(shape := frame.picture.shape)
                if frame.picture.dtype != np.uint8 or shape[2:] != (3,) or len(shapes) > 1:
                    raise ValueError(f"Frames must be uint8 H×W×3 of one size, not {frame.picture.dtype} {shape}.")
            write(frame.picture, frame.start, frame.end)
        if not count:
            raise ValueError("There are no frames to write.")
    return count, frame.end


@contextmanager
def _movie(path: Path, rate: Fraction, options: MovieOptions, ending: str) -> Iterator[Write]:
    """It also takes PyAV's frames, as `Yuv` holds them."""
    yuv = None

    def write(picture: Any, start: Fraction, end: Fraction) -> None:
        nonlocal yuv
        if isinstance(picture, np.ndarray):
            yuv = yuv or Yuv(rgb_frame(picture))
            picture = yuv.conform(rgb_frame(picture))
        write_frame(picture, start, end)

    with open_movie(path, rate, options, ending) as write_frame:
        yield write


@contextmanager
def _gif(path: Path, rate: Fraction) -> Iterator[Write]:
    """Each frame has its own palette. One whose time has passed before its turn comes is left out."""
    with av.open(str(path), "w", format="gif") as container:
        stream = container.add_stream("gif", rate)
        codec, earliest, left_out = stream.codec_context, 0, 0
        codec.time_base, codec.pix_fmt = GIF_TICK, "pal8"

        def write(rgb: np.ndarray, start: Fraction, end: Fraction) -> None:
            nonlocal earliest, left_out
            if codec.is_open and round(end / GIF_TICK) <= earliest:
                left_out += 1
                return
            if not codec.is_open:
                codec.height, codec.width = rgb.shape[:2]
            image = Image.fromarray(rgb).quantize(256)
            palette = np.full((256, 4), 255, np.uint8)
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            palette[: len(colours), 1:] = colours
            frame = av.VideoFrame.from_ndarray((np.array(image), palette), format="pal8")  # type: ignore[arg-type]
            pts = max(earliest, round(start / GIF_TICK))
            frame.pts, frame.time_base, earliest = pts, GIF_TICK, pts + GIF_MIN_TICKS
            for packet in stream.encode(frame):  # this encoder holds nothing back
                packet.duration = max(GIF_MIN_TICKS, round(end / GIF_TICK) - pts)
                container.mux(packet)

        yield write
    if left_out:
        log.warning("A GIF shows at most 50 frames a second, so it leaves out %d to keep its length.", left_out)


@contextmanager
def _npy(path: Path, rate: Fraction) -> Iterator[Write]:
    """NumPy pads its header so that the first axis can grow, so the count is filled in at the end."""
    count = 0
    shape: tuple[int, ...] = ()

    def header() -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})

    def write(rgb: np.ndarray, start: Fraction, end: Fraction) -> None:
        nonlocal count, shape
        if not count:
            shape = rgb.shape
            header()
        file.write(rgb.tobytes())
        count += 1

    with path.open("wb") as file:
        yield write
        file.seek(0)
        header()


@contextmanager
def _pngs(path: Path, rate: Fraction) -> Iterator[Write]:
    path.mkdir()
    maker = PngImagePlugin.PngInfo()
    maker.add_text("Software", SOFTWARE)
    count = 0

    def write(rgb: np.ndarray, start: Fraction, end: Fraction) -> None:
        nonlocal count
        Image.fromarray(rgb).save(path / f"{count:06d}.png", pnginfo=maker, compress_level=1)
        count += 1

    yield write
