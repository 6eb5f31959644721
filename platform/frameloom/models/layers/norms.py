"""Normalisation layers."""

import torch
import torch.distributed as dist
from torch import Tensor, nn


class TeamBatchNorm(nn.BatchNorm2d):
    """Over all workers' pictures. Unlike `nn.SyncBatchNorm` it also runs on CPUs, and never waits for a GPU."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
            return super().forward(features)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        exact = features.to(self.weight.dtype)
        variance, mean = (moment.double() for moment in torch.var_mean(exact, (0, 2, 3), correction=0))
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (exact.numel() // len(mean))
        count, total, squares = _AllReduce.apply(sums)
        mean, variance = (total / count).to(exact.dtype), (squares / count - (total / count).square()).to(exact.dtype)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (count / (count - 1)).to(exact.dtype), self.momentum)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * gain)[:, None, None], exact, gain[:, None, None]).to(features.dtype)


class _AllReduce(torch.autograd.Function):
    """A sum over workers. Every worker's loss depends on it, so its gradient is a sum over workers too."""

    @staticmethod
    def forward(ctx: object, values: Tensor) -> Tensor:
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> Tensor:
        return _AllReduce.apply(gradients[0])  # differentiable in turn, for a gradient penalty
