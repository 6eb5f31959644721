"""What classical alignment is made of: small filters, a search window, and Lucas-Kanade steps. Maps are N×C×H×W.

A Lucas-Kanade step solves (JᵀJ + λI)·δ = Jᵀr, where r is the pictures' difference and J its slope along each parameter.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .warp import resize


def pad_edges(maps: Tensor, margin: int) -> Tensor:
    return F.pad(maps, (margin,) * 4, mode="replicate")


def shifted(padded: Tensor, margin: int, y: int, x: int) -> Tensor:
    height, width = padded.shape[-2:]
    return padded[..., margin + y : height - margin + y, margin + x : width - margin + x]


def halve(maps: Tensor) -> Tensor:
    """Means of 2×2 pixels. On planes this is four times as quick as `avg_pool2d`."""
    return resize(maps, (maps.shape[-2] // 2, maps.shape[-1] // 2))


def shrink(maps: Tensor, size: Sequence[int]) -> Tensor:
    """`resize` with antialiasing, after halving for as long as that is safe, which is far quicker."""
    while maps.shape[-2] >= 3 * size[0] and maps.shape[-1] >= 3 * size[1]:
        maps = halve(maps)
    return resize(maps, size, antialias=True)


def blur(maps: Tensor) -> Tensor:
    """By [1 2 1] / 4 along both axes."""
    padded = pad_edges(maps, 1)
    rows = (padded[..., 2:, :] + padded[..., :-2, :]).add_(padded[..., 1:-1, :], alpha=2)
    return (rows[..., 2:] + rows[..., :-2]).add_(rows[..., 1:-1], alpha=2).mul_(1 / 16)


def central_differences(plane: Tensor) -> tuple[Tensor, Tensor]:
    """Differences over two pixels, across and down."""
    padded = pad_edges(plane, 1)
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def lucas_kanade_local(moments: Tensor) -> Tensor:
    """A shift for each window, N×2×h×w, in closed form from N×6×h×w means of products of x and y slopes and t = r.

    It is damped by the residual, so that steps stay short where brightness is not constant.
    """
    xx, yy, xy, xt, yt, tt = moments.split(1, dim=1)
    damping = 1e-5 + 0.1 * tt + 0.01 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    return torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)


def lucas_kanade_global(columns: Tensor, weight: Tensor, ridge: float, prior: Tensor | float = 0) -> Tensor:
    """One N×P step for the whole picture. `columns`, N×(P + 1)×C×H×W, are J and then r; `weight` is N×1×H×W.

    `prior`, N×P×(P + 1), is added to JᵀJ and Jᵀr.
    """
    count = columns.shape[1] - 1
    sums = (columns[:, :count] * weight[:, None]).flatten(2) @ columns.flatten(2).mT + prior
    damping = ridge * torch.eye(count, device=sums.device, dtype=sums.dtype)
    return torch.linalg.solve_ex(sums[..., :count] + damping, sums[..., count:]).result[..., 0]


def search_window(radius: int, device: torch.device) -> Tensor:
    """(2r + 1)²×2 offsets (x, y), row by row."""
    steps = torch.arange(-radius, radius + 1, dtype=torch.float32, device=device)
    return torch.cartesian_prod(steps, steps).flip(1)
