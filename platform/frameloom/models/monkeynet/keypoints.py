"""Keypoints as Gaussians, and their 2×2 algebra in closed form.

Coordinates are (x, y), with -1 and 1 at the centres of the outer pixels. Nothing here is a matrix product, so all
of it stays in full precision under autocast.
"""

from typing import NamedTuple

import torch
from torch import Tensor

TEMPERATURE = 0.1


class Keypoints(NamedTuple):
    mean: Tensor
    """N×K×2"""
    covariance: Tensor
    """N×K×2×2"""

    def rows(self, which: slice) -> "Keypoints":
        return Keypoints(self.mean[which], self.covariance[which])

    def repeated(self, times: int) -> "Keypoints":
        """Each row, `times` times in a row."""
        return Keypoints(*(part[:, None].expand(-1, times, *part.shape[1:]).flatten(0, 1) for part in self))


def axis(size: int, like: Tensor) -> Tensor:
    return torch.linspace(-1, 1, size, dtype=like.dtype, device=like.device)


def pixel_grid(size: int, like: Tensor) -> Tensor:
    """size×size×2"""
    return torch.stack(torch.meshgrid(axis(size, like), axis(size, like), indexing="xy"), -1)


def symmetric(xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    return torch.stack([xx, xy, xy, yy], -1).unflatten(-1, (2, 2))


def from_logits(logits: Tensor) -> Keypoints:
    """N×K×H×W. Means and variances come from the two marginals, so no N×K×H×W×2 tensor is made."""
    weights = (logits / TEMPERATURE).flatten(2).contiguous().softmax(-1).view(logits.shape) + 1e-7
    places = axis(logits.shape[-1], logits)
    across, down = weights.sum(2), weights.sum(3)
    x, y = (across * places).sum(-1), (down * places).sum(-1)
    dx, dy = places - x[..., None], places - y[..., None]
    xy = ((weights * dx[:, :, None]).sum(-1) * dy).sum(-1)
    return Keypoints(torch.stack([x, y], -1), symmetric((across * dx * dx).sum(-1), xy, (down * dy * dy).sum(-1)))


def _entries(covariance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    xx, xy, _, yy = covariance.flatten(-2).unbind(-1)
    return xx, xy, yy, (xx * yy - xy * xy).clamp(min=1e-12)


def with_floor(covariance: Tensor, floor: float) -> Tensor:
    """Scaled up whole, until the smaller eigenvalue is at least `floor`."""
    xx, xy, yy, determinant = _entries(covariance)
    # The determinant over the larger eigenvalue: the usual formula subtracts nearly equal numbers.
    smaller = determinant / ((xx + yy) / 2 + ((xx - yy).square() / 4 + xy.square() + 1e-20).sqrt())
    return covariance * (smaller.clamp(min=floor) / smaller)[..., None, None]


def render(points: Keypoints, size: int, divisor: float | None) -> Tensor:
    """N×K×size×size maps, channels-last, divided by `divisor` or else by their own sum."""
    xx, xy, yy, determinant = (entry[:, None] for entry in _entries(points.covariance))
    places = axis(size, points.mean)[:, None]
    dx, dy = places - points.mean[:, None, :, 0], places - points.mean[:, None, :, 1]  # N×size×K
    across, down = -0.5 * yy / determinant * dx * dx, -0.5 * xx / determinant * dy * dy
    exponent = torch.addcmul(across[:, None] + down[:, :, None], dx[:, None], (xy / determinant * dy)[:, :, None])
    # Rounding can make a needle-thin Gaussian's exponent positive; far tails would be slow denormal numbers.
    maps = exponent.clamp(-60, 0).exp()
    return (maps / (maps.sum((1, 2), keepdim=True) if divisor is None else divisor)).movedim(-1, 1)
