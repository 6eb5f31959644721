"""The five steps of a synchronised batch norm, in plain operations, with the signatures of PyTorch's CUDA kernels."""

import torch
from torch import Tensor

from ..tensors import exact

AXES = (0, 2, 3)


def per_channel(values: Tensor) -> Tensor:
    return values[:, None, None]


def batch_norm_stats(features: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(exact(features), AXES, correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    features: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """From a row for each worker."""
    total = counts.sum()
    shares = counts[:, None] / total
    mean = (shares * means).sum(0)
    with_eps = (shares * (invstds**-2 + (means - mean).square())).sum(0)
    running_mean.lerp_(mean, momentum)
    running_var.lerp_((with_eps - eps) * (total / (total - 1)), momentum)
    return mean, with_eps.rsqrt()


def batch_norm_elemt(
    features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    gain = weight * invstd
    return torch.addcmul(per_channel(bias - mean * gain), features, per_channel(gain)).to(features.dtype)


def batch_norm_backward_reduce(
    slope: Tensor, features: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor, *wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Σ g, Σ g·(x − μ), and the gradients of the weight and the bias."""
    total, moment = slope.sum(AXES, dtype=mean.dtype), (slope * (features - per_channel(mean))).sum(AXES)
    return total, moment, moment * invstd, total


def batch_norm_backward_elemt(
    slope: Tensor,
    features: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor,
    total: Tensor,
    moment: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    along = per_channel(moment * invstd.square() / count)
    centred = (slope - per_channel(total / count)).addcmul(features - per_channel(mean), along, value=-1)
    return (centred * per_channel(weight * invstd)).to(features.dtype)
