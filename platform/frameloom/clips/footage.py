"""A video on its way through a model's task. It is the same to the task whether it came from a file or from arrays."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..errors import UserError
from .cuts import thumbnail
from .retiming import ASSUMED_RATE

Planes = tuple[np.ndarray, ...]
"""A picture as C×H×W arrays of uint8 or uint16: RGB alone, or luma and then chroma, which may be smaller."""


class PixelFormat:
    """How pictures are held between reader and writer. Here as uint8 H×W×3; `media.planes` holds them as YUV."""

    peak = 255
    """The largest value in a plane."""
    pixel_aspect = Fraction(1)

    def aspect(self, height: int, width: int) -> float:
        """A picture's height over its width, as it is shown."""
        return float(height / (width * self.pixel_aspect))

    def conform(self, picture: Any) -> Any:
        """A picture from the reader, in this format."""
        return picture

    def thumbnail(self, picture: Any) -> np.ndarray:
        return thumbnail(picture)

    def luma(self, picture: Any) -> tuple[np.ndarray, int]:
        """H×W, and the number of levels from black to white."""
        return np.asarray(Image.fromarray(picture).convert("L")), 255

    def split(self, picture: Any, *, yuv: bool) -> Planes:
        """RGB, unless `yuv` is allowed and the picture is held that way."""
        return (picture.transpose(2, 0, 1),)

    def join(self, planes: Planes) -> Any:
        return np.stack(list(planes[0]), axis=-1)

    def to_rgb(self, picture: Any) -> np.ndarray:
        return picture

    def from_rgb(self, rgb: np.ndarray) -> Any:
        return rgb


RGB = PixelFormat()


@dataclass(frozen=True)
class Frame:
    """`np.asarray(frame)` is uint8 H×W×3. A frame that a task passes on reaches the encoder with its values intact."""

    picture: Any
    start: Fraction
    """When it comes, in seconds."""
    end: Fraction
    format: PixelFormat = RGB

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.format.to_rgb(self.picture), dtype, copy=copy or None)


class Footage:
    """A task's video input. This one is made of arrays; `inference.files` reads one from a file."""

    name, rate, has_clock = "the video", ASSUMED_RATE, False
    can_reread = False

    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        self._pictures = pictures
        self.length = len(pictures) if isinstance(pictures, Sized) else None
        """Its number of frames, or an estimate."""

    def __iter__(self) -> Iterator[Frame]:
        """Every frame, at its own time."""
        for number, picture in enumerate(self.at_rate(self.rate)):
            yield Frame(picture, number / self.rate, (number + 1) / self.rate)

    def at_rate(self, rate: Fraction | None) -> Iterator[np.ndarray]:
        """uint8 H×W×3 pictures, resampled to a constant rate. Without a rate, or a clock, every picture comes once."""
        return alike(self._pictures)

    def length_at(self, rate: Fraction) -> int | None:
        """About how many pictures `at_rate` gives."""
        return math.ceil(self.length * rate / self.rate) if self.length and self.has_clock else self.length

    def assume(self, rate: Fraction) -> None:
        """The rate of a video that has no clock."""
        if self.has_clock:
            raise UserError(f"--input-fps is for folders of frames; {self.name} has a frame rate of its own.")
        self.rate = rate


def as_rgb(picture: np.ndarray | Frame) -> np.ndarray:
    rgb = np.asarray(picture)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise UserError(f"Pictures must be uint8 H×W×3, not {rgb.dtype} of shape {rgb.shape}.")
    return rgb


def resized(picture: np.ndarray | Frame, size: tuple[int, int] | None, *, stretch: bool = False) -> np.ndarray:
    """Its largest central part of that shape, or all of it, scaled to that width and height. None leaves it."""
    rgb = as_rgb(picture)
    if size in (None, rgb.shape[1::-1]):
        return rgb
    assert size
    scale = Image.Image.resize if stretch else ImageOps.fit
    return np.asarray(scale(Image.fromarray(rgb), size, Image.Resampling.BICUBIC))


def forked(frames: Iterable[Frame], *, pictures: bool = True) -> tuple[Iterator[Frame], Iterator[Frame]]:
    """The frames twice. The second must lag, and without `pictures` it has only their times and formats.

    `tee` would keep up to 57 frames that both have passed.
    """
    held = deque[Frame]()

    def leading() -> Iterator[Frame]:
        for frame in frames:
            held.append(frame if pictures else replace(frame, picture=None))
            yield frame

    return leading(), iter(lambda: held.popleft() if held else None, None)


def alike(pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    shape = None
    for rgb in map(as_rgb, pictures):
        if (shape := shape or rgb.shape) != rgb.shape:
            raise UserError(f"The frames differ in shape: {shape} and {rgb.shape}.")
        yield rgb
    if shape is None:
        raise UserError("The video has no frames.")
