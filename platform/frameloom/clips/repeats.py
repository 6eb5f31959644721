"""Finds the frames that only repeat a picture: animation on twos, 24 frames a second inside 30, telecine.

A picture is held if the frames after it differ by no more than grain and compression do, between two clear steps.
Holds count only where they come in a cadence, so a pause, a lone stumble and the turn of a movement stay as they are.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Generic, TypeVar

import numpy as np
from PIL import Image

from .cuts import mark_cuts
from .footage import Frame

T = TypeVar("T")
LONGEST_HOLD, MOST_FRAMES = Fraction(18, 100), 10  # seconds: animation on fours. A longer one is a pause.
LONGEST_CYCLE = 5  # pictures from one hold to the next, as of 25 frames a second inside 30
SHORTEST_PATTERN = 6  # pictures. Fewer may alternate by chance.
CELL, MOST_CELLS = 8, 160 * 90  # pixels along its side, or more in a large picture
# Changes are differences between cells of luma, in levels of 255.
SMALLEST_STEP = 6.0
STANDS_OUT, STANDS_OUT_CLEARLY = 2.0, 4.0  # a step, from the largest change within a hold
NOISE, LOUDEST_NOISE = 2.0, 8.0
GRAIN = 3.0  # the largest change that noise makes, as a multiple of its ninth decile
RESIDUE = 0.2  # the share of a step that an encoder may leave to the next frames
LARGEST_RESIDUE = 24.0
FIELD_STANDS_OUT = 2.0  # in squared changes


@dataclass(frozen=True)
class Exposure:
    """One picture of a video. Its frame's times say when it is due, and when the next one is."""

    frame: Frame
    edges: tuple[Fraction, ...]
    """When the source's frames come and go in that time."""
    repeats: int
    follows_cut: bool = False


def exposures(video: Iterable[Frame], *, keep_repeats: bool = False) -> Iterator[Exposure]:
    """Reads a few frames ahead, and at most a few dozen."""
    pictures: Iterable[Exposure] = (_exposure([frame]) for frame in video)
    if not keep_repeats:
        pictures = _in_cadence(_holds(_matched_fields(video)))
    marked = mark_cuts(pictures, lambda picture: picture.frame.format.thumbnail(picture.frame.picture))
    return _evenly_spaced(replace(picture, follows_cut=is_cut) for is_cut, picture in marked)


def _exposure(frames: list[Frame]) -> Exposure:
    edges = (*(frame.start for frame in frames), frames[-1].end)
    return Exposure(replace(frames[0], end=edges[-1]), edges, len(frames) - 1)


