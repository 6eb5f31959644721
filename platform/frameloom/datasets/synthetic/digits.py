"""Stochastic Moving MNIST: two digits that glide, and leave each wall in a random direction."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from ...clips.draws import uniform
from ...media.limits import Unusable

CANVAS, DIGIT, SPEED = 64, 32, 4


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
