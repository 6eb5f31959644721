"""Moving shapes: one circle or square that crosses a black picture on a curve."""

import numpy as np

from ...clips.draws import uniform

CANVAS, SMALLEST, LARGEST = 64, 8, 14


def moving_shape(clip: int, seed: int = 0, frames: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """Clip number `clip` as uint8 T×64×64×3, and its true centres, T×2: x and y, with a pixel's middle at + 0.5."""
    kind, size, axis, direction, *rest = uniform(seed, np.array([clip]), 11)[0]
    radius = (SMALLEST + size * (LARGEST - SMALLEST)) / 2
    start, stop, *control = rest[:4]
    points = radius + np.array([(0, start), control, (1, stop)]) * (CANVAS - 2 * radius)
    points = points[:: 1 if direction < 0.5 else -1, :: 1 if axis < 0.5 else -1]
    t = np.linspace(0, 1, frames)[:, None]
    centres = (1 - t) ** 2 * points[0] + 2 * t * (1 - t) * points[1] + t**2 * points[2]  # a quadratic Bézier curve

    x, y = np.abs(np.arange(CANVAS) + 0.5 - centres.T[:, :, None])
    distance = (np.hypot if kind < 0.5 else np.maximum)(x[:, None, :], y[:, :, None])
    cover = (radius + 0.5 - distance).clip(0, 1).astype(np.float32)
    colour = 64 + np.array(rest[4:]) * 191  # never too dark to see
    return np.stack([np.rint(cover * level).astype(np.uint8) for level in colour.tolist()], axis=-1), centres
