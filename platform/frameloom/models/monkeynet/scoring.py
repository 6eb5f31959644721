"""Scores of a clip rebuilt from its first frame and its motion. Clips are B×T×3×H×W."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...metrics.image import frechet_distance, psnr, quantise, ssim
from ..contract import Scores
from ..layers.resnet import ResNet18
from ..layers.warp import corner_grid, vector

EMBED_EVERY = 4
EMBEDDED = ("resnet18_distance", "resnet18_frechet")
"""Named after their backbone, because they are not the paper's AED and FID."""


def score_clips(made: Tensor, truth: Tensor, backbone: ResNet18 | None, true_codes: Tensor | None) -> Scores:
    made = quantise(made)
    # L1 counts the first frame, as the paper does. In the others a copy of it would score infinitely well.
    curves = {"l1": (made - truth).abs().mean((2, 3, 4))}
    curves |= {"psnr": psnr(made[:, 1:], truth[:, 1:]), "ssim": ssim(made[:, 1:], truth[:, 1:])}
    metrics = {name: curve.mean(1) for name, curve in curves.items()}
    if backbone is None or true_codes is None:
        return Scores(metrics, curves, frames=made, predicted=slice(1, None))
    codes = embed(made, backbone)
    metrics["resnet18_distance"] = (codes - true_codes).square().sum(-1).mean(1)
    features = {"codes": codes.flatten(0, 1), "true_codes": true_codes.flatten(0, 1)}
    return Scores(metrics, curves, features, frames=made, predicted=slice(1, None))


def embed(clips: Tensor, backbone: ResNet18) -> Tensor:
    frames = clips[:, 1::EMBED_EVERY]
    return backbone.embed(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])


def against_shapes(places: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """Whether each clip shows one solid shape on black, and each of B×T×K×2 keypoints' pixels from its centroid."""
    (height, width), brightness = truth.shape[-2:], truth.amax(2)
    half = vector((width - 1) / 2, (height - 1) / 2, truth.device).flatten()
    cover = (brightness / brightness.amax((1, 2, 3), keepdim=True).clamp(min=1e-6))[..., None]
    cover = torch.where(cover > 0.1, cover, 0)  # not the noise of compression
    pixels, area = corner_grid((height, width), truth) * half, cover.sum((2, 3)).clamp(min=1e-6)
    centroid = (cover * pixels).sum((2, 3)) / area
    # The mean squared distance from the centroid is a sixth of the area for a square, and a little less for a disc.
    spread = (cover * (pixels - centroid[:, :, None, None]).square()).sum((2, 3, 4))[..., None] / area
    solid = (spread < area / 5) & (area > 1) & (area < height * width / 4)
    distances = (places * half - centroid[:, :, None]).norm(dim=-1)
    return {"is_shape": solid.flatten(1).all(1).float(), "centroid_distances": distances.mean(1)}


def pool(features: Mapping[str, Tensor]) -> dict[str, float]:
    pooled = {}
    if "codes" in features:
        pooled["resnet18_frechet"] = frechet_distance(features["codes"], features["true_codes"])
    if "is_shape" in features and features["is_shape"].mean() > 0.9:  # one keypoint must follow the shape in every clip
        pooled["keypoint_error"] = float(torch.min(features["centroid_distances"].mean(0)))
    return pooled
