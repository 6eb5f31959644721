"""The one network, used at every level of an image pyramid, and the picture that its output describes.

After it come rules, not learned, for change that is not motion: fades, flicker, dissolves, noise and time-lapses.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.alignment import blur
from ...layers.warp import resize, resize_motion, vector, warp
from ...tensors import full_precision, zero_init
from ..config import SmallNet
from .matching import CELL, NUM_FEATURES, NUM_PROPOSALS, LumaLevel, matching_features

SLOPE = 0.1
DOUBTED, TRUSTED = 0.4, 0.65
"""Shares of the difference between two frames that the motion explains. Real motion explains 0.75 or more; what is
found in noise or a dissolve, below 0.4."""
ROUNDING = 0.5 / 255
"""Change of this size comes of compression, and explaining it earns no trust."""
REGION = 8
"""Side, in pixels of the fields, of the regions that can earn trust on their own."""


@dataclass(frozen=True)
class Fields:
    """How to make the middle frame, at half a level's size. Both vector fields are in their own pixels."""

    motion: Tensor
    """B×2×h×w: half the displacement between the frames."""
    bend: Tensor
    """B×2×h×w: a shift of both ends of a path: what it lacks of being straight and even."""
    controls: Tensor
    """B×3×h×w: the later frame's share as a logit, the share of a plain blend, and how much to blur."""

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
        self.head = zero_init(nn.Conv2d(width, sum(self.splits), 1))  # so that it starts as a classical optical flow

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


@dataclass(frozen=True)
class Neighbour:
    """The pair before (-1) or after (1) another in a video."""

    direction: int
    motion: Tensor
    frame: LumaLevel
    """Its frame that the two do not share."""


def equally_exposed(first: list[LumaLevel], last: list[LumaLevel]) -> tuple[list[tuple[LumaLevel, LumaLevel]], Tensor]:
    """Two pyramids, level by level, with one brightness and contrast if that clearly brings them closer; and if so."""
    lumas = torch.cat([first[-1].outline[:, :1], last[-1].outline[:, :1]], dim=1)
    means = _mean(lumas)
    contrasts = (_mean((lumas - means).square()) + 1e-8).sqrt()
    gains = contrasts.amin(1, keepdim=True) / contrasts  # down to the lower contrast, as black cannot be brought up
    offsets = 0.5 - gains * means
    fades = _mean((lumas * gains + offsets).diff(dim=1).abs()) < 0.9 * _mean(lumas.diff(dim=1).abs())

    def exposed(pyramid: list[LumaLevel], which: int) -> list[LumaLevel]:
        gain, offset = gains[:, which, None].where(fades, 1), offsets[:, which, None].where(fades, 0)
        luma_only = offset * vector(1, 0, offset.device)
        return [LumaLevel((view.luma * gain).add_(offset), (view.outline * gain).add_(luma_only)) for view in pyramid]

    return list(zip(exposed(first, 0), exposed(last, 1), strict=True)), fades


def guarded(fields: Fields, first: LumaLevel, last: LumaLevel, fades: Tensor) -> Fields:
    """Exactly a plain blend, unless the motion explains most of the change in the whole picture or in a region."""
    a, b = first.outline[:, :1], last.outline[:, :1]
    change, left = (blur(d).square_() for d in (a - b, warp(a, fields.motion, -1) - warp(b, fields.motion)))
    regions = [-(-side // REGION) for side in a.shape[-2:]]
    change, left = (resize(energy, regions, antialias=True) for energy in (change, left))
    overall = _mean(change) + ROUNDING**2
    # A small object in a noisy picture is a small part of the whole, but stands far above its average.
    local = blur((change - left) / (change + 3 * overall))
    explained = torch.maximum(_mean(change - left) / overall, torch.max_pool2d(local, 3, 1, 1))
    trust = resize(_ramp(explained, DOUBTED, TRUSTED), a.shape[-2:])
    # In a fade, favouring either frame would show as a patch of the wrong brightness.
    controls = torch.cat([fields.controls[:, :1] * ~fades, fields.controls[:, 1:]], dim=1)
    return _trusted(replace(fields, controls=controls), trust)


def in_sequence(fields: Fields, first: LumaLevel, last: LumaLevel, neighbours: list[Neighbour]) -> Fields:
    """`fields`, with paths bent by their acceleration, and trusted only as far as the neighbours bear them out."""
    motion, a, b = fields.motion, first.outline[:, :1], last.outline[:, :1]
    onwards = [warp(other.motion, motion, 2 * other.direction) for other in neighbours]
    # Motion that follows on from neither neighbour's, as in a time-lapse, says little of where things were between.
    change = (a - b).square_().add_(1e-8)
    cosines = []
    for other, onward in zip(neighbours, onwards, strict=True):
        shared = a if other.direction < 0 else b
        repeats = _mean((other.frame.outline[:, :1] - shared).square_()) < 0.05 * _mean(change)  # so tells nothing
        cosines.append((_mean(change * _cosine(motion, onward)) / _mean(change)).where(~repeats, 1))
    coherence = _ramp(torch.stack(cosines).amax(0), -0.1, 0.25)

    # True motion departs from a blend by at most half the second difference of three frames. A dissolve has none.
    bows = [other.frame.outline[:, :1] + (b - 2 * a if other.direction < 0 else a - 2 * b) for other in neighbours]
    bow = torch.stack([_mean(blur(one).square_()) for one in bows]).amin(0)
    departure = _mean(blur((warp(a, motion, -1) + warp(b, motion) - a - b) / 2).square_())
    is_motion = _ramp((departure / (bow + 1e-10)).sqrt(), 0.85, 0.6)

    # A parabola would give 1/8 of the acceleration. Less is safer, as the neighbours' motion is an estimate too.
    changes = [other.direction * (onward - motion) for other, onward in zip(neighbours, onwards, strict=True)]
    bend = blur(torch.stack(changes).sum(0)) * coherence * ((0.75 if len(neighbours) == 2 else 0.6) / 8)
    return _trusted(replace(fields, bend=fields.bend + bend), is_motion * (0.25 + 0.75 * coherence))


def _cosine(own: Tensor, other: Tensor) -> Tensor:
    """Between two vector fields. It tends to 1 where either is at rest."""
    along, own_square, other_square = (
        (u * v).sum(1, keepdim=True) for u, v in ((own, other), (own, own), (other, other))
    )
    return (along + 0.003) / ((own_square * other_square).sqrt() + 0.003)


def _ramp(value: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((value - zero_at) / (one_at - zero_at)).clamp(0, 1)


def _trusted(fields: Fields, trust: Tensor) -> Fields:
    share, plain, soften = fields.controls.split(1, dim=1)
    return replace(fields, controls=torch.cat([share, 1 - trust * (1 - plain), soften], dim=1))


def _mean(plane: Tensor) -> Tensor:
    return plane.mean((2, 3), keepdim=True)
