"""The one network, used at every level of an image pyramid."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.warp import resize, resize_motion
from ...tensors import full_precision, zero_init
from ..config import SmallNet
from .fields import Fields
from .matching import CELL, NUM_CLUES, NUM_FEATURES, NUM_PROPOSALS, SEARCH_RADIUS, Level, matching_features

SLOPE = 0.1


@dataclass(frozen=True)
class Estimate:
    fields: Fields
    memory: Tensor
    """The network's last features, for the next level's context."""


class Context(nn.Module):
    """A wider branch at half the cells' resolution, where a channel costs a quarter as much."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.clues = nn.Conv2d(NUM_CLUES, 2 * width, 1)
        self.share = nn.Conv2d(1, width, 1, bias=False)
        self.down = nn.Conv2d(2 * width, channels, 2, 2)
        self.memory = nn.Conv2d(width, channels, 1, bias=False)
        self.body = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(3))
        self.up = nn.Conv2d(channels, width, 1)

    def forward(self, x: Tensor, clues: Tensor, share: Tensor, memory: Tensor | None) -> Tensor:
        height, width = x.shape[-2:]
        added, own = self.clues(clues).chunk(2, dim=1)
        x = x + added + self.share((share / 2).tanh())
        wide = self.down(F.pad(F.leaky_relu(torch.cat([x, own], dim=1), SLOPE), (0, width % 2, 0, height % 2)))
        if memory is not None:
            # Bounded, since a large picture has more levels than a training crop.
            wide = wide + resize(self.memory(F.softsign(memory)), wide.shape[-2:])
        for layer in self.body:
            wide = wide + layer(F.leaky_relu(wide, SLOPE))
        found = F.interpolate(self.up(F.leaky_relu(wide, SLOPE)), scale_factor=2, mode="bilinear")
        return x + found[..., :height, :width]


class LevelNetwork(nn.Module):
    def __init__(self, config: SmallNet) -> None:
        super().__init__()
        width, in_colour = config.width, bool(config.context)
        self.features = nn.Conv2d(NUM_FEATURES + 4 * in_colour, width, 1)
        self.pixels = nn.Conv2d(2, width, CELL, CELL, bias=False)
        dilations = [2 if i % 3 == 1 else 1 for i in range(config.depth)]
        self.body = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations)
        self.context = Context(width, config.context) if in_colour else None
        self.splits = [NUM_PROPOSALS + in_colour, 2, 7 * 4] + [(NUM_PROPOSALS + 2) * 4, 1, 4, 2, 1, 1] * in_colour
        self.head = zero_init(nn.Conv2d(width, sum(self.splits), 1))  # so that it starts as a classical optical flow

    def forward(self, first: Level, last: Level, coarser: Estimate | None, radius: int = SEARCH_RADIUS) -> Estimate:
        height, width = first.luma.shape[-2:]
        cells = (height // CELL, width // CELL)
        with full_precision(first.luma.device):
            # No gradient goes to the coarser level's motion: each level learns that from its own loss.
            rest = first.luma.new_zeros(len(first.luma), 2, *cells)
            motion = CELL * resize_motion(coarser.fields.motion.detach(), cells) if coarser else rest
            share = resize(coarser.fields.controls[:, :1], cells) if coarser else rest[:, :1]
            matching = matching_features(first, last, motion, radius)

        x = torch.addcmul(self.features(matching.features), self.pixels(matching.pixels), matching.gain)
        if self.context:
            x = self.context(x, matching.clues, share, coarser and coarser.memory)
        for layer in self.body:
            x = x + layer(F.leaky_relu(x, SLOPE))
        votes, gains, fine, *more = self.head(F.leaky_relu(x, SLOPE)).float().contiguous().split(self.splits, dim=1)

        votes = F.pad(2 * votes - 2 - 3 * matching.cost_deltas, (0, 0, 0, 0, 1, 0))
        lk_step = matching.lk_steps[:, 0] * gains[:, :1] + matching.lk_steps[:, 1] * (gains[:, 1:] + 0.7)
        step, bend, favour, plain, soften = F.pixel_shuffle(fine, 2).split([2, 2, 1, 1, 1], dim=1)
        size, bend = step.shape[-2:], bend / 4
        if matching.pixel_costs is None:
            choice = votes.softmax(1)
            motion = motion + choice[:, :1] * lk_step + (choice[:, 1:, None] * matching.proposals).sum(1)
            motion = resize(motion / 2, size) + step / 4
            controls = [2 * favour, (2 * plain - 3).sigmoid(), soften, torch.zeros_like(soften)]
        else:
            # Each of a cell's four pixels has its own vote, so that the motion's edges can be sharp.
            pixel_votes, strictness, fixed, push, keep, lead = more
            votes = votes[:, :, None] + pixel_votes.unflatten(1, (-1, 4)) - strictness[:, None] * matching.pixel_costs
            choice = votes.softmax(1)
            jumps = (choice[:, 1:, None] * (matching.proposals + motion[:, None])[:, :, :, None]).sum(1)
            stays, jumps, fixed = (F.pixel_shuffle(part, 2) for part in (choice[:, 0], jumps.flatten(1, 2), fixed))
            motion = torch.addcmul(jumps, stays, resize(motion + lk_step + push, size)) / 2 + step / 4
            # A thing may lead or lag along its own path, as when its blur shows that it is speeding up.
            bend = bend + resize(lead, size).tanh() / 2 * motion.detach()
            share = 2 * favour + resize(keep.sigmoid() * share, size)
            controls = [share, (2 * plain - 4).sigmoid(), soften.tanh(), (2 * fixed - 1).sigmoid()]
        return Estimate(Fields(motion, bend, torch.cat(controls, dim=1)), x)
