"""Keypoints as Gaussians: their 2×2 algebra in closed form, their transfer to a still, and pictures of them.

Coordinates are (x, y), with -1 and 1 at the centres of the outer pixels. What training uses has no matrix product, so
it stays in full precision under autocast. Pictures are N×3×H×W in [0, 1].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..layers.warp import axis, pixel_grid, resize
from ..tensors import full_precision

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


def symmetric(xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    return torch.stack([xx, xy, xy, yy], -1).unflatten(-1, (2, 2))


def from_logits(logits: Tensor) -> Keypoints:
    """N×K×H×W. Means and variances come from the two marginals, so no N×K×H×W×2 tensor is made."""
    weights = (logits / TEMPERATURE).flatten(2).contiguous().softmax(-1).view(logits.shape) + 1e-7
    ys, xs = (axis(side, logits.device, logits.dtype, corners=True) for side in logits.shape[2:])
    across, down = weights.sum(2), weights.sum(3)
    x, y = (across * xs).sum(-1), (down * ys).sum(-1)
    dx, dy = xs - x[..., None], ys - y[..., None]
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


def render(points: Keypoints, shape: Sequence[int], divisor: float | None) -> Tensor:
    """N×K×H×W maps, channels-last, divided by `divisor` or else by their own sum."""
    xx, xy, yy, determinant = (entry[:, None] for entry in _entries(points.covariance))
    ys, xs = (axis(side, xx.device, points.mean.dtype, corners=True)[:, None] for side in shape)
    dx, dy = xs - points.mean[:, None, :, 0], ys - points.mean[:, None, :, 1]  # N×W×K and N×H×K
    across, down = -0.5 * yy / determinant * dx * dx, -0.5 * xx / determinant * dy * dy
    exponent = torch.addcmul(across[:, None] + down[:, :, None], dx[:, None], (xy / determinant * dy)[:, :, None])
    # Rounding can make a needle-thin Gaussian's exponent positive; far tails would be slow denormal numbers.
    maps = exponent.clamp(-60, 0).exp()
    return (maps / (maps.sum((1, 2), keepdim=True) if divisor is None else divisor)).movedim(-1, 1)


@dataclass(frozen=True)
class Transfer:
    relative: bool = True
    """Apply the driver's motion since its first frame to the still's keypoints, in place of copying its own."""
    scale: bool = False
    """Scale that motion by the ratio of the two subjects' sizes."""
    clamp: bool = False
    """Keep keypoints inside the picture."""
    adapt_covariance: bool = False
    """Change the still's covariances as the driver's changed, in place of copying the driver's."""

    def __call__(self, still: Keypoints, first: Keypoints, driving: Keypoints) -> Keypoints:
        """`still` and `first`, the driver's first frame, have one row each."""
        mean, covariance = driving
        if self.relative:
            areas = (hull_area(still.mean[0]), hull_area(first.mean[0])) if self.scale else (0, 0)
            ratio = (areas[0] / areas[1]) ** 0.5 if min(areas) > 1e-8 else 1
            mean = still.mean + ratio * (mean - first.mean)
            if self.adapt_covariance:
                covariance = _adapted(covariance, first.covariance, still.covariance)
        return Keypoints(mean.clamp(-1, 1) if self.clamp else mean, covariance)


def hull_area(points: Tensor) -> float:
    """Of the convex hull of K×2 points, by walking its lower side and then its upper one."""
    ordered, area = sorted(map(tuple, points.tolist())), 0.0
    for side in (ordered, ordered[::-1]):
        chain: list[complex] = []
        for point in (complex(*point) for point in side):
            while len(chain) > 1 and _cross(chain[-1] - chain[-2], point - chain[-2]) <= 0:
                chain.pop()
            chain.append(point)
        area += sum(map(_cross, chain, chain[1:])) / 2
    return area


def _cross(a: complex, b: complex) -> float:
    return (a.conjugate() * b).imag


def _adapted(driving: Tensor, first: Tensor, still: Tensor) -> Tensor:
    with full_precision(driving.device):
        product = driving @ torch.linalg.pinv(first, hermitian=True) @ still
        values, vectors = torch.linalg.eigh((product + product.mT) / 2)
        return vectors @ torch.diag_embed(torch.where(values > 0, values, 1e-6)) @ vectors.mT


def _colours(turns: Tensor) -> Tensor:
    """…×3 hues, from shares of the circle."""
    thirds = torch.arange(3, device=turns.device) / 3
    return (0.5 + torch.cos(2 * math.pi * (turns[..., None] - thirds))).clamp(0, 1)


def _palette(count: int, like: Tensor) -> Tensor:
    return _colours(torch.arange(count, device=like.device) / count)


def with_keypoints(pictures: Tensor, points: Keypoints) -> Tensor:
    height, width = pictures.shape[2:]
    pixels = pixel_grid((height, width), pictures.device, corners=True)
    for place, colour in zip(points.mean.unbind(1), _palette(points.mean.shape[1], pictures), strict=True):
        x, y = (pixels - place[..., None, None]).unbind(1)
        distance = torch.hypot(x * (width - 1) / 2, y * (height - 1) / 2)
        pictures = torch.lerp(pictures, colour[:, None, None], (height / 64 + 1 - distance).clamp(0, 1)[:, None])
    return pictures


def masks_picture(masks: Tensor, size: Sequence[int]) -> Tensor:
    """Each part in its keypoint's colour, and the background black."""
    coloured = (masks[:, 1:, None] * _palette(masks.shape[1] - 1, masks)[:, :, None, None]).sum(1)
    return resize(coloured, size)


def flow_picture(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Hue is direction. White is rest, and full colour an eighth of the picture's width."""
    x, y = resize(flow, size).unbind(1)
    strength = (4 * torch.hypot(x, y)).clamp(max=1)[:, None]
    return 1 - strength * (1 - _colours(torch.atan2(y, x) / (2 * math.pi)).movedim(-1, 1))
