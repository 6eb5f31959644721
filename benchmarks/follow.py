"""Films pictures with a moving camera at their own size, and has `view --follow` make each clip from its first frame.

    python benchmarks/follow.py PICTURE_OR_VIDEO... [--model MODEL]

Over 12 frames the camera shifts by up to 3% of the picture's width, rolls by up to 2° and zooms by up to 4%. The last
frame is scored, without a margin of 8%, in which the first frame may have shown nothing.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import frameloom
from frameloom.media.reader import open_video
from frameloom.metrics.image import psnr
from frameloom.models.layers.hub import pretrained
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import to_float

FRAMES = 12


def filmed(picture, rng):
    middle, move = np.array(picture.size) / 2, rng.uniform(-1, 1, 4) * [0.03, 0.03, np.radians(2), 0.04]
    for x, y, roll, zoom in np.linspace(0, move, FRAMES):
        turn = 0.9 * (1 + zoom) * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        matrix = np.column_stack([turn, middle + picture.width * np.array([x, y]) - turn @ middle])
        yield picture.transform(picture.size, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BICUBIC)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model", default="builtin:videoae")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    model, vgg = frameloom.load_model(given.model), pretrained(VGG16, "timm/vgg16.tv_in1k", torch.device("cpu"))
    for path in given.pictures:
        with open_video(path) as video:
            clip = np.stack(list(filmed(Image.fromarray(next(video.frames())[1]), rng)))
        *_, last = model.follow(clip[0], clip)
        edge = round(0.08 * max(last.shape))
        truth, *others = to_float(torch.tensor(np.stack([clip[-1], last, clip[0]])[:, None, edge:-edge, edge:-edge]))
        distances = vgg.lpips(truth, others).flatten()
        scores = [f"{psnr(one, truth).item():.1f} dB, LPIPS {d:.3f}" for one, d in zip(others, distances, strict=True)]
        print(f"{Path(path).name}, {last.shape[1]}×{last.shape[0]}: {scores[0]}; the first frame has {scores[1]}")


if __name__ == "__main__":
    main()
