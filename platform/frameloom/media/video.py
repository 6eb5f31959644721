"""What every kind of video offers: its frames as they are meant to be shown."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import av
import numpy as np

from . import colour
from .bars import Bars
from .filters import Chain, is_deep, layout
from .fitting import CENTRE, Box, Fit, FrameSize, Placement, Point, place
from .limits import PathLike, Unusable, check_length

T = TypeVar("T")
# Without the last two flags, colours come out up to three levels dark and chroma is blocky.
SCALER = "flags=bicubic+accurate_rnd+full_chroma_int"


@dataclass(frozen=True)
class Orientation:
    """From stored to shown: first swap rows with columns, then flip."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def filters(self) -> list[str]:
        steps = (("transpose=cclock_flip", self.swap), ("hflip", self.flip_x), ("vflip", self.flip_y))
        return [name for name, wanted in steps if wanted]

    def turned(self, size: FrameSize) -> FrameSize:
        return (size[1], size[0]) if self.swap else size

    def shown(self, point: Point) -> Point:
        return self._flipped((point[1], point[0]) if self.swap else point)

    def stored(self, point: Point) -> Point:
        x, y = self._flipped(point)
        return (y, x) if self.swap else (x, y)

    def _flipped(self, point: Point) -> Point:
        return 1 - point[0] if self.flip_x else point[0], 1 - point[1] if self.flip_y else point[1]


class Video(ABC):
    """Read once, in order, through `frames` or `pictures`. Damage met on the way raises `Unusable`."""

    path: PathLike
    width: int
    """As shown: upright, with square pixels."""
    height: int
    rate: Fraction
    """Nominal frames per second. The times that come with the frames are the truth."""
    timed: bool = True
    """False for pictures, which have no clock: their rate is an assumption."""
    length: int | None = None
    """An estimate of the number of frames, for progress bars."""
    end: float | None = None
    """Seconds at which the latest frame read goes, if the video is an animation: those may rest on their last."""
    orientation: Orientation = Orientation()
    region: tuple[float, ...] = (0, 0, 1, 1)
    """Left, top, width and height of the latest of `frames`, as fractions of the whole picture."""

    @abstractmethod
    def _stored(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Progressive frames with every colour tag filled in, not yet turned."""

    def _pixel_aspect(self, frame: av.VideoFrame) -> Fraction:
        return Fraction(1)

    def pictures(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """(seconds from the first frame, upright frame), with the stored values, pixel format and pixel aspect."""
        counter = itertools.count(1)
        for _, run in itertools.groupby(self._stored(), lambda pair: layout(pair[1])):
            chain = None
            for time, frame in run:
                check_length(self.path, time, next(counter))
                if self.orientation.filters():
                    # vflip leaves rows in backward order in memory, which the copy mends.
                    turn = [*_unshared(frame, 0, 0, frame.width, frame.height), *self.orientation.filters()]
                    chain = chain or Chain(frame, [*turn, "copy"])
                    frame = chain(frame)
                yield time, frame

    def frames(
        self,
        size: FrameSize | None = None,
        fit: Fit = "crop",
        fps: float | Fraction | None = None,
        *,
        crop_at: Point = CENTRE,
        bars: Bars | None = None,
    ) -> Iterator[tuple[float, np.ndarray]]:
        """(seconds from the first frame, uint8 H×W×3 RGB). `size` is width and height.

        `fps` resamples by timestamp. Pictures have none, so they are all kept, and `fps` becomes their rate.
        With `bars`, black bars are cropped before the rest is fitted, and `BarsChanged` may be raised.
        """
        stored = self._stored() if bars is None else bars.watch(self._stored())
        if fps and self.timed:
            stored = resample(stored, float(fps), float(self.rate), lambda: self.end)
        elif fps:
            stored = ((number / float(fps), frame) for number, (_, frame) in enumerate(stored))
        chain, built_for = None, None
        for count, (time, frame) in enumerate(stored, 1):
            check_length(self.path, time, count)
            try:
                if chain is None or layout(frame) != built_for:
                    built_for = layout(frame)
                    chain = Chain(frame, self._to_rgb(frame, self._place(frame, size, fit, crop_at, bars)))
                rgb = chain(frame).to_ndarray()
            except av.FFmpegError:
                raise Unusable(self.path, f"its {frame.format.name} pixels cannot be converted to RGB") from None
            if colour.needs_mapping(frame):
                rgb = colour.to_sdr(rgb, frame.color_trc, frame.color_primaries)
            yield time, np.ascontiguousarray(rgb)

    def _place(
        self, frame: av.VideoFrame, size: FrameSize | None, fit: Fit, crop_at: Point, bars: Bars | None
    ) -> Placement:
        """Before the frame is turned. Sets `region`."""
        aspect, turn = self._pixel_aspect(frame), self.orientation
        picture = Box(0, 0, frame.width, frame.height)
        if bars:
            picture = bars.picture
            size = size or turn.turned((max(1, round(picture.width * aspect)), picture.height))
        placed = place(picture, aspect, turn.turned(size or (self.width, self.height)), fit, turn.stored(crop_at))
        xs, ys = zip(*map(turn.shown, placed.edges((frame.width, frame.height))), strict=True)
        self.region = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
        return placed

    def _to_rgb(self, frame: av.VideoFrame, placed: Placement) -> list[str]:
        """Crops and shrinks first, so that everything after works on few pixels."""
        kept, filled, size = placed
        filters = []
        if kept[2:] != (frame.width, frame.height):
            filters += [*_unshared(frame, *kept), f"crop={kept.width}:{kept.height}:{kept.left}:{kept.top}:exact=1"]
        filters.append(f"scale={filled.width}:{filled.height}:{SCALER}")
        # The scaler writes planar RGB with SIMD and packed RGB without: the detour halves the time.
        filters += ["format=rgb48le"] if colour.needs_mapping(frame) else ["format=gbrp", "scale", "format=rgb24"]
        if filled[2:] != size:
            filters.append(f"pad={size[0]}:{size[1]}:{filled.left}:{filled.top}")
        return [*filters, *self.orientation.filters(), *(["copy"] if self.orientation.flip_y else [])]


def _unshared(frame: av.VideoFrame, left: int, top: int, width: int, height: int) -> list[str]:
    """Filters that give each pixel its own colour, if the region's edges would part pixels that share one.

    FFmpeg's crop would otherwise shift the chroma, swap U with V, or begin in the middle of a 16-bit sample.
    """
    form = frame.format
    across, down = (2, 2) if form.is_bayer else (4 // form.chroma_width(4), 4 // form.chroma_height(4))
    if not (left % across or width % across or top % down or height % down):
        return []
    return [f"scale={SCALER}", f"format={'gbrp' if form.is_rgb else 'yuv444p'}{'16le' if is_deep(frame) else ''}"]


def resample(
    timed: Iterable[tuple[float, T]], fps: float, rate: float, end: Callable[[], float | None] = lambda: None
) -> Iterator[tuple[float, T]]:
    """At each tick of `fps`, the item on show. One that is due within half a frame counts, as clocks jitter."""
    slack = 0.49 / max(fps, rate)
    tick, shown = 0, None
    for time, item in timed:
        while shown and tick / fps + slack < time:
            yield tick / fps, shown[1]
            tick += 1
        shown = (time, item)
    while shown and (tick == 0 or tick / fps + slack < (end() or shown[0] + 1 / rate)):
        yield tick / fps, shown[1]
        tick += 1
