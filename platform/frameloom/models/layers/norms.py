"""Batch norm over all workers' pictures.

Unlike `nn.SyncBatchNorm` it never waits for a GPU, runs on CPUs, compiles, and serves a gradient penalty.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from . import norm_kernels
from .norm_kernels import AXES, per_channel


@dataclass
class Team:
    """Who shares a pass. The trainer gives one to all of a model's layers, and keeps it up to date."""

    rank: int = 0
    clips: tuple[int, ...] = (1,)
    """Each worker's."""


class TeamBatchNorm(nn.BatchNorm2d):
    team = Team()
    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, features: Tensor, groups: int = 1) -> Tensor:
        """In training, `groups` equal parts of the batch are normalised as if they had come one after another."""
        is_alone = len(self.team.clips) == 1
        if not self.training or (is_alone and groups == 1):
            return super().forward(features)
        if groups == 1:
            return self._normalised(
                features, self.running_mean, self.running_var, self.weight, self.bias, self.momentum
            )
        if is_alone and not torch.compiler.is_compiling():
            return torch.cat([self(group) for group in features.chunk(groups)])
        # The groups pose as more channels. Then workers exchange one message, and compiled code suits any number.
        wide = features.unflatten(0, (groups, -1)).permute(1, 3, 4, 0, 2).flatten(3).movedim(-1, 1)
        means, variances = (self.running_mean.new_zeros(wide.shape[1]) for _ in range(2))
        wide = self._normalised(wide, means, variances, self.weight.repeat(groups), self.bias.repeat(groups), 1.0)
        ages = torch.arange(groups - 1, -1, -1, dtype=means.dtype, device=means.device)
        shares = self.momentum * (1 - self.momentum) ** ages[:, None]
        for running, found in (self.running_mean, means), (self.running_var, variances):
            running.add_((shares * (found.view(groups, -1) - running)).sum(0))
        return wide.movedim(1, -1).unflatten(3, (groups, -1)).permute(3, 0, 1, 2, 4).flatten(0, 1).movedim(-1, 1)

    def _normalised(
        self, features: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor, bias: Tensor, momentum: float
    ) -> Tensor:
        rank, clips, channels = self.team.rank, self.team.clips, features.shape[1]
        if len(clips) == 1:
            return F.batch_norm(features, running_mean, running_var, weight, bias, True, momentum, self.eps)
        features = features.contiguous(memory_format=torch.channels_last)
        kernels, values = kernels_for(features), features.detach()
        each = values.numel() // (channels * clips[rank])
        blank, counts, whole_counts = _constants(channels, each, clips, weight.dtype, weight.device)
        # A table with a row for each worker, which each fills in for itself.
        rows = [blank] * rank + [*kernels.batch_norm_stats(values, self.eps)] + [blank] * (len(clips) - 1 - rank)
        dist.all_reduce(table := torch.cat(rows))
        mean, invstd = kernels.batch_norm_gather_stats_with_counts(
            values,
            *table.view(len(clips), 2, channels).unbind(1),
            running_mean,
            running_var,
            momentum,
            self.eps,
            counts,
        )
        return _Normalise.apply(features, weight, bias, mean, invstd, whole_counts, self.eps)


def kernels_for(features: Tensor) -> Any:
    """PyTorch has the fused ones for CUDA only, and its compiler cannot trace them. That fuses the plain ones."""
    return torch if features.is_cuda and not torch.compiler.is_compiling() else norm_kernels


@functools.cache
def _constants(
    channels: int, each: int, clips: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """A blank row, and each worker's number of values in a channel, in the two types that the kernels take."""
    counts = torch.cat([torch.full((1,), each * own, dtype=torch.int32, device=device) for own in clips])
    return torch.zeros(2 * channels, dtype=dtype, device=device), counts.to(dtype), counts


class _Normalise(torch.autograd.Function):
    """Its gradient allows for the statistics being those of all workers' features."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        invstd: Tensor,
        counts: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(features, mean, invstd, weight, counts)
        return kernels_for(features).batch_norm_elemt(features, weight, bias, mean, invstd, eps)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        pull_back = _PullBack.apply if torch.is_grad_enabled() else _pull_back
        return *pull_back(slopes[0], *ctx.saved_tensors)[:3], None, None, None, None


def _pull_back(
    slope: Tensor, features: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the features, weight and bias. Then Σ g and Σ g·(x − μ) over all workers, for slopes g."""
    kernels, given = (
        kernels_for(features),
        (slope.contiguous(memory_format=torch.channels_last), features, mean, invstd),
    )
    total, moment, of_weight, of_bias = kernels.batch_norm_backward_reduce(*given, weight, True, True, True)
    dist.all_reduce(sums := torch.cat([total, moment]))
    return kernels.batch_norm_backward_elemt(*given, weight, *sums.chunk(2), counts), of_weight, of_bias, sums


class _PullBack(torch.autograd.Function):
    """For a gradient penalty, which differentiates the features' gradient in turn.

    That gradient is γ·Q(g), where Q(g) = s·(g − mean g − x̂·mean(g·x̂)) and s is `invstd`. Q is its own transpose, and
    ∂ Σ u·Q(g) / ∂x = −s²/N · [(x − μ)·Σ u·Q(g) + Q(u)·Σ g·(x − μ) + Q(g)·Σ u·(x − μ)].
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        pulled, *others = _pull_back(*inputs)
        ctx.save_for_backward(*inputs, others[-1])
        ctx.mark_non_differentiable(*others)
        return pulled, *others

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        (g, features, mean, invstd, weight, counts, g_sums), u = ctx.saved_tensors, slopes[0]
        given = features, mean, invstd, torch.ones_like(weight)
        q_g = kernels_for(features).batch_norm_backward_elemt(g, *given, *g_sums.chunk(2), counts)
        q_u, _, _, u_sums = _pull_back(u, *given, counts)
        of_weight = (u * q_g).sum(AXES)
        dist.all_reduce(total := of_weight.clone())
        of_features = (features - per_channel(mean)) * per_channel(total)
        of_features.addcmul_(q_u, per_channel(g_sums.chunk(2)[1])).addcmul_(q_g, per_channel(u_sums.chunk(2)[1]))
        scale = -weight * invstd.square() / counts.sum()
        return q_u * per_channel(weight), of_features * per_channel(scale), None, None, of_weight, None
