"""The difference between two volumes, weighted by how much each value changes the picture."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..tensors import exact, full_precision

EMPTY = 0.005


def saliency(renderer: Callable[[Tensor], Tensor], volumes: Tensor) -> Tensor:
    """S(V) = |g| / max|g| in each N×C×D×H×W volume by itself, with g = ∂ mean(render(V)) / ∂V. It has no gradient."""
    # A slope is a sum of terms that nearly cancel. In bf16 a small one can be ten times off, which turns the cosine.
    with torch.enable_grad(), full_precision(volumes.device):
        volumes = exact(volumes.detach()).requires_grad_()
        (slope,) = torch.autograd.grad(renderer(volumes).clamp(0, 1).mean((1, 2, 3)).sum(), volumes)
    slope = slope.abs_()
    return slope.div_(slope.amax((1, 2, 3, 4), keepdim=True).clamp(min=1e-12))


def gate(volumes: Tensor) -> Tensor:
    """N×1×D×H×W: whether a cell holds anything."""
    return volumes.detach().abs().amax(1, keepdim=True) > EMPTY


def weighted_errors(made: Tensor, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """One minus the cosine over channels, which is 1 for an empty cell, and the mean absolute difference."""
    x, z = exact(made) * (weights * gate(made)), exact(target) * (weights * gate(target))
    lengths = [(side * side).sum(1).clamp(min=1e-12).rsqrt() for side in (x, z)]
    return 1 - ((x * z).sum(1) * lengths[0] * lengths[1]).mean(), (x - z).abs().mean()
