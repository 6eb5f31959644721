"""Where a picture of one shape goes in a frame of another."""

from fractions import Fraction
from typing import Literal, NamedTuple

Fit = Literal["crop", "pad", "stretch"]
FrameSize = tuple[int, int]
Point = tuple[float, float]
"""Fractions, from the left and from the top."""
CENTRE = (0.5, 0.5)


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Placement(NamedTuple):
    """The region `kept` of the source is scaled to fill the region `filled` of a frame of `size`."""

    kept: Box
    filled: Box
    size: FrameSize

    def edges(self, source: FrameSize) -> tuple[Point, Point]:
        """The frame's top left and bottom right corners in the source. Those of a padded frame lie outside it."""

        def at(axis: int, pixel: int) -> float:
            zoom = self.kept[axis + 2] / self.filled[axis + 2]
            return (self.kept[axis] + (pixel - self.filled[axis]) * zoom) / source[axis]

        return (at(0, 0), at(1, 0)), (at(0, self.size[0]), at(1, self.size[1]))


def place(picture: Box, pixel_aspect: Fraction, size: FrameSize, fit: Fit, crop_at: Point) -> Placement:
    """`crop_at` is the share of what is cropped away that lies to the left, and above."""
    kept, filled = picture, Box(0, 0, *size)
    excess = picture.width * pixel_aspect * size[1] / (picture.height * size[0])  # above 1 if the picture is wider
    if fit == "crop":
        kept = _shrunk(picture, 1 / excess, crop_at)
    elif fit == "pad":
        filled = _shrunk(filled, excess, CENTRE)
    return Placement(kept, filled, size)


def _shrunk(box: Box, widening: Fraction, at: Point) -> Box:
    """The largest box within `box` whose width over height is `widening` times its own."""
    width = max(1, min(box.width, round(box.width * widening)))
    height = max(1, min(box.height, round(box.height / widening)))
    left, top = round((box.width - width) * at[0]), round((box.height - height) * at[1])
    return Box(box.left + left, box.top + top, width, height)
