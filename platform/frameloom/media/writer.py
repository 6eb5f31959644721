"""Writes pictures and clips, a frame at a time. The output's ending picks the format."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, PngImagePlugin

from ..errors import UserError
from .outputs import FOLDER, SOFTWARE, check_output, ending_of, staged

__all__ = ["check_output", "write_clip", "write_image"]

log = logging.getLogger(__name__)
Write = Callable[[np.ndarray], None]
H264 = {"crf": "17", "preset": "veryfast"}
GIF_TICK = Fraction(1, 100)


def write_image(path: str | Path, rgb: np.ndarray) -> None:
    """uint8 H×W×3, in the format that the ending names."""
    with staged(path) as partial:
        Image.fromarray(rgb).save(partial)


def write_clip(out: str, frames: Iterable[np.ndarray], fps: float | Fraction) -> int:
    """Frames are uint8 H×W×3, all of one size. Returns their number."""
    if not 0 < fps <= 1000:
        raise UserError(f"The frame rate must be above 0 and at most 1000, not {fps}.")
    check_output(out)
    sink = {".mp4": _mp4, ".gif": _gif, ".npy": _npy, FOLDER: _pngs}[ending_of(out)]
    count = 0
    with staged(out) as partial, sink(partial, Fraction(fps).limit_denominator(1001)) as write:
        for frame in frames:
            write(frame)
            count += 1
        if not count:
            raise ValueError("There are no frames to write.")
    return count


@contextmanager
def _mp4(path: Path, rate: Fraction) -> Iterator[Write]:
    with av.open(str(path), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", rate, options=H264)
        codec, count = stream.codec_context, 0

        def write(rgb: np.ndarray) -> None:
            nonlocal count
            if not count:
                codec.height, codec.width = rgb.shape[:2]
                codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
                codec.colorspace = codec.color_range = codec.color_primaries = codec.color_trc = 1
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame = frame.reformat(format=codec.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG")
            frame.pts, frame.time_base = count, 1 / rate
            container.mux(stream.encode(frame))
            count += 1

        yield write
        container.mux(stream.encode())


@contextmanager
def _gif(path: Path, rate: Fraction) -> Iterator[Write]:
    with av.open(str(path), "w", format="gif") as container:
        stream = container.add_stream("gif", rate)
        codec, count = stream.codec_context, 0

        def write(rgb: np.ndarray) -> None:
            nonlocal count
            if not count:
                codec.height, codec.width = rgb.shape[:2]
                codec.pix_fmt = "pal8"
            image = Image.fromarray(rgb).quantize(256)
            palette = np.full((256, 4), 255, np.uint8)
            colours = np.reshape(image.getpalette(), (-1, 3))
            palette[: len(colours), 1:] = colours
            frame = av.VideoFrame.from_ndarray((np.array(image), palette), format="pal8")
            frame.pts, frame.time_base = count, 1 / rate
            container.mux(stream.encode(frame))
            count += 1

        yield write
        container.mux(stream.encode())


@contextmanager
def _npy(path: Path, rate: Fraction) -> Iterator[Write]:
    """NumPy pads its header so that the first axis can grow, so the count is filled in at the end."""
    count, shape = 0, ()

    def header() -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})

    def write(rgb: np.ndarray) -> None:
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

    def write(rgb: np.ndarray) -> None:
        nonlocal count
        Image.fromarray(rgb).save(path / f"{count:06d}.png", pnginfo=maker, compress_level=1)
        count += 1

    yield write
