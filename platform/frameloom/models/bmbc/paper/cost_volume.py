"""The bilateral cost volume: how well the two frames agree along each straight path through a pixel at time t."""

import torch
from torch import Tensor

from ...layers.warp import is_inside, positions, sample

VALUES_PER_CHUNK = {"cpu": 2**21}
"""Samples taken at once. A CPU wants them in its cache; a GPU wants few launches."""


def normalise(features: Tensor) -> Tensor:
    features = features.float().contiguous()  # the sampler is quickest on planes
    return features * (features.square().sum(1, keepdim=True) + 1e-6).rsqrt()


def cost_volume(first: Tensor, last: Tensor, motion: Tensor, t: float, radius: int) -> Tensor:
    """B×(2r+1)²×H×W products of normalised features, in the order of rows of offsets.

    `motion` is half the displacement from `first` to `last`. It is read at x for every offset, so this is not a
    correlation of two warped maps.
    """
    steps = torch.arange(-radius, radius + 1, dtype=torch.float32, device=motion.device)
    offsets = torch.cartesian_prod(steps, steps).flip(1)[..., None, None]
    at_once = max(1, VALUES_PER_CHUNK.get(motion.device.type, 2**27) // first.numel())
    costs = []
    for chunk in offsets.split(at_once):
        paths = motion[:, None] + chunk
        (early, early_inside), (late, late_inside) = _along(first, paths, -2 * t), _along(last, paths, 2 * (1 - t))
        costs.append((early * late).sum(1) * early_inside * late_inside)
    return torch.cat(costs, dim=1)


def _along(features: Tensor, paths: Tensor, scale: float) -> tuple[Tensor, Tensor | int]:
    """Features (B×C×offsets×H×W) at the ends of B×offsets×2×H×W paths, and whether those lie in the picture."""
    if scale == 0:
        return features[:, :, None], 1
    points = positions(paths, scale)
    if len(features) == 1:  # a CPU's threads share out the batch, so the offsets pose as one
        values = sample(features.expand(paths.shape[1], -1, -1, -1), points[0]).transpose(0, 1)[None]
    else:
        values = sample(features, points.transpose(1, 2).flatten(2, 3)).unflatten(2, (paths.shape[1], -1))
    return values, is_inside(points, features.shape[-2:])[:, :, 0]
