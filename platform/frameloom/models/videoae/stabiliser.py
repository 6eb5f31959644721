"""Steadies a video at its own size: tracks the background, smooths its path, and zooms to hide the borders.

A correction is the 3×3 homography from points of the steadied view to those of the frame, in the tracker's units.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, groupby, islice, tee
from operator import itemgetter
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...clips.footage import Frame, forked
from ..layers.alignment import shrink
from ..layers.warp import axis, sample
from ..tensors import to_device, to_levels
from ..workers import FrameWorkers
from .bars import Bars, by_bars
from .tracker import BackgroundTracker, Matches, match_blocks, working_size

T = TypeVar("T")
CPU = torch.device("cpu")
SMOOTH, LOCKED_UP_TO = 15, 32
MOST_ZOOM, LIGHT_SMOOTH = 1.25, 4
"""Where more zoom would be needed, the view gives way: first to a path smoothed this little, then to the camera."""
EASE, HOLD = 15, 150
"""The zoom changes over twice `EASE` frames, and stays for `HOLD` after it was needed."""
LOST = 0.35
"""At a cut, blocks match less than this share as well as in a frame next to it."""
PIXELS_HELD = 150_000_000
FRAMES_AT_ONCE = 4
CORNERS = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1], [1, 1, 1, 1]])
STRENGTHS = np.linspace(0, 2, 41)
"""0 leaves a frame alone, 1 smooths lightly, and 2 as asked."""


def default_smooth(frames: Iterator[Frame]) -> tuple[int, Iterator[Frame]]:
    """A short clip is held still. Also returns the frames again."""
    head = deque(islice(frames, LOCKED_UP_TO + 1))
    return SMOOTH * (len(head) > LOCKED_UP_TO), chain((head.popleft() for _ in range(len(head))), frames)


def stabilised(frames: Iterator[Frame], smooth: int, again: Iterable[Frame] | None = None) -> Iterator[Frame]:
    """Frames wait in memory for their corrections. Where that is too much, they are read a second time from `again`."""
    first = next(frames)
    frames, pixels = chain([first], frames), _luma(first)[0].size
    if again is None or (smooth + LOCKED_UP_TO + EASE) * pixels <= PIXELS_HELD:
        frames, again = forked(frames)
    with FrameWorkers(CPU) as workers:
        moves = ((move, bars) for bars, run in by_bars(frames) for move in _moves(run, bars, smooth, workers))
        yield from workers.map_ahead(_warped, ((frame, *move) for move, frame in zip(moves, again, strict=True)))


def _moves(frames: Iterator[Frame], bars: Bars, smooth: int, workers: FrameWorkers) -> Iterator[np.ndarray]:
    """Each frame's correction, for the picture between the bars."""
    first = next(frames)
    shape = bars.inside(_luma(first)).shape[1:]
    aspect, size = first.format.aspect(*shape), working_size(*shape)
    lumas = workers.map_ahead(_small_luma, ((frame, bars, size) for frame in chain([first], frames)))
    matched = chain.from_iterable(workers.map_ahead(match_blocks, ((run, aspect) for run in _overlapping(lumas))))
    for _, shot in groupby(_by_shot(matched), itemgetter(0)):
        yield from corrections(_steps(shot, BackgroundTracker(*size), workers), smooth, aspect)


def corrections(steps: Iterable[np.ndarray], smooth: int, aspect: float) -> Iterator[np.ndarray]:
    """For one shot. A step takes a frame's points to those of the frame before; the first is the identity."""
    aims, ahead = tee(_aims(steps, smooth))
    needs = windows((_needs(*aim, aspect) for aim in ahead), HOLD, LOCKED_UP_TO)
    # A mean of maxima that all reach this frame changes gently, and is never less than this frame needs.
    # In a clip that is short enough to be held still, it does not change at all.
    eased = windows((np.max(near, 0) for near, _ in needs), EASE, EASE)
    for aim, (near, at) in zip(aims, eased, strict=True):
        zoom, weakening = np.average(near, 0, _weights(len(near), at, EASE))
        yield _blended(*aim, 2 - weakening) @ np.diag([1 / zoom, 1 / zoom, 1])


def windows(items: Iterable[T], before: int, after: int) -> Iterator[tuple[list[T], int]]:
    """For each item, those from `before` it to `after` it, and its place among them."""
    items = iter(items)
    behind, ahead = deque[T](maxlen=before), deque(islice(items, after + 1))
    while ahead:
        yield [*behind, *ahead], len(behind)
        behind.append(ahead.popleft())
        ahead.extend(islice(items, 1))


def _luma(frame: Frame) -> np.ndarray:
    """1×H×W, or the three colours of a frame that has no luma."""
    return frame.format.split(frame.picture, yuv=True)[0]


def _small_luma(frame: Frame, bars: Bars, size: tuple[int, int]) -> Tensor:
    planes = to_device(bars.inside(_luma(frame))[None], CPU).float()
    return shrink(planes, size).mean(1, keepdim=True) / frame.format.peak


def _overlapping(lumas: Iterator[Tensor]) -> Iterator[list[Tensor]]:
    run = [next(lumas)]
    while len(run := [run[-1], *islice(lumas, FRAMES_AT_ONCE)]) > 1:
        yield run


