"""Finds the black bars that stand on two sides of a video's picture from its first frame to its last.

Bars are cropped before a frame is scaled, and so before the video has been seen. Most videos show in their first frame
whether they have any. The others are read again from the start when a later frame changes the verdict.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np

from . import colour
from .filters import Chains
from .fitting import Box

EVERY = 8  # frames
POINTS = 48  # that are looked at along each row and column
BLACK, LIT = 10, 20  # levels above black. A dark scene passes from one to the other slowly, and a bar's edge at once.
SPECKS = 0.03  # the share of a bar's line that may be brighter than black
STRAIGHT = 0.6  # the share of the picture's first line that some frame must light; shapes on black light less
RINGING = 16  # lines of a bar, next to the picture, that a codec may have stained


class BarsChanged(Exception):
    """The frames so far were cropped wrongly. Read the video again with the same `Bars`."""


class Bars:
    def __init__(self) -> None:
        self._axes: list[_Axis] = []
        self._convert = Chains()

    def __bool__(self) -> bool:
        return any(axis.picture for axis in self._axes)

    @property
    def picture(self) -> Box:
        (left, width), (top, height) = (axis.picture or (0, axis.length) for axis in self._axes)
        return Box(left, top, width, height)

    def name(self, *, swapped: bool) -> str:
        """Empty if there are none. `swapped` says that the stored rows are shown as columns."""
        across, down = (axis.picture for axis in self._axes[:: -1 if swapped else 1])
        return "windowbox" if across and down else "pillarbox" if across else "letterbox" if down else ""

    def watch(self, frames: Iterable[tuple[float, av.VideoFrame]]) -> Iterator[tuple[float, av.VideoFrame]]:
        for number, (time, frame) in enumerate(frames):
            across, down = self._axes = self._axes or [_Axis(frame.width), _Axis(frame.height)]
            before = across.picture, down.picture
            if (frame.width, frame.height) != (across.length, down.length):
                across.rule_out()
                down.rule_out()
            elif number % EVERY == 0 and (across.is_open or down.is_open):
                with contextlib.suppress(av.FFmpegError):  # pixels that cannot be converted are refused later
                    self._look_at(frame)
            if number and before != (across.picture, down.picture):
                raise BarsChanged
            yield time, frame

    def _look_at(self, frame: av.VideoFrame) -> None:
        form, bits = frame.format, frame.format.components[0].bits
        if form.name.startswith("yuv") and form.is_planar and not form.is_big_endian:
            plane: Any = frame.planes[0]
            pixels = np.frombuffer(plane, "u1" if bits == 8 else "<u2").reshape(frame.height, -1)[:, : frame.width]
            black, level = 16 * (frame.color_range != colour.FULL), 1 << bits - 8
        else:
            rgb = frame if form.name == "rgb24" else self._convert(frame, "scale", "format=rgb24")
            pixels, black, level = rgb.to_ndarray()[..., 1], 0, 1
        for axis, lines in zip(self._axes, (pixels, pixels.T), strict=True):
            if axis.is_open:
                axis.add(lines[:: max(1, len(lines) // POINTS)], (black + BLACK) * level, (black + LIT) * level)


class _Axis:
    """The rows or the columns of a video."""

    def __init__(self, length: int) -> None:
        self.length, self.is_open = length, True
        self.picture: tuple[int, int] | None = None
        """Its first line and its number of lines, if it lies between bars."""
        self._is_black, self._was_lit = np.ones(length, bool), np.zeros(length, bool)

    def rule_out(self) -> None:
        self.is_open, self.picture = False, None

    def add(self, points: np.ndarray, black: int, lit: int) -> None:
        """`points` has a column for each line."""
        self._is_black &= (points > black).sum(axis=0, dtype=np.uint8) <= SPECKS * len(points)
        if self._is_black.all():
            return
        clean = int(self._is_black.argmin()), int(self._is_black[::-1].argmin())
        if not all(clean):
            self.rule_out()
            return
        slack = min(RINGING, self.length // 12)
        if self.picture:
            first, lines = self.picture
            if first > clean[0] + slack + 1 or self.length - first - lines > clean[1] + slack + 1:
                self.rule_out()
            return
        self._was_lit |= (points > lit).sum(axis=0, dtype=np.uint8) >= STRAIGHT * len(points)
        bars = int(self._was_lit.argmax()), int(self._was_lit[::-1].argmax())
        is_sharp = all(0 <= bar - own <= slack for bar, own in zip(bars, clean, strict=True))
        first, stop = bars[0] + bars[0] % 2, (self.length - bars[1]) // 2 * 2  # pairs of lines share their colour
        if is_sharp and max(bars) <= 2 * min(bars) and stop - first >= self.length / 5:
            self.picture = first, stop - first
