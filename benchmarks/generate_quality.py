"""LPIPS and PSNR of `generate`'s inner frames beside a cross-fade's, as a Markdown table.

python benchmarks/generate_quality.py MODEL... --videos VIDEO... [--size 448x336] [--gap 8] [--clips 5]

Each video gives up to CLIPS clips, spread evenly over it. A model sees only their ends, which are GAP frames apart.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import frameloom
from frameloom.clips.footage import resized
from frameloom.media.reader import open_video
from frameloom.metrics.image import cross_fade, psnr, quantise
from frameloom.models.layers.hub import pretrained
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import autocast, to_float

CPU = torch.device("cpu")


def scores_of(clip: np.ndarray, models: list) -> torch.Tensor:
    """2×(1 + models): LPIPS and PSNR, of the cross-fade and then of each model."""
    made = (model.generate(clip[[0, -1]], len(clip))[0] for model in models)
    truth, *others = (to_float(torch.tensor(one)) for one in (clip, *made))
    fade = quantise(cross_fade(truth[:1], truth[-1:], np.linspace(0, 1, len(clip)).tolist())[0])
    truth, *others = (one[1:-1] for one in (truth, fade, *others))
    vgg = pretrained(VGG16, "timm/vgg16.tv_in1k", CPU)
    with autocast("bf16", CPU):  # three times as quick, where the CPU has it
        frames = zip(*(one.split(1) for one in (truth, *others)), strict=True)
        lpips = torch.cat([vgg.lpips(true, rest).float() for true, *rest in frames], 1)
    return torch.stack([lpips, psnr(torch.stack(others), truth)]).mean(2)


def row(label: str, scores: list[torch.Tensor]) -> None:
    lpips, decibels = torch.stack(scores).mean(0).tolist()
    cells = [f"{own:.4f} ({own / lpips[0]:.3f}), {db:.1f} dB" for own, db in zip(lpips, decibels, strict=True)]
    print("|", " | ".join([label, str(len(scores)), *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--videos", nargs="+", required=True)
    parser.add_argument("--size", type=lambda text: tuple(map(int, text.split("x"))), help="by default, their own")
    parser.add_argument("--gap", type=int, default=8)
    parser.add_argument("--clips", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    models, gap, every = [frameloom.load_model(uri) for uri in arguments.models], arguments.gap, []
    print("| Video | Clips | Cross-fade |", " | ".join(arguments.models), "|\n" + "|---" * (len(models) + 3) + "|")
    for path in arguments.videos:
        with open_video(path) as video:
            frames = np.stack([resized(frame, arguments.size) for _, frame in video.frames()])
        starts = np.linspace(0, len(frames) - gap - 1, min(arguments.clips, (len(frames) - 1) // gap), dtype=int)
        scores = [scores_of(frames[start : start + gap + 1], models) for start in starts]
        every += scores
        row(Path(path).name, scores)
    row("All", every)
