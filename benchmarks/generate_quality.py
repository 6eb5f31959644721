"""LPIPS of `generate`'s inner frames as a share of a cross-fade's, as a Markdown table.

python benchmarks/generate_quality.py MODEL VIDEO... [--size 448x336] [--gap 8] [--clips 6]

Each video gives up to CLIPS clips, spread evenly over it. The model sees only their ends, GAP frames apart.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import frameloom
from frameloom.clips.footage import resized
from frameloom.media.reader import open_video
from frameloom.metrics.image import cross_fade, psnr, quantise
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import to_float


def row(label: str, scores: torch.Tensor) -> None:
    """`scores` are clips×4: LPIPS and then PSNR, of the model and of the cross-fade."""
    own, fade, own_psnr, fade_psnr = scores.mean(0).tolist()
    cells = [
        label,
        len(scores),
        f"{own:.4f}",
        f"{fade:.4f}",
        f"{own / fade:.3f}",
        f"{own_psnr:.1f}",
        f"{fade_psnr:.1f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--size", type=lambda text: tuple(map(int, text.split("x"))), help="by default, their own")
    parser.add_argument("--gap", type=int, default=8)
    parser.add_argument("--clips", type=int, default=6)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    model, vgg, gap, every = frameloom.load_model(arguments.model), VGG16(), arguments.gap, []
    print("| Video | Clips | LPIPS | Cross-fade's | Share | PSNR | Cross-fade's |\n" + "|---" * 7 + "|")
    for path in arguments.videos:
        with open_video(path) as video:
            frames = np.stack([resized(frame, arguments.size) for _, frame in video.frames()])
        scores = []
        for start in np.linspace(0, len(frames) - gap - 1, min(arguments.clips, (len(frames) - 1) // gap), dtype=int):
            clip = frames[start : start + gap + 1]
            truth, made = (to_float(torch.tensor(one)) for one in (clip, model.generate(clip[[0, -1]], gap + 1)[0]))
            fade = quantise(cross_fade(truth[:1], truth[-1:], [step / gap for step in range(gap + 1)])[0])
            truth, *others = (one[1:-1] for one in (truth, made, fade))
            scores.append(torch.cat([vgg.lpips(truth, others), psnr(torch.stack(others), truth)]).mean(1))
        every += scores
        row(Path(path).name, torch.stack(scores))
    row("All", torch.stack(every))
