"""Pixel grids, backward warping and resizing, for every model.

Motion is B×2×H×W, in pixels of its own resolution: channel 0 points right and channel 1 down. Pixel centres lie at
integers. Coordinates stay in fp32 under autocast, where bf16 would be off by whole pixels.

Points run from -1 to 1 across a picture. Those are its outer edges or, with `corners`, the centres of its outer pixels.
Each network keeps the convention of its authors' code.
"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_SHRINK = 64
"""In one antialiased pass. CUDA's kernel runs out of shared memory at about 94 times."""


def resize(maps: Tensor, size: Sequence[int], *, antialias: bool = False) -> Tensor:
    """Bilinear. `size` is height and width."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    sides = list(zip(maps.shape[-2:], size, strict=True))
    if antialias and any(have > MOST_SHRINK * want for have, want in sides):
        maps = resize(maps, [min(have, 16 * want) for have, want in sides], antialias=True)
    if maps.is_cpu and not antialias and maps.requires_grad and maps.shape[1] <= 2 and max(map(max, sides)) <= 128:
        # The kernel's backward pass is slow on planes. While they are small, two products are several times as quick.
        down, across = (_stretch(have, want, maps.dtype) for have, want in sides)
        with torch.autocast("cpu", enabled=False):
            return down @ (maps @ across.T)
    if maps.is_cpu and not antialias and not maps.requires_grad and size[0] >= max(64, 2 * maps.shape[2]):
        # Only the kernel for channels-last is vectorised, so whole rows pose as channels. That is twice as quick.
        rows = resize(maps, (maps.shape[2], size[1])).reshape(-1, maps.shape[2], 1, size[1]).movedim(3, 1)
        return F.interpolate(rows, size=(size[0], 1), mode="bilinear").movedim(1, 3).reshape(*maps.shape[:2], *size)
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False, antialias=antialias)


@functools.lru_cache(maxsize=64)
def _stretch(have: int, want: int, dtype: torch.dtype) -> Tensor:
    """The want×have matrix that resizes one axis."""
    return F.interpolate(torch.eye(have, dtype=dtype)[None], size=want, mode="linear")[0].T


def resize_motion(motion: Tensor, size: Sequence[int]) -> Tensor:
    """The same motion, in pixels of another resolution."""
    height, width = motion.shape[-2:]
    return resize(motion * vector(size[1] / width, size[0] / height, motion.device), size)


@functools.lru_cache(maxsize=256)
@torch.inference_mode(False)  # a cached tensor may later meet autograd
def vector(x: float, y: float, device: torch.device) -> Tensor:
    """1×2×1×1, made on the device because a copy from the host would wait for it."""
    return torch.stack([torch.full((1, 1, 1), float(value), device=device) for value in (x, y)], dim=1)


def axis(count: int, device: torch.device, dtype: torch.dtype | None = None, *, corners: bool) -> Tensor:
    """Where `count` pixels lie between -1 and 1."""
    if corners:
        return torch.linspace(-1, 1, count, dtype=dtype, device=device)
    return (2 * torch.arange(count, dtype=dtype, device=device) + 1) / count - 1


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)
def pixel_grid(
    sides: tuple[int, ...], device: torch.device, dtype: torch.dtype | None = None, *, corners: bool = False
) -> Tensor:
    """2×H×W, or 3×D×H×W: each pixel's x, y and z. It is shared, so never change it in place."""
    axes = [axis(side, device, dtype, corners=corners) for side in sides]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1])


def centres(height: int, width: int, device: torch.device) -> Tensor:
    """1×2×H×W, without `corners`."""
    return pixel_grid((height, width), device)[None]


def corner_grid(shape: Sequence[int], like: Tensor) -> Tensor:
    """H×W×2, with `corners`."""
    return pixel_grid(tuple(shape), like.device, like.dtype, corners=True).movedim(0, -1).contiguous()


def positions(motion: Tensor, scale: float = 1.0) -> Tensor:
    """Each pixel's centre, moved by `scale` times its motion. In the units of `centres`; ...×2×H×W."""
    (height, width), device = motion.shape[-2:], motion.device
    unit = vector(2 / width, 2 / height, device)
    return torch.addcmul(centres(height, width, device), motion.float(), unit, value=scale)


