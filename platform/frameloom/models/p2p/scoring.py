"""S-CPC, S-Best, S-Div and R-Best, and the error of an ordinary sample."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from ...metrics.image import cross_fade, decibels, mse, quantise, ssim
from ..contract import Scores
from .network import P2PNetwork, roll_out

CLIPS_AT_ONCE = 64


def score_model(net: P2PNetwork, truth: Tensor, noise: Tensor) -> dict[str, Scores]:
    """`truth` is B×L×frame, and `noise` S×B×(L − 1)×latent."""
    skeleton, descriptor = net.settings.network == "skeleton", net.settings.descriptor
    first = 1 if descriptor else 2  # frames that the model is given are not scored
    start, given, target = truth[:, 0], truth[:, -1 if descriptor else 1], truth[:, first:]

    def samples(guide: Tensor | None) -> Iterable[Tensor]:
        for part in noise.split(max(1, CLIPS_AT_ONCE // len(truth))):
            yield roll_out(net, start, given, part, guide)[:, :, first:]

    model = score_samples(samples(None), target, skeleton=skeleton)
    guided = score_samples(samples(truth), target, skeleton=skeleton)
    last = truth.shape[1] - 1
    fade = cross_fade(start, truth[:, -1], [step / last for step in range(first, last + 1)])
    scores = {
        "model": replace(
            model,
            metrics={**model.metrics, "r_best": guided.metrics["s_best"]},
            curves={**model.curves, "r_best": guided.curves["s_best"]},
        ),
        "repeat": score_samples([start[None, :, None].expand(1, *target.shape)], target, skeleton=skeleton),
        "cross-fade": score_samples([fade[None]], target, skeleton=skeleton),
    }
    return {name: replace(own, frames=torch.cat([truth[:, :first], own.frames], 1)) for name, own in scores.items()}  # type: ignore[list-item]


def score_samples(parts: Iterable[Tensor], truth: Tensor, *, skeleton: bool) -> Scores:
    """`parts` are S×B×N×frame samples of the B×N×frame `truth`, a few at a time. The first is the one to show."""
    parts = iter(parts)
    parts = chain([head := next(parts)], parts)
    if skeleton:
        poses = torch.cat(list(parts))
        errors = measure = (poses - truth).square().mean((-2, -1))
        best = measure.mean(2).argmin(0)
        spread = poses.var(0, correction=0).mean((-2, -1))
        name, ordinary, diversity = "mse", errors.mean(0), spread.mean(1)
    else:
        measured = [(mse(clips, truth), ssim(clips, truth)) for clips in map(quantise, parts)]
        errors, measure = (torch.cat(values) for values in zip(*measured, strict=True))
        best = measure.mean(2).argmax(0)
        spread = measure.var(0, correction=0)
        name, ordinary, diversity = "psnr", decibels(errors).mean(0), measure.mean(2).var(0, correction=0)
    best_curve = measure.take_along_dim(best[None, :, None], 0)[0]
    metrics = {
        # Arriving counts as much as all the frames on the way.
        "score": decibels((errors[..., :-1].mean((0, 2)) + errors[..., -1].mean(0)) / 2),
        name: ordinary[:, :-1].mean(1),
        f"end_{name}": ordinary[:, -1],
        "s_cpc": measure[..., -1].mean(0),
        "s_best": best_curve.mean(1),
        "s_div": diversity,
    }
    return Scores(metrics, {name: ordinary, "s_best": best_curve, "s_div": spread}, frames=head[0])
