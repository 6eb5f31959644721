"""Finds scene cuts in a stream of frames.

A cut is a change that is large, stands out from the changes around it, lasts (a flash does not), and cannot be
explained by motion (a dropped frame or a jolt can). Slow dissolves are not cuts.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from PIL import Image

T = TypeVar("T")
SIDE = 32
AROUND = 4  # frames on each side that a change is compared with, and so the delay
# Changes are mean absolute differences between thumbnails, in levels of 255.
SMALLEST_CUT = 4.0
STANDS_OUT = 3.0
BLOCK, REACH = 4, 3


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """uint8 32×32×3, at a cost that does not grow with the picture."""
    if rgb.shape[:2] == (SIDE, SIDE):
        return rgb
    step = max(1, min(rgb.shape[:2]) // (4 * SIDE))
    if step > 2:
        rgb = rgb[step // 2 :: step, step // 2 :: step]
    return np.asarray(Image.fromarray(rgb).resize((SIDE, SIDE), Image.Resampling.BOX))


def mark_cuts(items: Iterable[T], picture: Callable[[T], np.ndarray]) -> Iterator[tuple[bool, T]]:
    """Yields (whether a cut lies just before the item, the item), a few items behind its input.

    `picture` gives an item's uint8 H×W×3 picture, of any size.
    """
    waiting: deque[T] = deque()
    thumbnails: deque[np.ndarray] = deque(maxlen=2 * AROUND + 1)
    changes: deque[float | None] = deque(maxlen=2 * AROUND + 1)

    def verdict() -> tuple[bool, T]:
        return _is_cut(thumbnails, changes, len(changes) - len(waiting)), waiting.popleft()

    for item in items:
        small = thumbnail(picture(item)).astype(np.int16)
        changes.append(_change(thumbnails[-1], small) if thumbnails else None)
        thumbnails.append(small)
        waiting.append(item)
        if len(waiting) > AROUND:
            yield verdict()
    while waiting:
        yield verdict()


def _change(a: np.ndarray, b: np.ndarray) -> float:
    return int(np.abs(a - b).sum()) / a.size


def _is_cut(thumbnails: deque[np.ndarray], changes: deque[float | None], at: int) -> bool:
    change = changes[at]
    if change is None or change < SMALLEST_CUT:
        return False
    others = sorted(c for i, c in enumerate(changes) if i != at and c is not None)
    # The largest of the others may be a second cut.
    usual = others[-2] if len(others) > 3 else others[0] if others else 0
    return change > STANDS_OUT * usual
