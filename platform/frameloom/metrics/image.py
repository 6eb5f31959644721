"""Measures between pictures, and the baseline that a result should stand beside.

Pictures are …×C×H×W in [0, 1], with one value for each. Leading dimensions broadcast.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_PSNR = 100.0
WINDOW, SIGMA = 11, 1.5


def quantise(pictures: Tensor) -> Tensor:
    """Rounded to 8 bits, as a user would receive them."""
    return pictures.float().clamp(0, 1).mul(255).round() / 255


def mse(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean((-3, -2, -1))


def decibels(squared_error: Tensor) -> Tensor:
    """Capped, so that one exact frame cannot make a mean infinite."""
    return (-10 * squared_error.log10()).clamp(max=MAX_PSNR)


def psnr(a: Tensor, b: Tensor) -> Tensor:
    return decibels(mse(a, b))


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Per channel, with an 11×11 Gaussian window of σ 1.5, over the region where the window fits."""
    # Each side's own moments are taken before broadcasting: one truth often faces many samples.
    mean_a, mean_b = _blur(a), _blur(b)
    product, squares = mean_a * mean_b, mean_a.square() + mean_b.square()
    covariance = _blur(a * b) - product
    variances = _blur(a * a) + _blur(b * b) - squares
    similarity = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    return similarity.mean((-3, -2, -1))


def _blur(pictures: Tensor) -> Tensor:
    offsets = torch.arange(WINDOW, dtype=pictures.dtype, device=pictures.device) - WINDOW // 2
    taps = (-offsets.square() / (2 * SIGMA**2)).softmax(0)
    # Every plane becomes a channel of one picture, which is the shape that depthwise kernels are quick at.
    planes = pictures.reshape(1, -1, *pictures.shape[-2:])
    count = planes.shape[1]
    planes = F.conv2d(planes, taps.view(1, 1, -1, 1).repeat(count, 1, 1, 1), groups=count)
    planes = F.conv2d(planes, taps.view(1, 1, 1, -1).repeat(count, 1, 1, 1), groups=count)
    return planes.reshape(*pictures.shape[:-2], *planes.shape[-2:])


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """‖m₁ − m₂‖² + tr(C₁ + C₂ − 2(C₁C₂)^½) between N×D embeddings. Small sets bias it upwards."""
    a, b = a.double(), b.double()
    # With C = RᵀR, the root's trace is the sum of R₁R₂ᵀ's singular values, which is exact for singular C too.
    first, second = (torch.linalg.qr((x - x.mean(0)) / max(1, len(x) - 1) ** 0.5).R for x in (a, b))
    traces = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + traces.clamp(min=0))


def cross_fade(first: Tensor, last: Tensor, times: Sequence[float]) -> Tensor:
    """B×… frames to B×len(times)×…, from `first` at time 0 to `last` at time 1."""
    return torch.stack([torch.lerp(first, last, float(time)) for time in times], dim=1)