class _Ahead(Generic[T]):
    """An iterator whose coming items can be looked at: 0 is the next. Past the end they are None."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items, self._read = iter(items), deque[T]()

    def __iter__(self) -> Iterator[T]:
        while self[0] is not None:
            yield self.pop()

    def __getitem__(self, index: int) -> T | None:
        while len(self._read) <= index and (item := next(self._items, None)) is not None:
            self._read.append(item)
        return self._read[index] if index < len(self._read) else None

    def pop(self) -> T:
        return self._read.popleft()


@dataclass(frozen=True)
class _Seen:
    frame: Frame
    fields: np.ndarray
    """2×h×w: the even rows and the odd rows, in cells, where grain averages out."""

    @classmethod
    def of(cls, frame: Frame) -> "_Seen":
        luma, white = frame.format.luma(frame.picture)
        height, width = luma.shape
        side = max(CELL, math.sqrt(luma.size / MOST_CELLS))
        size = math.ceil(width / side), math.ceil(height / side)
        fields = luma[: max(1, height - 1) : 2], luma[min(1, height - 1) :: 2]
        # Bilinear cells overlap. In boxes, a small thing that glides would seem to wait and then jump.
        cells = [Image.fromarray(field).convert("F").resize(size, Image.Resampling.BILINEAR) for field in fields]
        return cls(frame, np.array(cells) * (255 / white))

    def change(self, other: "_Seen") -> np.ndarray:
        return np.abs((self.fields - other.fields).mean(0))


def _matched_fields(video: Iterable[Frame]) -> Iterator[_Seen]:
    """Telecine spreads four pictures over the fields of five frames: AA BB BC CD DD. This gives AA BB BB CC DD."""
    coming = _Ahead(map(_Seen.of, video))
    for whole in coming:
        yield whole
        if not (first := coming[0]) or (field := _repeated_field(whole, first)) is None:
            continue
        if not ((second := coming[1]) and (after := coming[2])) or _repeated_field(second, after) != 1 - field:
            continue
        if _combing(first) + _combing(second) > _combing(whole) + _combing(after):
            yield _Seen(replace(coming.pop().frame, picture=whole.frame.picture), whole.fields)
            yield _Seen.of(_woven(coming.pop().frame, first.frame, field))


def _woven(frame: Frame, other: Frame, kept: int) -> Frame:
    """`frame`, with one field kept and the other taken from `other`."""
    planes = tuple(plane.copy() for plane in frame.format.split(frame.picture, yuv=True))
    for plane, source in zip(planes, other.format.split(other.picture, yuv=True), strict=True):
        plane[:, 1 - kept :: 2] = source[:, 1 - kept :: 2]
    return replace(frame, picture=frame.format.join(planes))


def _combing(seen: _Seen) -> int:
    luma = seen.frame.format.luma(seen.frame.picture)[0].astype(np.int32)
    return int(np.square(np.diff(luma, 2, axis=0)).sum())


def _repeated_field(before: _Seen, after: _Seen) -> int | None:
    """The one that stands still while the other moves."""
    changes = np.abs(after.fields - before.fields)
    energy = np.square(changes).sum((1, 2))
    return int(energy.argmin()) if changes.max() > NOISE and energy.max() > FIELD_STANDS_OUT * energy.min() else None


@dataclass(frozen=True)
class _Hold:
    frames: list[Frame]
    """Those that seem to show one picture."""
    is_clear: bool


def _holds(video: Iterable[_Seen]) -> Iterator[_Hold]:
    coming, arrival = _Ahead(video), None
    for first in coming:
        last, changes, held, is_clear = first, list[np.ndarray](), [first], False
        while len(changes) < MOST_FRAMES and (following := coming[len(changes)]):
            if changes and last.frame.end - first.frame.start > LONGEST_HOLD:
                break
            change = following.change(last)
            if changes:
                steps, within = (change if arrival is None else arrival, change), np.max(changes, 0)
                if _is_held(within, steps, STANDS_OUT, LOUDEST_NOISE):
                    noise = min(NOISE + GRAIN * float(np.quantile(within, 0.9)), LOUDEST_NOISE)
                    is_clear = _is_held(within, steps, STANDS_OUT_CLEARLY, noise)
                    held += [coming.pop() for _ in changes]
                    break
            if change.max() > LARGEST_RESIDUE:
                break
            last, changes = following, [*changes, change]
        yield _Hold([seen.frame for seen in held], is_clear)
        arrival = after.change(held[-1]) if (after := coming[0]) else None


def _is_held(within: np.ndarray, steps: tuple[np.ndarray, np.ndarray], stands_out: float, noise: float) -> bool:
    """Each cell is judged by the steps near it, so a small thing that keeps moving is not lost beside a large one."""
    if min(step.max() for step in steps) < max(SMALLEST_STEP, stands_out * within.max()):
        return False
    near = np.pad(np.maximum(*steps), 1)
    near = np.maximum.reduce([near[:-2], near[1:-1], near[2:]])
    near = np.maximum.reduce([near[:, :-2], near[:, 1:-1], near[:, 2:]])
    return bool((within <= noise + RESIDUE * near).all())


def _in_cadence(holds: Iterable[_Hold]) -> Iterator[Exposure]:
    """A hold counts if it is one of three that are close together or evenly apart, and one of those is clear."""
    coming, earlier = _Ahead(holds), deque[tuple[int, _Hold]](maxlen=2)
    for number, hold in enumerate(coming):
        counts = False
        if len(hold.frames) > 1:
            near, ahead = [*earlier, (number, hold)], 0
            while not (counts := _has_cadence(near)) and len(near) < len(earlier) + 3:
                if number + ahead >= near[-1][0] + LONGEST_CYCLE:
                    break
                if (later := coming[ahead]) and len(later.frames) > 1:
                    near.append((number + ahead + 1, later))
                ahead += 1
            earlier.append((number, hold))
        yield from map(_exposure, [hold.frames] if counts else ([frame] for frame in hold.frames))


def _has_cadence(numbered: list[tuple[int, _Hold]]) -> bool:
    for first in range(len(numbered) - 2):
        (a, b, c), holds = zip(*numbered[first : first + 3], strict=True)
        is_regular = b - a == c - b and len({len(hold.frames) for hold in holds}) == 1
        if max(b - a, c - b) <= (LONGEST_CYCLE if is_regular else 3) and any(hold.is_clear for hold in holds):
            return True
    return False


def _evenly_spaced(pictures: Iterable[Exposure]) -> Iterator[Exposure]:
    """An animator draws for the time at which a hold begins. But a change of rate rounds times that were even."""
    coming, past = _Ahead(pictures), deque[tuple[Fraction, ...]](maxlen=2 * LONGEST_CYCLE)
    start, lead_in = None, tuple[Fraction, ...]()
    for picture in coming:
        start, end, edges = start or picture.frame.start, picture.frame.end, (*lead_in, *picture.edges)
        past.append(picture.edges)
        if (following := coming[0]) and following.follows_cut:
            past.clear()
        elif following and (even := _even_time(past, coming)) and even > start:
            end, edges = even, (*edges, following.edges[1])
        yield replace(picture, frame=replace(picture.frame, start=start, end=end), edges=edges)
        start, lead_in = end, picture.edges[-2:-1] if end < picture.frame.end else ()


def _even_time(past: deque[tuple[Fraction, ...]], coming: _Ahead[Exposure]) -> Fraction | None:
    """When the next picture is due, if it is inside a pattern of holds that a change of rate would make."""
    *_, before, now = past[-1]
    tick = now - before

    def frames(index: int) -> int:
        """For how many frames a picture is shown. 0 if those are of another length, or if it ends its shot."""
        if index < 0:
            edges = past[index] if -index <= len(past) else ()
        else:
            picture, following = coming[index], coming[index + 1]
            edges = picture.edges if picture and following and not following.follows_cut else ()
        return len(edges) - 1 if {b - a for a, b in pairwise(edges)} == {tick} else 0

    near = [*past, *(picture.edges for index in range(LONGEST_CYCLE - 1) if (picture := coming[index]))]
    if len(set(map(len, near))) == 1:
        return None
    for period in range(LONGEST_CYCLE, 1, -1):  # a long pattern may hold stretches of a shorter one
        size = max(2 * period, SHORTEST_PATTERN)
        for first in range(1 - size, 0):
            cycle = [frames(first + index) for index in range(period)]
            if not min(cycle) or max(cycle) - min(cycle) != 1:
                continue
            step = Fraction(sum(cycle), period)
            lags = [shown - step * index for index, shown in enumerate(accumulate(cycle[:-1], initial=0))]
            if max(lags) - min(lags) < 1 and all(frames(first + i) == cycle[i % period] for i in range(period, size)):
                # On the ticks of the original rate, so that going back to it, or to a multiple, needs no new frames.
                due, grid = now / tick - lags[-first % period] + sum(lags) / period, step / min(cycle)
                return math.floor(due / grid + Fraction(1, 2)) * grid * tick
    return None
