"""Writes the generated footage that `builtin:videoae` is trained on: python footage.py DATASET

A camera shifts, rolls and zooms over a flat picture, while a disc moves in front of it by itself. The pictures are
"dead leaves": overlapping shapes of all sizes, which have the edges and the spectrum of photographs.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.camera_moves import write_camera_moves

SIDE, LEAVES, LARGEST = 384, 2500, 200


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    palette = rng.uniform(40, 215, (6, 1)) + rng.normal(0, rng.uniform(5, 45), (6, 3))
    picture = Image.new("RGB", (SIDE, SIDE), tuple(palette[0].astype(int).tolist()))
    draw, smallest, contrast = ImageDraw.Draw(picture), rng.uniform(3, 30), rng.uniform(3, 30)
    # With a density of 1/r³, every scale looks alike.
    for radius in rng.uniform(LARGEST**-2, smallest**-2, LEAVES) ** -0.5:
        colour = (rng.choice(palette) + rng.normal(0, contrast)).clip(0, 255).astype(int)
        circle = (*rng.uniform(0, SIDE, 2).tolist(), float(radius))
        draw.regular_polygon(circle, int(rng.choice([3, 4, 4, 24])), rng.uniform(0, 360), tuple(colour.tolist()))
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2))))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    counts = {"train": 120, "val": 15, "test": 15}
    pictures = {split: [dead_leaves(rng) for _ in range(count)] for split, count in counts.items()}
    print(write_camera_moves(sys.argv[1], pictures, clips=500, frames=12, objects=1))
