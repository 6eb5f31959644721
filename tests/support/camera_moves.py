"""Camera moves over a picture, with their true poses: sideways, forward, and rolling."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from frameloom.datasets.dataset import Dataset
from frameloom.datasets.ingest.cameras import Camera
from frameloom.datasets.synthetic import write_arrays

SIDE, OVERSAMPLE = 64, 3
# For each frame: pixels across and down, radians, and the share of the distance to the picture.
SPEED = np.array([1.5, 1.5, np.radians(1.2), 0.012])
OBJECT_SPEED = 2.5


def write_camera_moves(
    url: str | os.PathLike[str],
    pictures: Mapping[str, Sequence[np.ndarray]],
    *,
    clips: int,
    frames: int,
    objects: int = 0,
    ledge: bool = False,
    seed: int = 0,
) -> Dataset:
    """`clips` camera moves with their true poses, split 80/10/10. `pictures` gives each split's uint8 H×W×3 ones."""
    kinds = ["val", "test", *["train"] * 8]
    splits = {f"{clip:06d}": kinds[clip % 10] for clip in range(clips)}
    cameras: dict[str, Sequence[Camera]] = {}

    def move(name: str) -> np.ndarray:
        own, rng = pictures[splits[name]], np.random.default_rng([seed, int(name)])
        array, cameras[name] = camera_move(own[int(rng.integers(len(own)))], frames, rng, objects, ledge)
        return array

    return write_arrays(url, ((name, move(name)) for name in splits), splits=splits, cameras=cameras)


def camera_move(
    picture: np.ndarray, frames: int, rng: np.random.Generator, objects: int = 0, ledge: bool = False
) -> tuple[np.ndarray, list[Camera]]:
    """uint8 T×64×64×3. Each of the four motions has a steady speed, and half as much jitter.

    `objects` are discs cut from the picture, which glide in front of it by themselves. A `ledge` crosses the
    lower part of the view, a third of the way to the camera. The lens is 53° wide.
    """
    steps = SPEED * (rng.uniform(-1, 1, 4) + rng.uniform(-0.5, 0.5, (frames, 4)))
    x, y, roll, nearer = (steps.cumsum(0) - steps.cumsum(0).mean(0)).T
    distance, side = np.exp(-nearer), SIDE * OVERSAMPLE
    # The picture is scaled so that every view lies inside it.
    reach = (np.maximum(abs(x), abs(y)) + SIDE / 2 * distance * (abs(np.cos(roll)) + abs(np.sin(roll)))).max()
    scale = 2 * reach * OVERSAMPLE * rng.uniform(1, 1.6) / min(picture.shape[:2])
    size = np.ceil(np.array(picture.shape[1::-1]) * scale).astype(int)
    wall = Image.fromarray(picture).resize(size.tolist(), Image.Resampling.BICUBIC)
    middle = rng.uniform(reach * OVERSAMPLE, np.maximum(size - reach * OVERSAMPLE, reach * OVERSAMPLE))
    discs = [_disc(wall, frames, rng) for _ in range(objects)]
    foreground = wall.rotate(180).convert("RGBA")
    foreground.paste((0, 0, 0, 0), (0, 0, wall.width, int(middle[1] + rng.uniform(0.05, 0.2) * side)))

    clip, cameras = [], []
    for time in range(frames):
        cos, sin = np.cos(roll[time]), np.sin(roll[time])
        turn, place = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.array([x[time], y[time]])
        view = _seen(wall, middle + OVERSAMPLE * place, distance[time] * turn[:2, :2])
        if ledge:
            layer = _seen(foreground, middle + OVERSAMPLE * place, (distance[time] - 1 / 3) * turn[:2, :2])
            view.paste(layer, mask=layer)
        for patch, mask, corners in discs:
            view.paste(patch, tuple(corners[time].tolist()), mask)
        clip.append(np.asarray(view.resize((SIDE, SIDE), Image.Resampling.BICUBIC)))
        centre = np.array([*place, -SIDE * distance[time]])
        cameras.append(Camera((1, 1, 0.5, 0.5), np.column_stack([turn.T, -turn.T @ centre]).tolist()))
    return np.stack(clip), cameras


def _seen(layer: Image.Image, middle: np.ndarray, linear: np.ndarray) -> Image.Image:
    side = SIDE * OVERSAMPLE
    matrix = np.column_stack([linear, middle - linear @ [side / 2, side / 2]]).ravel().tolist()
    return layer.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _disc(wall: Image.Image, frames: int, rng: np.random.Generator) -> tuple[Image.Image, Image.Image, np.ndarray]:
    width = int(rng.uniform(14, 26) * OVERSAMPLE)
    left, top = rng.integers(0, np.array(wall.size) - width).tolist()
    mask = Image.new("L", (width, width))
    ImageDraw.Draw(mask).ellipse((0, 0, width - 1, width - 1), fill=255)
    room = SIDE * OVERSAMPLE - width
    straight = rng.uniform(0, room, 2) + np.arange(frames)[:, None] * rng.uniform(-1, 1, 2) * OBJECT_SPEED * OVERSAMPLE
    bouncing = room - abs(straight % (2 * room) - room)
    return wall.crop((left, top, left + width, top + width)).rotate(180), mask, bouncing.round().astype(int)
