"""What the network in colour is shown besides: clues to objects, to what they hide, and to fixed overlays.

Maps have the size of an outline, which holds three colours and then the strength of edges. Motion is in its pixels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.alignment import blur, halve
from ...layers.warp import positions, vector, warp


def agreement(early: Tensor, late: Tensor) -> Tensor:
    """From 0 to 1: how well two aligned outlines agree, for the strength of their edges."""
    miss = (early[:, :-1] - late[:, :-1]).abs_().sum(1, keepdim=True)
    return blur(miss / (early[:, -1:] + late[:, -1:]).mul_(0.125).add_(0.02)).square_().add_(1).reciprocal_()


def claims(agreed: Tensor, motion: Tensor) -> Tensor:
    """For each pixel of a frame, the summed agreement of the paths that end there.

    A path that ends where a better one does is hidden in that frame. What no path claims is about to vanish.
    """
    height, width = agreed.shape[-2:]
    place = positions(motion).nan_to_num_().add_(1).mul_(vector(width / 2, height / 2, agreed.device)).long()
    index = (place[:, 1].clamp_(0, height - 1) * width + place[:, 0].clamp_(0, width - 1)).flatten(1)
    return blur(torch.zeros_like(agreed).flatten(1).scatter_add_(1, index, agreed.flatten(1)).view_as(agreed))


def looks(early: Tensor, late: Tensor) -> list[Tensor]:
    """Two aligned outlines themselves, on a scale that suits a network."""
    total = early[:, :-1] + late[:, :-1]
    edges = [side[:, -1:].add(0.01).log_().div_(2).add_(1.5) for side in (early, late)]
    return [2 * F.softsign(8 * (late[:, :-1] - early[:, :-1])), 2 * (total - total.mean((2, 3), keepdim=True)), *edges]


def fixed_detail(first: Tensor, last: Tensor, motion: Tensor) -> list[Tensor]:
    """The correlation of two lumas' fine detail at rest, as an overlay has it: here, and at both ends of the path."""
    a, b = first - blur(first), last - blur(last)
    fixed = 3 * blur(halve(a * b)) / blur(halve(a.square_().addcmul_(b, b))).add_(1e-4)
    return [fixed, warp(fixed, motion, -1), warp(fixed, motion)]
