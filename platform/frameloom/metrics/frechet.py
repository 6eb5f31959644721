"""The distance between two sets of embeddings, each taken as a Gaussian."""

import torch
from torch import Tensor


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """‖m₁ − m₂‖² + tr(C₁ + C₂ − 2(C₁C₂)^½) between N×D sets. Small sets bias it upwards."""
    a, b = a.double(), b.double()
    # With C = RᵀR, the root's trace is the sum of R₁R₂ᵀ's singular values, which is exact for singular C too.
    first, second = (torch.linalg.qr((x - x.mean(0)) / max(1, len(x) - 1) ** 0.5).R for x in (a, b))
    traces = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + traces.clamp(min=0))
