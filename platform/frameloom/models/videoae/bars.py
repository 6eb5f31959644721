"""Finds the picture between black bars, as in a letterboxed film or an upright phone video on a wide canvas."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...clips.footage import Frame

BLACK, LETTERING = 0.1, 0.1
"""A bar is darker than this share of white, but for this share of it, which may be subtitles."""
THINNEST, EDGE = 8, 3
"""In pixels. A bar's edge may be soft for `EDGE`, and two bars may differ by as much."""


class Bars(NamedTuple):
    """Their thickness, as shares of the frame's height and width."""

    top: float = 0
    bottom: float = 0
    left: float = 0
    right: float = 0

    def inside(self, planes: np.ndarray) -> np.ndarray:
        """The part of C×H×W planes that is picture, as a view."""
        height, width = planes.shape[1:]
        rows = slice(round(self.top * height), height - round(self.bottom * height))
        return planes[:, rows, round(self.left * width) : width - round(self.right * width)]


def by_bars(frames: Iterable[Frame]) -> Iterator[tuple[Bars, Iterator[Frame]]]:
    """Runs of frames with the same bars. Those stay for as long as they are black, so a dark scene keeps them."""
    bars = Bars()

    def bars_of(frame: Frame) -> Bars:
        nonlocal bars
        planes, black = frame.format.split(frame.picture, yuv=True)[0], BLACK * frame.format.peak
        if not any(bars) and planes[:, 0, 0].max() > black:
            return bars
        lit = planes.max(0, keepdims=True) > black
        inner = bars.inside(lit)
        if np.count_nonzero(lit) - np.count_nonzero(inner) >= LETTERING * (lit.size - inner.size):
            bars = Bars(*_above_and_below(lit[0]), *_above_and_below(lit[0].T))
        return bars

    return groupby(frames, bars_of)


def _above_and_below(lit: np.ndarray) -> tuple[float, float]:
    """Bars are a pair, with straight edges, around a picture that reaches both sides. A dark sky is none of that."""
    shares = lit[:, :: 1 + lit.shape[1] // 64].mean(1)
    ends = shares, shares[::-1]
    above, below = (int(np.argmax(end > 0.5)) for end in ends)
    is_pair = min(above, below) >= THINNEST and abs(above - below) <= EDGE and above + below < 0.8 * len(lit)
    if not (is_pair and lit[:, 0].any() and lit[:, -1].any()):
        return 0, 0
    are_black = all(end[:n].mean() < LETTERING > end[n - EDGE] for end, n in zip(ends, (above, below), strict=True))
    return (above / len(lit), below / len(lit)) if are_black else (0, 0)
