"""Measures how much a video moves, and finds its dead stretches: blank, frozen, or colour bars.

It works on the thumbnails that are made for cuts and duplicates anyway, a block at a time, and so costs little.
Noise is told from quiet motion in two ways: it lies all over the picture, and it does not add up from frame to frame.
"""

import bisect
import itertools
from array import array

import numpy as np

from ...clips.cuts import HELD_FRAMES, SIDE
from ..manifest import DeadStretch, Measures
from ..splits.duplicates import LUMA

LIVE, FROZEN, BLANK, COLOUR_BARS = range(4)
KINDS = {FROZEN: "frozen", BLANK: "blank", COLOUR_BARS: "colour bars"}
BLOCK_FRAMES = 64
FEWEST_FRAMES = 4  # fewer are a flash, or the bottom of a fade
FROZEN_SECONDS = 0.9  # a countdown holds each number for one
# In grey levels of a thumbnail.
FLAT = 6  # from the darkest to the brightest pixel of a blank frame
MOST_NOISE = 10  # in any pixel
ROUNDING = 0.75
# Ratios.
PEAK_OF_NOISE = 20  # to its mean. A small figure changes a few pixels, and no others.
NOISE_TO_CONTRAST = 0.05  # so that less counts as motion in a dark scene
ADDS_UP = 3  # the change since a stretch began, to its largest from one frame to the next
STANDS_OUT = 2.25  # how much one pixel varies over a whole stretch, to what a tenth of them reach


class MotionMeter:
    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._times, self._cuts = array("d"), [0]
        self._steps, self._kinds = array("d"), bytearray()
        self._last: np.ndarray | None = None
        self._held, self._largest_step = np.empty(0), 0.0
        self._moments = np.zeros((2, SIDE**2))
        """Each pixel's sum of changes from the held frame, and of their squares."""
        self._held_since = self._settling_since = 0
        self._holds: list[tuple[int, int]] = []

    def add(self, time: float, thumbnail: np.ndarray, follows_cut: bool) -> None:
        """`thumbnail` is uint8 32×32×3."""
        if follows_cut:
            self._cuts.append(len(self._times))
        self._times.append(time)
        self._waiting.append(thumbnail)
        if len(self._waiting) == BLOCK_FRAMES:
            self._flush()

    def finish(self) -> Measures:
        self._flush()
        self._end_hold(len(self._times))
        kinds = np.frombuffer(self._kinds, np.uint8)
        for start, stop in self._holds:
            kinds[start:stop] = max(FROZEN, int(np.bincount(kinds[start:stop]).argmax()))
        dead = []
        edges = [0, *(np.flatnonzero(kinds[1:] != kinds[:-1]) + 1).tolist(), len(kinds)]
        for start, stop in itertools.pairwise(edges):
            if stop - start < min(FEWEST_FRAMES, len(kinds)):
                kinds[start:stop] = LIVE
            elif kinds[start] != LIVE:
                dead.append(DeadStretch(KINDS[kinds[start]], start, stop - start))
        counts = kinds == LIVE
        counts[1:] &= kinds[:-1] == LIVE
        counts[self._cuts] = False
        return Measures(round(float(np.array(self._steps)[counts].mean()), 3) if counts.any() else 0.0, tuple(dead))

    def _flush(self) -> None:
        if not self._waiting:
            return
        block, first = np.array(self._waiting), len(self._steps)
        grey = (block.reshape(-1, 3).astype(np.float32) @ LUMA).reshape(len(block), -1)
        change = np.abs(np.diff(grey, axis=0, prepend=grey[:2][-1:] if self._last is None else self._last))
        steps, contrast = change.mean(axis=1), np.ptp(grey, axis=1)
        is_blank = contrast <= np.minimum(FLAT, ROUNDING + PEAK_OF_NOISE * steps)
        self._kinds.extend(np.where(is_blank, BLANK, COLOUR_BARS * _are_colour_bars(block)).tolist())
        self._steps.extend(steps.tolist())
        most = np.minimum(MOST_NOISE, ROUNDING + NOISE_TO_CONTRAST * contrast)
        for at, is_quiet in enumerate((change.max(axis=1) <= most).tolist()):
            if not (is_quiet and first + at and self._still_holds(grey[at], steps[at], most[at])):
                self._end_hold(first + at)
                # An encoder takes some frames to sharpen a still picture, which makes a short hold before the long.
                self._settling_since = self._held_since if is_quiet else first + at
                self._held_since, self._held, self._largest_step = first + at, grey[at], 0.0
                self._moments[:] = 0
            else:
                self._moments += (change_since := grey[at] - self._held), change_since**2
        self._waiting, self._last = [], grey[-1:]

    def _still_holds(self, grey: np.ndarray, step: float, most: float) -> bool:
        """Whether only noise parts this frame from the first of the current hold."""
        if not step:
            return True
        self._largest_step = max(self._largest_step, step)
        change = np.abs(grey - self._held)
        mean = change.sum() / SIDE**2
        return mean <= ADDS_UP * self._largest_step and change.max() <= min(most, ROUNDING + PEAK_OF_NOISE * mean)

    def _end_hold(self, stop: int) -> None:
        start = self._held_since
        if stop - start > HELD_FRAMES and self._times[stop - 1] - self._times[start] >= FROZEN_SECONDS:
            mean, square = self._moments / (stop - start)
            spread = np.sqrt(np.maximum(square - mean**2, 0))
            if spread.max() > max(ROUNDING, STANDS_OUT * np.quantile(spread, 0.9)):  # a small figure in noise
                return
            shot = self._cuts[bisect.bisect(self._cuts, start) - 1]  # its first frames may bear traces of the last
            self._holds.append((min(self._settling_since, shot if start - shot <= FEWEST_FRAMES else start), stop))


def _are_colour_bars(thumbnails: np.ndarray) -> np.ndarray:
    """Cyan, green and magenta from left to right, in the upper half. A clock may run on them."""
    row = thumbnails[:, SIDE // 3]
    red, green, blue = np.moveaxis(row > 150, 2, 0)
    no_red, no_green, no_blue = np.moveaxis(row < 50, 2, 0)
    found = (no_red & green & no_blue).any(axis=1)
    if found.any():
        bars = np.array([no_red & green & blue, no_red & green & no_blue, red & no_green & blue])
        found = (bars.sum(axis=2) >= 2).all(axis=0) & (np.diff(bars.argmax(axis=2), axis=0) > 0).all(axis=0)
    return found
