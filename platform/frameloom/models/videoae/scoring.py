"""PSNR, SSIM and the perceptual distance of several predictors' frames."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from ...metrics.image import psnr, quantise, ssim
from ..contract import Scores
from ..layers.hub import available
from ..layers.vgg import VGG16, perceptual_distance

PERCEPTUAL = "perceptual_distance"


def score_frames(made: Mapping[str, Tensor], clips: Tensor, scored: slice, vgg: str) -> dict[str, Scores]:
    """`made` holds each predictor's frames at the `scored` places of the B×T×3×H×W clips, or one frame for all.

    The frames at the other places were given.
    """
    truth, made = clips[:, scored], {name: quantise(frames) for name, frames in made.items()}
    curves = {name: {"psnr": psnr(frames, truth), "ssim": ssim(frames, truth)} for name, frames in made.items()}
    network, reason = available(VGG16, vgg, clips.device) if vgg else (None, "")
    if network:
        held = {name: list(network.stages(frames[:, 0])) for name, frames in made.items() if frames.shape[1] == 1}
        distances = defaultdict(list)
        for time, frame in enumerate(truth.unbind(1)):
            true = list(network.stages(frame))
            for name, frames in made.items():
                distances[name].append(
                    perceptual_distance(held.get(name) or list(network.stages(frames[:, time])), true)
                )
        for name, own in curves.items():
            own[PERCEPTUAL] = torch.stack(distances[name], 1)
    scores = {}
    for name, own in curves.items():
        whole = clips.clone()
        whole[:, scored] = made[name]
        scores[name] = Scores(
            {metric: values.mean(1) for metric, values in own.items()},
            own if truth.shape[1] > 1 else {},
            unavailable={PERCEPTUAL: reason} if reason else {},
            frames=whole,
        )
    return scores
