"""Writes camera moves over real pictures, with true poses: the data behind the Video Autoencoder's figures.

python benchmarks/camera_moves.py DATASET --train A.mp4 B.mp4 --val C.mp4 --test D.mp4 photo.jpg [--objects 2]
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from frameloom.media.reader import open_video

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.camera_moves import write_camera_moves

HEIGHT, PICTURES_EACH = 270, 12


@dataclass
class Arguments:
    dataset: tyro.conf.Positional[str]
    train: list[Path]
    """Videos, frame folders or pictures."""
    val: list[Path]
    test: list[Path]
    clips: int = 500
    frames: int = 30
    objects: int = 0
    """Discs that move by themselves, for the 4D model."""
    ledge: bool = False
    """A nearer strip across the lower part of each view, which shows parallax."""


def pictures(path: Path) -> list[np.ndarray]:
    with open_video(path) as video:
        frames = [frame for _, frame in video.frames((HEIGHT * video.width // video.height, HEIGHT))]
    return frames[:: -(-len(frames) // PICTURES_EACH)]


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    stills = {name: [p for path in getattr(given, name) for p in pictures(path)] for name in ("train", "val", "test")}
    options = {name: getattr(given, name) for name in ("clips", "frames", "objects", "ledge")}
    print(write_camera_moves(given.dataset, stills, **options))
