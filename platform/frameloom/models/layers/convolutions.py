"""PyTorch's convolutions, with the same weights, which on a CPU take the way of `winograd` wherever that is quicker."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .winograd import TILE, Plan

# In the time of one operation of PyTorch's forward kernel, as measured on Zen 3 cores.
PER_PRODUCT, PER_CHANNEL, PER_KERNEL_VALUE, PER_CALL = 1.25, 450, 130, 2e7
SLOW_WEIGHT_GRADIENT = 1.6
"""PyTorch's own takes two to four times as long as its forward pass."""


class Conv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        """For square kernels and one group."""
        return conv(maps, self.weight, self.bias, self.stride[0], int(self.padding[0]), self.dilation[0])


class Conv3d(nn.Conv3d):
    def forward(self, volumes: Tensor) -> Tensor:
        return conv(volumes, self.weight, self.bias, self.stride[0], int(self.padding[0]))


class ConvTranspose2d(nn.ConvTranspose2d):
    def forward(self, maps: Tensor, output_size: None = None) -> Tensor:  # type: ignore[override]
        return conv_transpose(maps, self.weight, self.bias, self.stride[0], int(self.padding[0]))


def conv(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, dilation: int = 1) -> Tensor:
    """Of pictures or of volumes."""
    if dilation == 1 and (plan := _plan(maps, maps.shape[-2:], weight, stride, padding)):
        return _fast(maps, weight, bias, plan, transposed=False)
    return (F.conv2d if maps.ndim == 4 else F.conv3d)(maps, weight, bias, stride, padding, dilation)


def conv_transpose(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    size = [(side - 1) * stride - 2 * padding + weight.shape[-1] for side in maps.shape[-2:]]
    if plan := _plan(maps, size, weight, stride, padding):
        return _fast(maps, weight, bias, plan, transposed=True)
    return F.conv_transpose2d(maps, weight, bias, stride, padding)


def _plan(maps: Tensor, wide: Any, weight: Tensor, stride: int, padding: int) -> Plan | None:
    if not maps.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return None
    kernel, is_volume = weight.shape[-1], maps.ndim == 5
    if (kernel, stride, padding) not in ((3, 1, 1), *(() if is_volume else ((4, 1, 0), (4, 2, 1)))):
        return None
    depth, shape = (maps.shape[2], weight.shape) if is_volume else (1, weight[:, :, None].shape)
    plan = Plan(len(maps), depth, (wide[0], wide[1]), tuple(shape), stride, padding)  # type: ignore[arg-type]
    return plan if is_quicker(plan, learning=weight.requires_grad and torch.is_grad_enabled()) else None


def is_quicker(plan: Plan, *, learning: bool) -> bool:
    narrow, wide, depth, *_ = plan.weight
    layers, channels = plan.count * plan.depth, wide * plan.stride**2
    kernels = plan.span**2 * depth * channels * narrow
    each_tile = 2 * PER_PRODUCT * kernels + TILE**2 * PER_CHANNEL * (channels + narrow)
    ours = layers * math.prod(plan.tiles) * each_tile + PER_KERNEL_VALUE * kernels + PER_CALL
    return ours < 2 * layers * math.prod(plan.narrow) * math.prod(plan.weight) * (
        SLOW_WEIGHT_GRADIENT if learning else 1
    )


def _fast(maps: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, *, transposed: bool) -> Tensor:
    if maps.ndim == 4:
        made = _Fast.apply(maps[:, :, None].movedim(1, -1), weight[:, :, None], plan, transposed)[:, 0]
    else:
        made = _Fast.apply(maps.movedim(1, -1), weight, plan, transposed)
    # A tensor of its own, which an activation may overwrite.
    return (made.clone(memory_format=torch.contiguous_format) if bias is None else made + bias).movedim(-1, 1)


class _Fast(torch.autograd.Function):
    """A transposed convolution is the adjoint of a plain one, so each one's backward pass is the other."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, plan: Plan, transposed: bool) -> Tensor:
        ctx.plan, ctx.transposed = plan, transposed
        ctx.save_for_backward(maps if ctx.needs_input_grad[1] else None, weight)
        kernels = plan.kernels(weight)
        return plan.backward(maps, kernels, None)[0] if transposed else plan.forward(maps, kernels)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), plan, [gradient] = ctx.saved_tensors, ctx.plan, gradients
        kernels = plan.kernels(weight) if ctx.needs_input_grad[0] else None
        if ctx.transposed:
            for_maps = None if kernels is None else plan.forward(gradient, kernels)
            for_weight = None if maps is None else plan.backward(maps, None, gradient)[1]
        else:
            for_maps, for_weight = plan.backward(gradient, kernels, maps)
        return None if kernels is None else for_maps, None if maps is None else for_weight, None, None
