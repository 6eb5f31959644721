"""PyTorch's convolutions, with the same weights, which on a CPU take the way of `winograd` wherever that is quicker."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .winograd import TILE, Plan

# In the time of one operation of PyTorch's forward kernel, as measured on Zen 3 cores.
PER_PRODUCT, PER_CHANNEL, PER_KERNEL_VALUE, PER_CALL = 1.25, 540, 300, 2e7
SLOW_TRANSPOSE, SLOW_WEIGHT_GRADIENT = 1.2, 1.3
"""Against that kernel. PyTorch's weight gradient takes longer than its forward pass."""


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
    if dilation > 1 and padding == dilation and maps.is_cpu and not any(side % dilation for side in maps.shape[2:]):
        return _by_phases(maps, weight, bias, dilation)
    if dilation == 1 and (plan := _plan(maps, maps.shape[-2:], weight, stride, padding)):
        return _Fast.apply(maps, weight.view_as(weight), bias, plan, False)
    return (F.conv2d if maps.ndim == 4 else F.conv3d)(maps, weight, bias, stride, padding, dilation)


def conv_transpose(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    size = [(side - 1) * stride - 2 * padding + weight.shape[-1] for side in maps.shape[-2:]]
    if plan := _plan(maps, size, weight, stride, padding, transposed=True):
        return _Fast.apply(maps, weight.view_as(weight), bias, plan, True)
    return F.conv_transpose2d(maps, weight, bias, stride, padding)


def _by_phases(maps: Tensor, weight: Tensor, bias: Tensor | None, gap: int) -> Tensor:
    """A dilated convolution is a plain one of each grid of every `gap`-th pixel."""
    count, _, height, width = maps.shape
    phases = maps.unflatten(3, (-1, gap)).unflatten(2, (-1, gap)).permute(0, 3, 5, 2, 4, 1).flatten(0, 2)
    made = conv(phases.movedim(-1, 1), weight, bias, 1, 1).unflatten(0, (count, gap, gap))
    return made.permute(0, 4, 1, 5, 2, 3).reshape(count, height, width, -1).movedim(-1, 1)


def _plan(
    maps: Tensor, wide: Any, weight: Tensor, stride: int, padding: int, *, transposed: bool = False
) -> Plan | None:
    if not maps.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return None
    kernel, is_volume = weight.shape[-1], maps.ndim == 5
    if (kernel, stride, padding) not in ((3, 1, 1), *(() if is_volume else ((4, 1, 0), (4, 2, 1)))):
        return None
    depth, shape = (maps.shape[2], weight.shape) if is_volume else (1, weight[:, :, None].shape)
    plan = Plan(len(maps), depth, (wide[0], wide[1]), tuple(shape), stride, padding)  # type: ignore[arg-type]
    is_learning = weight.requires_grad and torch.is_grad_enabled()
    return (
        plan if is_quicker(plan, SLOW_WEIGHT_GRADIENT if is_learning else SLOW_TRANSPOSE if transposed else 1) else None
    )


def is_quicker(plan: Plan, slowness: float) -> bool:
    narrow, wide, depth, *_ = plan.weight
    layers, channels = plan.count * plan.depth, wide * plan.stride**2
    kernels = plan.span**2 * depth * channels * narrow
    each_tile = 2 * PER_PRODUCT * kernels + TILE**2 * PER_CHANNEL * (channels + narrow)
    ours = layers * math.prod(plan.tiles) * each_tile + PER_KERNEL_VALUE * kernels + PER_CALL
    return ours < 2 * layers * math.prod(plan.narrow) * math.prod(plan.weight) * slowness


class _Fast(torch.autograd.Function):
    """A transposed convolution is the adjoint of a plain one, so each one's backward pass is the other."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, transposed: bool) -> Tensor:
        ctx.plan, ctx.transposed = plan, transposed
        ctx.save_for_backward(maps if ctx.needs_input_grad[1] else None, weight)
        return _applied(plan, maps, weight, bias, transposed)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), plan, [gradient] = ctx.saved_tensors, ctx.plan, gradients
        for_maps = for_weight = for_bias = None
        if ctx.needs_input_grad[0]:
            for_maps = _applied(plan, gradient, weight, None, not ctx.transposed)
        if ctx.needs_input_grad[1] and _is_wanted(ctx, 1):
            wide, narrow = (gradient, maps) if ctx.transposed else (maps, gradient)
            for_weight = plan.weight_gradient(_volumes(wide), _volumes(narrow)).reshape(weight.shape)
        if ctx.needs_input_grad[2]:
            for_bias = gradient.sum([0, *range(2, gradient.ndim)])
        return for_maps, for_weight, for_bias, None, None


def _is_wanted(ctx: Any, index: int) -> bool:
    """A generator's pass through a critic, for one, asks for none of the critic's weights.

    PyTorch answers this only for nodes that are not leaves, which is why the weight is passed as a view.
    """
    return torch._C._will_engine_execute_node(ctx.next_functions[index][0])


def _applied(plan: Plan, maps: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
    layout = torch.channels_last if maps.ndim == 4 else torch.channels_last_3d
    shape = len(maps), plan.weight[transposed], *maps.shape[2:-2], *(plan.wide if transposed else plan.narrow)
    made = torch.empty(shape, dtype=maps.dtype, device=maps.device, memory_format=layout)
    if transposed:
        _volumes(made).zero_() if bias is None else _volumes(made).copy_(bias)
        plan.adjoint(_volumes(maps), plan.kernels(weight), _volumes(made))
    else:
        plan.forward(_volumes(maps), plan.kernels(weight), _volumes(made))
        if bias is not None:
            _volumes(made).add_(bias)
    return made


def _volumes(maps: Tensor) -> Tensor:
    """A view as N×D×H×W×C."""
    return (maps[:, :, None] if maps.ndim == 4 else maps).movedim(1, -1)