def sample(maps: Tensor, points: Tensor, *, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """B×C×h×w values of `maps` at B×2×h×w `points`."""
    return grid_sample(maps.float(), points.movedim(1, -1), mode=mode, padding=padding, corners=False)


def grid_sample(maps: Tensor, grid: Tensor, *, mode: str = "bilinear", padding: str, corners: bool) -> Tensor:
    """PyTorch's, whose backward pass on a CPU crashes the process when a diverging run feeds it NaN."""
    grid = grid.nan_to_num(0, 2, -2) if torch.is_grad_enabled() else grid
    return F.grid_sample(maps, grid, mode=mode, padding_mode=padding, align_corners=corners)


def sample_views(maps: Tensor, points: Tensor, *, mode: str = "bilinear", padding: str, corners: bool) -> Tensor:
    """N×C×… pictures or volumes at N×K×…×(2 or 3) points, as N×K×C×…. The K grids are stacked, so no map is copied."""
    values = grid_sample(maps, points.flatten(1, 2), mode=mode, padding=padding, corners=corners)
    return values.unflatten(2, points.shape[1:3]).transpose(1, 2)


def views_as_batch(views: Tensor) -> Tensor:
    """N×K×C×… to (N·K)×C×…, channels-last."""
    return views.movedim(2, -1).contiguous().flatten(0, 1).movedim(-1, 1)


def sample_rows(maps: Tensor, points: Tensor) -> Tensor:
    """N×C×… pictures or volumes at N×…×(2 or 3) points, as N×…×C. Linear, with zeros outside.

    Each value is a weighted sum of a few rows of a table. On a CPU that is several times as quick as `grid_sample` for
    channels-last maps with many channels, which it takes one value at a time.
    """
    count, channels, *sides = maps.shape
    rows = torch.arange(count, dtype=torch.int32, device=maps.device).repeat_interleave(points[0, ..., 0].numel())[None]
    weights = points.new_ones(1, 1)
    for side, coordinate in zip(sides, reversed(points.reshape(-1, len(sides)).unbind(1)), strict=True):
        place = ((coordinate + 1) * side - 1).div(2).nan_to_num(-1).clamp(-1, side)
        below = place.detach().floor()
        both = torch.stack([below, below + 1])
        inside = both.clamp(0, side - 1)
        shares = torch.stack([1 - (beyond := place - below), beyond]) * (inside == both)
        rows, weights = (rows[:, None] * side + inside.int()).flatten(0, 1), (weights[:, None] * shares).flatten(0, 1)
    table = maps.movedim(1, -1).reshape(-1, channels)
    values = F.embedding_bag(rows.T, table, mode="sum", per_sample_weights=weights.T.to(table.dtype))
    return values.view(*points.shape[:-1], channels)


def is_inside(points: Tensor, size: Sequence[int]) -> Tensor:
    """...×1×h×w: whether at least 99.9% of a bilinear sample's weight falls within a picture of that size."""
    half = vector(size[1] / 2, size[0] / 2, points.device)
    weight = ((1 - points.detach().abs()) * half + 0.5).clamp(0, 1)
    return weight[..., :1, :, :] * weight[..., 1:, :, :] >= 0.999


def warp(maps: Tensor, motion: Tensor, scale: float = 1.0, *, mode: str = "bilinear") -> Tensor:
    """`maps` read at x + scale·motion(x). The border continues outwards."""
    return sample(maps, positions(motion, scale), mode=mode)


def sample_masked(maps: Tensor, points: Tensor) -> Tensor:
    """Zero wherever a point lies outside."""
    inside = is_inside(points, maps.shape[-2:])
    if maps.is_cpu and maps.shape[1] >= 32 and maps.stride(1) == 1:
        return sample_rows(maps.float(), torch.where(inside, points, -3).movedim(1, -1)).movedim(-1, 1)
    return sample(maps, points, padding="zeros") * inside


def warp_masked(maps: Tensor, motion: Tensor, scale: float = 1.0) -> Tensor:
    return sample_masked(maps, positions(motion, scale))
