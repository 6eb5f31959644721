"""Generated clips: Stochastic Moving MNIST, whose digits leave each wall in a random direction, and moving shapes."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from ...clips.draws import uniform
from ...media.limits import Unusable

CANVAS, DIGIT, SPEED = 64, 32, 4
SMALLEST, LARGEST = 8, 14  # a shape's width


def moving_digits(digits: np.ndarray, frames: int, clip: int, *, seed: int = 0, count: int = 2) -> np.ndarray:
    """Clip number `clip`, as uint8 T×64×64×3. `digits` is uint8 N×H×W, such as MNIST's 28×28."""
    draws = iter(uniform(seed, np.array([clip]), count * (5 + 4 * frames))[0].tolist())

    def between(low: int, high: int) -> int:
        return low + int(next(draws) * (high - low + 1))

    room = CANVAS - DIGIT
    canvas = np.zeros((frames, CANVAS, CANVAS), np.uint16)
    for _ in range(count):
        picture = Image.fromarray(digits[between(0, len(digits) - 1)].astype(np.uint8))
        digit = np.asarray(picture.resize((DIGIT, DIGIT), Image.Resampling.BILINEAR))
        position = [between(0, room - 1), between(0, room - 1)]  # y, x
        velocity = [between(-SPEED, SPEED), between(-SPEED, SPEED)]
        for frame in canvas:
            for axis in (0, 1):
                if not 0 <= position[axis] < room:
                    is_low = position[axis] < 0
                    position[axis] = 0 if is_low else room - 1
                    velocity[axis] = between(1, SPEED) if is_low else between(-SPEED, -1)
                    velocity[1 - axis] = between(-SPEED, SPEED)
            y, x = position
            frame[y : y + DIGIT, x : x + DIGIT] += digit
            position = [y + velocity[0], x + velocity[1]]
    grey = np.minimum(canvas, 255).astype(np.uint8)
    return np.stack([grey] * 3, axis=-1)


def read_idx(path: str | Path) -> np.ndarray:
    """An MNIST image file, packed with gzip or not."""
    try:
        data = Path(path).read_bytes()
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
        magic, *shape = struct.unpack_from(">4I", data)
        if magic == 0x803 and shape[0]:
            return np.frombuffer(data, np.uint8, offset=16).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error):
        pass
    raise Unusable(path, "not a whole MNIST image file")


def moving_shape(clip: int, seed: int = 0, frames: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """A circle or square on a curve: uint8 T×64×64×3, and its centres, T×2 (x, y), with a pixel's middle at + 0.5."""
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