def _by_shot(matched: Iterable[Matches]) -> Iterator[tuple[int, Matches | None]]:
    """Each frame's shot, and its matches in the frame before. A shot's first frame has none.

    A cut is where the matches suddenly fail. Colours would not tell it from a jump in exposure.
    """
    yield (shot := 0), None
    for near, at in windows(matched, 1, 1):
        found = [float(matches.quality.mean()) for matches in near]
        is_cut = found[at] < LOST * max(found) - 0.02  # in a blank scene, all are near 0
        yield (shot := shot + is_cut), None if is_cut else near[at]


def _steps(
    shot: Iterable[tuple[int, Matches | None]], tracker: BackgroundTracker, workers: FrameWorkers
) -> Iterator[np.ndarray]:
    return (np.eye(3) if matches is None else workers.call(tracker.step, matches) for _, matches in shot)


def _aims(steps: Iterable[np.ndarray], smooth: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame's light and full correction. With no smoothing, the full one holds the first frame's view."""
    reach, first = smooth or LIGHT_SMOOTH, np.eye(3)
    unimodular = (step / np.cbrt(np.linalg.det(step)) for step in steps)
    for near, at in windows(((step, np.linalg.inv(step)) for step in unimodular), reach, reach):
        # Seen from this frame, the other views are near the identity, where matrices may be averaged.
        earlier = accumulate((back for _, back in near[at:0:-1]), np.matmul)
        later = accumulate((step for step, _ in near[at + 1 :]), np.matmul, initial=np.eye(3))
        views, first = np.array([*reversed([*earlier]), *later]), near[at][1] @ first
        yield _fitted(views, at, min(reach, LIGHT_SMOOTH)), _fitted(views, at, reach) if smooth else first / first[2, 2]


def _weights(count: int, at: int, reach: int) -> np.ndarray:
    return (1 - ((np.arange(count) - at) / (reach + 1)) ** 2).clip(min=0)


def _fitted(views: np.ndarray, at: int, reach: int) -> np.ndarray:
    """A line through the views, not their mean, so that a pan does not lag or lead at the ends of a shot."""
    weights, times = _weights(len(views), at, reach), np.arange(len(views)) - at
    weights = weights * (weights @ times**2 + 1e-9 - times * (weights @ times))
    view = np.tensordot(weights, views, 1)
    return view / view[2, 2]


def _blended(light: np.ndarray, full: np.ndarray, strength: np.ndarray) -> np.ndarray:
    strength = strength[..., None, None]
    return np.eye(3) + strength.clip(max=1) * (light - np.eye(3)) + (strength - 1).clip(min=0) * (full - light)


def _needs(light: np.ndarray, full: np.ndarray, aspect: float) -> tuple[float, float]:
    """The zoom that hides the borders, and by how much the strength must fall for `MOST_ZOOM` to be enough."""
    sides = np.array([1, aspect, 1])
    moves = _blended(light, full, STRENGTHS) * sides / sides[:, None]
    # The corner c of the view, zoomed by z, lies at (m·c + z·m₃) in the frame, and has four edges to stay within.
    edges = np.array([[1, 0, -1], [-1, 0, -1], [0, 1, -1], [0, -1, -1]]) @ moves
    outwards, room = (edges[..., :2] @ CORNERS[:2]).max(-1), -edges[..., 2]
    zooms = np.maximum.accumulate((outwards / room.clip(min=1e-9)).max(-1))
    # A move can magnify by itself: the first view of a camera that has backed far away is a few pixels wide.
    magnified = np.maximum.accumulate(np.linalg.det(moves[:, :2, :2]).clip(min=1e-9) ** -0.5)
    return min(zooms[-1], MOST_ZOOM), 2 - np.interp(MOST_ZOOM, np.maximum(zooms, magnified), STRENGTHS)


def _warped(frame: Frame, move: np.ndarray, bars: Bars) -> Frame:
    form, whole = frame.format, frame.format.split(frame.picture, yuv=True)
    sides = np.array([1, form.aspect(*bars.inside(whole[0]).shape[1:]), 1])
    matrix = torch.tensor(move * sides / sides[:, None], dtype=torch.float32)[..., None, None]

    def warp(levels: np.ndarray) -> np.ndarray:
        x, y = (axis(side, CPU, corners=False) for side in levels.shape[:0:-1])
        points = (matrix[:, 0] * x + matrix[:, 2]) + matrix[:, 1] * y[:, None]
        pixels_moved = np.abs(move - np.eye(3)).max() * len(x) / 2
        planes = _sharpened(to_device(levels[None], CPU).float(), min(1, pixels_moved))
        return to_levels(sample(planes, points[:2].div_(points[2])[None])[0], form.peak)

    made = tuple(map(np.copy, whole))
    for inside in map(bars.inside, made):
        inside[:] = warp(inside)
    return replace(frame, picture=form.join(made))


def _sharpened(planes: Tensor, amount: float) -> Tensor:
    """With 1, by as much as bilinear sampling blurs on average. The two take a third of the time of bicubic."""
    sharp = planes.clone()
    for dim in (2, 3):
        slope, length = planes.diff(dim=dim), planes.shape[dim] - 1
        sharp.narrow(dim, 0, length).sub_(slope, alpha=amount / 12)
        sharp.narrow(dim, 1, length).add_(slope, alpha=amount / 12)
    return sharp
