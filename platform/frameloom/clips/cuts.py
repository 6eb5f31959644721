"""Finds scene cuts in a stream of frames.

A cut is a change that stands out from the changes around it, lasts (a flash does not), and cannot be explained by
motion (a dropped frame or a jolt can). Slow dissolves are not cuts.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

T = TypeVar("T")
SIDE = 32
AROUND = 4  # frames on each side that a change is compared with, and so the delay
HELD_FRAMES = 12  # the longest that animation, or a raised frame rate, is taken to repeat a picture
FLASH_FRAMES = 2
BLOCK, REACH = 4, 3  # motion is sought for blocks of thumbnail pixels, this far each way
# Changes are mean absolute differences between thumbnails, in levels of 255.
REPEAT = 0.3
SMALLEST_CHANGE = 3.0
SMALLEST_UNEXPLAINED = 2.5
STANDS_OUT = 2.5


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """uint8 32×32×3, at a cost that does not grow with the picture."""
    if rgb.shape[:2] == (SIDE, SIDE):
        return rgb
    step = max(1, min(rgb.shape[:2]) // (4 * SIDE))
    if step > 2:
        rgb = rgb[step // 2 :: step, step // 2 :: step]
    return np.asarray(Image.fromarray(rgb).resize((SIDE, SIDE), Image.Resampling.BOX, reducing_gap=1))


def mark_cuts(items: Iterable[T], picture: Callable[[T], np.ndarray]) -> Iterator[tuple[bool, T]]:
    """Yields (whether a cut lies just before the item, the item), a few items behind its input.

    `picture` gives an item's uint8 H×W×3 picture, of any size.
    """
    waiting: deque[T] = deque()
    thumbnails: deque[np.ndarray] = deque(maxlen=2 * HELD_FRAMES + AROUND + 2)
    changes: deque[float] = deque(maxlen=2 * HELD_FRAMES + AROUND + 1)  # i lies between thumbnails i and i + 1

    def verdict() -> tuple[bool, T]:
        at = len(changes) - len(waiting)
        return at >= 0 and changes[at] >= SMALLEST_CHANGE and _is_cut(thumbnails, changes, at), waiting.popleft()

    for item in items:
        small = thumbnail(picture(item)).astype(np.int16)
        if thumbnails:
            changes.append(_change(thumbnails[-1], small))
        thumbnails.append(small)
        waiting.append(item)
        if len(waiting) > AROUND:
            yield verdict()
    while waiting:
        yield verdict()


def _is_cut(thumbnails: deque[np.ndarray], changes: deque[float], at: int) -> bool:
    if 0 < at < len(changes) - 1 and changes[at] < 2 * min(changes[at - 1], changes[at + 1]):
        return False  # the peak of a fast movement
    others = _to_compare_with(changes, at, AROUND)
    if others and changes[others[-1]] < REPEAT and _is_held(changes, at):
        others = _to_compare_with(changes, at, 2 * HELD_FRAMES)
    if others and changes[at] < 1.5 * changes[others[-1]]:
        return False
    before = range(max(0, at - FLASH_FRAMES), at + 1)
    after = range(at + 1, min(len(thumbnails), at + FLASH_FRAMES + 2))
    if min(_change(thumbnails[a], thumbnails[b]) for a in before for b in after) < changes[at] / 3:
        return False
    usual = _unexplained(thumbnails[others[-1]], thumbnails[others[-1] + 1]) if others else 4 * SMALLEST_UNEXPLAINED
    return _unexplained(thumbnails[at], thumbnails[at + 1]) > max(SMALLEST_UNEXPLAINED, STANDS_OUT * usual)


def _to_compare_with(changes: deque[float], at: int, back: int) -> list[int]:
    """In rising order, without the largest, which may be a second cut."""
    near = range(max(0, at - back), min(len(changes), at + AROUND + 1))
    others = sorted((i for i in near if i != at), key=changes.__getitem__)
    return others[:-1] if len(others) > 3 else others


def _is_held(changes: deque[float], at: int) -> bool:
    return any(changes[i] >= REPEAT for i in range(max(0, at - HELD_FRAMES), at))


def _change(a: np.ndarray, b: np.ndarray) -> float:
    return int(np.abs(a - b).sum()) / a.size


def _unexplained(a: np.ndarray, b: np.ndarray) -> float:
    """The change that is left when each block of one picture may come from anywhere near in the other."""
    blocks, left = SIDE // BLOCK, 0.0
    for one, other in ((a, b), (b, a)):
        padded = np.pad(other.transpose(2, 0, 1), ((0, 0), (REACH, REACH), (REACH, REACH)), mode="edge")
        shifted = sliding_window_view(padded, (SIDE, SIDE), axis=(1, 2))
        errors = np.abs(shifted - one.transpose(2, 0, 1)[:, None, None]).sum(axis=0, dtype=np.int16)
        costs = errors.reshape(-1, blocks, BLOCK, SIDE).sum(axis=2).reshape(-1, blocks, blocks, BLOCK).sum(axis=3)
        left = max(left, int(costs.min(axis=0).sum()) / a.size)
    return left
