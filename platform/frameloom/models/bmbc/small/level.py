"""The one network, used at every level of an image pyramid, and the picture that its output describes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.warp import resize, resize_motion, warp
from ...tensors import full_precision
from ..config import SmallNet
from .evidence import CELL, NUM_FEATURES, NUM_PROPOSALS, LumaLevel, blur, matching_features

SLOPE = 0.1


@dataclass(frozen=True)
class Fields:
    """How to make the middle frame, at half a level's size. Both vector fields are in their own pixels."""

    motion: Tensor
    """Half the displacement between the frames."""
    bend: Tensor
    """A shift of both ends of a path: what it lacks of being straight and even."""
    controls: Tensor
    """Three maps: the later frame's share as a logit, the share of a plain blend, and how much to blur."""

    def at(self, t: float) -> "Fields":
        """Carried along their own paths, from the middle to time `t`."""
        if t == 0.5:
            return self
        motion = self.motion
        for _ in range(2):  # towards the path that crosses each pixel at t
            motion = warp(self.motion, motion, 1 - 2 * t)
        return Fields(motion, warp(self.bend, motion, 1 - 2 * t), warp(self.controls, motion, 1 - 2 * t))


class LevelNetwork(nn.Module):
    def __init__(self, config: SmallNet) -> None:
        super().__init__()
        width = config.width
        self.features = nn.Conv2d(NUM_FEATURES, width, 1)
        self.pixels = nn.Conv2d(2, width, CELL, CELL, bias=False)
        dilations = [2 if i % 3 == 1 else 1 for i in range(config.depth)]
        self.body = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations)
        self.splits = [NUM_PROPOSALS, 2, 7 * 4]
        self.head = nn.Conv2d(width, sum(self.splits), 1)
        for parameter in self.head.parameters():  # so that it starts as a classical optical flow
            nn.init.zeros_(parameter)

    def forward(self, first: LumaLevel, last: LumaLevel, coarser: Fields | None) -> Fields:
        height, width = first.luma.shape[-2:]
        cells = (height // CELL, width // CELL)
        with full_precision(first.luma.device):
            # No gradient goes to the coarser level: each learns from its own loss.
            guess = coarser.motion.detach() if coarser else first.luma.new_zeros(len(first.luma), 2, *cells)
            motion = CELL * resize_motion(guess, cells)
            matching = matching_features(first, last, motion)

        x = torch.addcmul(self.features(matching.features), self.pixels(matching.pixels), matching.gain)
        for layer in self.body:
            x = x + layer(F.leaky_relu(x, SLOPE))
        votes, gains, fine = self.head(F.leaky_relu(x, SLOPE)).float().contiguous().split(self.splits, dim=1)

        choice = F.pad(2 * votes - 2 - 3 * matching.cost_deltas, (0, 0, 0, 0, 1, 0)).softmax(1)
        lk_step = matching.lk_steps[:, 0] * gains[:, :1] + matching.lk_steps[:, 1] * (gains[:, 1:] + 0.7)
        motion = motion + choice[:, :1] * lk_step + (choice[:, 1:, None] * matching.proposals).sum(1)
        step, bend, share, plain, soften = F.pixel_shuffle(fine, 2).split([2, 2, 1, 1, 1], dim=1)
        return Fields(
            resize(motion / 2, step.shape[-2:]) + step / 4,
            bend / 4,
            torch.cat([2 * share, (2 * plain - 3).sigmoid(), soften], dim=1),
        )


def synthesise(first: Tensor, last: Tensor, fields: Fields, t: float = 0.5) -> Tensor:
    """The picture at time `t`, from planes of any size and meaning."""
    size, midway = first.shape[-2:], 4 * t * (1 - t)
    share, plain, soften = fields.controls.split(1, dim=1)
    odds = torch.logit(share.new_full((), t))
    share, plain, soften = (resize(part, size) for part in ((share + odds).sigmoid(), plain, soften * midway))
    early, late = (
        warp(planes, resize_motion(torch.add(midway * fields.bend, fields.motion, alpha=scale), size))
        for planes, scale in ((first, -2 * t), (last, 2 - 2 * t))
    )
    picture = torch.lerp(early, late, share)
    return torch.lerp(torch.lerp(picture, blur(picture), soften), torch.lerp(first, last, t), plain)
