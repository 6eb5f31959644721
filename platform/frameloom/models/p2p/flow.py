"""Optical flow that needs no training, so that it is as good on unfamiliar footage as on familiar.

It is a variational method (Horn and Schunck's, coarse to fine) with a robust colour term and total variation. The flow
is bilateral: it belongs to the pixels of the picture halfway, and both ends are warped towards that.
"""

import math

import torch
from torch import Tensor

from ..layers.alignment import blur, central_differences, pad_edges, shifted
from ..layers.warp import grid_sample, pixel_grid, resize, vector

MOST_PIXELS = 224 * 168
"""The flow of a larger picture is found at this size."""
COARSEST_SIDE = 3
LEVEL_RATIO = 1.5
WARPS, SWEEPS = 3, 5
SMOOTHNESS = 0.025
LEAST_LIKENESS = 0.4
"""Between the details of the two aligned pictures. Those of one shot reach 0.6 or more; unrelated ones, about 0.2."""


def optical_flow(start: Tensor, end: Tensor) -> Tensor:
    """B×2×h×w displacements from B×3×H×W `start` to `end`, in units of half the picture's side.

    Between unrelated pictures they are 0, since any flow would only melt them.
    """
    scale = min(1, math.sqrt(MOST_PIXELS / math.prod(start.shape[-2:])))
    height, width = (side * scale for side in start.shape[-2:])
    levels: list[list[Tensor]] = []
    while not levels or min(height, width) >= COARSEST_SIDE:
        size = max(1, round(height)), max(1, round(width))
        start, end = (resize(picture, size, antialias=True).contiguous() for picture in (start, end))
        # Coarse levels find large motion by colour. Fine ones match detail, which a change of light leaves alone.
        levels.append([picture - 0.7 * (min(size) > 20) * blur(blur(picture)) for picture in (start, end)])
        height, width = height / LEVEL_RATIO, width / LEVEL_RATIO
    flow = torch.zeros_like(start[:, :2])
    for first, last in reversed(levels):
        size = first.shape[2], first.shape[3]
        flow, pixel = resize(flow, size), vector(2 / size[1], 2 / size[0], flow.device)
        grid = pixel_grid(size, flow.device, flow.dtype, corners=False)
        for _ in range(WARPS):
            early, late = (
                grid_sample(picture, grid.add(flow, alpha=reach).movedim(1, -1), padding="border", corners=False)
                for picture, reach in ((first, -0.5), (last, 0.5))
            )
            flow = _improved(flow / pixel, early, late) * pixel
    early, late = (picture - blur(blur(picture)) for picture in (early, late))
    unlike, detail = (
        energy.mean((1, 2, 3), keepdim=True) for energy in ((early - late).square(), early.square() + late.square())
    )
    return flow * (unlike < (1 - LEAST_LIKENESS) * (detail + 2e-5))


def _improved(flow: Tensor, early: Tensor, late: Tensor) -> Tensor:
    """Linearises the colour term about `flow` (in pixels), reweights both terms, and makes a few Jacobi sweeps."""
    dx, dy = (difference / 4 for difference in central_differences(early + late))
    dt = late - early
    weight = (dt.square().sum(1, keepdim=True) + 1e-4).rsqrt()
    products = [(a * b).sum(1) for a, b in ((dx, dx), (dy, dy), (dx, dy), (dx, dt), (dy, dt))]
    squares, cross, errors = blur(torch.stack(products, 1) * weight).split([2, 1, 2], 1)
    ties = [SMOOTHNESS * ((other - flow).square().sum(1, keepdim=True) + 0.1).rsqrt() for other in _neighbours(flow)]
    # Each pixel solves [[diagonal₀, cross], [cross, diagonal₁]] · flow = pull.
    diagonal, own = squares + sum(ties), squares * flow + cross * flow.flip(1) - errors
    determinant = diagonal.prod(1, keepdim=True) - cross.square()
    same, opposite = diagonal.flip(1) / determinant, -cross / determinant
    for _ in range(SWEEPS):
        pull = own.clone()
        for tie, other in zip(ties, _neighbours(flow), strict=True):
            pull.addcmul_(tie, other)
        flow = (same * pull).addcmul_(opposite, pull.flip(1))
    return flow


def _neighbours(maps: Tensor) -> list[Tensor]:
    """To the right, left, below and above."""
    padded = pad_edges(maps, 1)
    return [shifted(padded, 1, y, x) for y, x in ((0, 1), (0, -1), (1, 0), (-1, 0))]
