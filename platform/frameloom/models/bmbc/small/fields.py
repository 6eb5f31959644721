"""What the network gives, and the picture that it describes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...layers.alignment import blur, pad_edges
from ...layers.warp import resize, vector, warp

EQUAL, UNEQUAL = 0.01, 0.05
"""Differences between a pixel's two values. Compression moves even a fixed pixel by a few levels."""
SHARPENING = 0.75
"""With this much, a bilinear sample halfway between pixels equals PyTorch's bicubic one, in a third of the time."""


@dataclass(frozen=True)
class Fields:
    """How to make the middle frame, at half a level's size. Both vector fields are in their own pixels."""

    motion: Tensor
    """B×2×h×w: half the displacement between the frames."""
    bend: Tensor
    """B×2×h×w: a shift of both ends of a path: what it lacks of being straight and even."""
    controls: Tensor
    """B×4×h×w: the later frame's share as a logit, the share of a plain blend, how much to blur or sharpen, and how far
    pixels that are equal in both frames stay as they are."""

    def at(self, t: float) -> "Fields":
        """Carried along their own paths, from the middle to time `t`. What is fixed stays."""
        if t == 0.5:
            return self
        motion = self.motion
        for _ in range(2):  # towards the path that crosses each pixel at t
            motion = warp(self.motion, motion, 1 - 2 * t)
        carried, fixed = self.controls.split([3, 1], dim=1)
        controls = torch.cat([warp(carried, motion, 1 - 2 * t), fixed], dim=1)
        return Fields(motion, warp(self.bend, motion, 1 - 2 * t), controls)


def synthesise(first: Tensor, last: Tensor, fields: Fields, t: float = 0.5, *, sharp: bool) -> Tensor:
    """The picture at time `t`, from planes of any size and meaning. `sharp` undoes the blur of bilinear warps."""
    size, midway = first.shape[-2:], 4 * t * (1 - t)
    share, plain, soften, fixed = fields.controls.split(1, dim=1)
    share = (share + torch.logit(share.new_full((), t))).sigmoid()
    zoom = vector(size[1] / share.shape[3], size[0] / share.shape[2], share.device)
    back, on = (torch.add(midway * fields.bend, fields.motion, alpha=scale) * zoom for scale in (-2 * t, 2 - 2 * t))
    picture = torch.lerp(warp(first, resize(back, size)), warp(last, resize(on, size)), resize(share, size))
    if sharp:
        lost = torch.lerp(_spread(back), _spread(on), share)
        picture = _diffused(picture, resize(soften * (midway / 4) - SHARPENING * lost, size))
    else:
        picture = torch.lerp(picture, blur(picture), resize(soften * midway, size))
    # Decided at the planes' own size, so that the thinnest strokes of a subtitle keep their edges.
    equal = (first - last).abs_().amax(1, keepdim=True).sub_(UNEQUAL).div_(EQUAL - UNEQUAL).clamp_(0, 1)
    unmoved = torch.addcmul(resize(plain, size), resize(fixed * (1 - plain), size), equal)
    return torch.lerp(picture, torch.lerp(first, last, t), unmoved)


def _spread(shift: Tensor) -> Tensor:
    """The variance of a bilinear sample's weights along each axis: 0 at whole pixels, and 1/4 halfway."""
    fraction = shift - shift.detach().floor()
    return fraction * (1 - fraction)


def _diffused(picture: Tensor, amounts: Tensor) -> Tensor:
    """Plus B×2×H×W `amounts` of its second differences across and down. Negative amounts sharpen."""
    padded = pad_edges(picture, 1)
    across = (padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]).sub_(picture, alpha=2)
    down = (padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]).sub_(picture, alpha=2)
    return torch.addcmul(picture, across, amounts[:, :1]).addcmul_(down, amounts[:, 1:])
