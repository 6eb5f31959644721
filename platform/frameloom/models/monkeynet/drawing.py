"""Keypoints, masks and flow as pictures: N×3×H×W in [0, 1]."""

import math

import torch
from torch import Tensor

from ..layers.warp import resize
from .keypoints import Keypoints, pixel_grid


def _colours(turns: Tensor) -> Tensor:
    """…×3 hues, from shares of the circle."""
    thirds = torch.arange(3, device=turns.device) / 3
    return (0.5 + torch.cos(2 * math.pi * (turns[..., None] - thirds))).clamp(0, 1)


def _palette(count: int, like: Tensor) -> Tensor:
    return _colours(torch.arange(count, device=like.device) / count)


def with_keypoints(pictures: Tensor, points: Keypoints) -> Tensor:
    size = pictures.shape[-1]
    pixels = pixel_grid(size, points.mean)
    for place, colour in zip(points.mean.unbind(1), _palette(points.mean.shape[1], pictures), strict=True):
        distance = (pixels - place[:, None, None]).norm(dim=-1) * (size - 1) / 2
        pictures = torch.lerp(pictures, colour[:, None, None], (size / 64 + 1 - distance).clamp(0, 1)[:, None])
    return pictures


def masks_picture(masks: Tensor, size: int) -> Tensor:
    """Each part in its keypoint's colour, and the background black."""
    coloured = (masks[:, 1:, None] * _palette(masks.shape[1] - 1, masks)[:, :, None, None]).sum(1)
    return resize(coloured, (size, size))


def flow_picture(flow: Tensor, size: int) -> Tensor:
    """Hue is direction. White is rest, and full colour an eighth of the picture's width."""
    x, y = resize(flow, (size, size)).unbind(1)
    strength = (4 * torch.hypot(x, y)).clamp(max=1)[:, None]
    return 1 - strength * (1 - _colours(torch.atan2(y, x) / (2 * math.pi)).movedim(-1, 1))
