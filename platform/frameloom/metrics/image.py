"""Measures between pictures: …×C×H×W in [0, 1], one value per picture. Leading dimensions broadcast."""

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
