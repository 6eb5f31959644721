"""PSNR and LPIPS of the middle frames of triplets, beside a blend's, as a Markdown table.

    python benchmarks/interpolate_triplets.py MODEL FOLDER

FOLDER holds SET/NAME/im1.png, im2.png and im3.png. The model sees the two ends alone, in RGB.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import frameloom
from frameloom.metrics.image import psnr, quantise
from frameloom.models.layers.hub import pretrained
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import to_float, tune_host


def scores(model, vgg, folder):
    """PSNR and LPIPS of the model, then of the blend."""
    frames = [np.asarray(Image.open(folder / f"im{number}.png").convert("RGB")) for number in (1, 2, 3)]
    first, truth, last, made = to_float(torch.tensor(np.stack([*frames, *model.interpolate(*frames[::2])]))).split(1)
    others = [made, quantise((first + last) / 2)]
    return torch.stack([psnr(torch.cat(others), truth), vgg.lpips(truth, others)[:, 0]], dim=1).flatten()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    tune_host()
    torch.set_grad_enabled(False)
    model = frameloom.load_model(arguments.model)
    vgg = pretrained(VGG16, "timm/vgg16.tv_in1k", torch.device("cpu"))
    print("| Set | Triplets | Model, PSNR / LPIPS | Blend |\n|---|---|---|---|")
    for group in sorted({file.parents[1] for file in arguments.folder.glob("*/*/im1.png")}):
        rows = torch.stack([scores(model, vgg, file.parent) for file in group.glob("*/im1.png")])
        print(
            "| {} | {} | {:.2f} / {:.3f} | {:.2f} / {:.3f} |".format(group.name, len(rows), *rows.mean(0)), flush=True
        )


if __name__ == "__main__":
    main()
