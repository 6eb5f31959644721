"""Animates stills for which the truth is known, and compares LPIPS with that of the unchanged still.

    python benchmarks/animate_quality.py MODEL CLIP [CLIP...] [--size 448x336] [--sheet sheet.png]

Each clip drives its own first frame, which is the easiest case, and a moved, enlarged and recoloured copy of that
frame, whose truth is the clip changed alike. A few evenly spaced frames are scored. The sheet shows each truth and its
results, and then the next clip's first frame under the same driver, for which there is no truth.
"""

import argparse
from collections import defaultdict

import numpy as np
import torch
from PIL import Image

import frameloom
from frameloom.clips.footage import resized
from frameloom.media.reader import open_video
from frameloom.models.layers.hub import available
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import to_float, tune_host


def read(path, size, count):
    """The first frame, and `count` more."""
    with open_video(path) as video:
        frames = [resized(frame, size) for _, frame in video.frames()]
    return np.stack([frames[0], *(frames[(2 * at + 1) * len(frames) // (2 * count)] for at in range(count))])


def changed(clip, side):
    """The left or the right part, at 1.25 times the size and with its colour channels rotated."""
    height, width = clip.shape[1:3]
    corner = clip[:, height // 10 :, side * width // 5 :][:, : height * 4 // 5, : width * 4 // 5]
    return np.stack([resized(np.roll(frame, 1, -1), (width, height)) for frame in corner])


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--size", default="448x336")
    parser.add_argument("--frames", type=int, default=4, help="scored in each clip")
    parser.add_argument("--sheet")
    arguments = parser.parse_args()
    tune_host()
    model, size = frameloom.load_model(arguments.model), tuple(map(int, arguments.size.split("x")))
    vgg, reason = available(VGG16, "timm/vgg16.tv_in1k", torch.device("cpu"))
    if vgg is None:
        parser.error(reason)
    untrained = model.config.build().eval()
    methods = {"model": (model, None), "untrained": (untrained, None), "relative": (model, "relative")}
    clips, scores, rows = [read(path, size, arguments.frames) for path in arguments.clips], defaultdict(list), []

    def report(label, still, *others):
        print(f"| {label} | {still:.4f} |", *(f"{other / still:.2f} |" for other in others), flush=True)

    print("| Clip | Still | Its LPIPS |", *(f"{name} |" for name in methods), "\n" + "|---" * (3 + len(methods)) + "|")
    for number, (path, clip) in enumerate(zip(arguments.clips, clips, strict=True)):
        for case, truth in (("own", clip), ("changed", changed(clip, number % 2))):
            made = [one.animate(truth[0], clip, transfer=transfer) for one, transfer in methods.values()]
            frames = to_float(torch.tensor(np.stack([truth, truth[[0] * len(truth)], *made], 1)[1:]))
            scores[case].append(torch.cat([vgg.lpips(row[:1], row[1:].split(1)) for row in frames], 1).mean(1))
            report(f"{path} | {case}", *scores[case][-1])
            rows += [truth, made[0]]
        rows.append(model.animate(clips[(number + 1) % len(clips)][0], clip))
    for case, own in scores.items():
        report(f"Mean | {case}", *torch.stack(own).mean(0))
    if arguments.sheet:
        Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(arguments.sheet)


if __name__ == "__main__":
    main()
