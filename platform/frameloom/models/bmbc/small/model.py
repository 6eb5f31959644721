"""The small model: motion from luma alone, coarse to fine, applied to whatever planes a picture has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...contract import Draws, Losses
from ...layers.warp import resize, resize_motion
from ..config import SmallConfig
from ..interpolator import Interpolator, Planes
from .evidence import CELL, LumaLevel
from .guards import Neighbour, equally_exposed, guarded, in_sequence
from .level import Fields, LevelNetwork, synthesise
from .scenes import layered_scenes

MOTION_PIXELS = 180_000
"""The motion of a larger picture is estimated at this size, or at `MOTION_SHARE` of its own if that is more."""
MOTION_SHARE = 1 / 8
COARSEST_SIDE = 12


@dataclass(frozen=True)
class SmallFrame:
    planes: Planes
    pyramid: list[LumaLevel]


@dataclass(frozen=True)
class SmallPair:
    first: SmallFrame
    last: SmallFrame
    fields: Fields


def pyramid(luma: Tensor) -> list[Tensor]:
    """Coarsest first."""
    scale = math.sqrt(min(1, max(MOTION_PIXELS / math.prod(luma.shape[-2:]), MOTION_SHARE)))
    height, width = (side * scale for side in luma.shape[-2:])
    levels: list[Tensor] = []
    while not levels or min(height, width) >= COARSEST_SIDE:
        luma = resize(luma, [CELL * max(1, round(side / CELL)) for side in (height, width)], antialias=True)
        levels.insert(0, luma)
        height, width = height / 2, width / 2
    return levels


def _batched(pyramids: list[list[LumaLevel]]) -> list[LumaLevel]:
    levels = zip(*pyramids, strict=True)
    return [LumaLevel(torch.cat([v.luma for v in views]), torch.cat([v.outline for v in views])) for views in levels]


class SmallModel(Interpolator[SmallFrame, SmallPair]):
    config: SmallConfig
    takes_yuv = True
    is_light = True

    def __init__(self, config: SmallConfig) -> None:
        super().__init__(config)
        self.level = LevelNetwork(config.model)

    def encode_frame(self, planes: Planes) -> SmallFrame:
        planes = tuple(plane.contiguous() for plane in planes)
        luma = planes[0]
        if luma.shape[1] == 3:
            luma = (0.299 * luma[:, :1]).add_(luma[:, 1:2], alpha=0.587).add_(luma[:, 2:], alpha=0.114)
        return SmallFrame(planes, [LumaLevel.of(level) for level in pyramid(luma)])

    def estimate_motion(self, first: SmallFrame, last: SmallFrame) -> SmallPair:
        return self.estimate_motions([(first, last)])[0]

    def estimate_motions(self, pairs: Sequence[tuple[SmallFrame, SmallFrame]]) -> list[SmallPair]:
        """As one batch, because most of the work is thousands of operations on small maps."""
        firsts, lasts = ([frame.pyramid for frame in side] for side in zip(*pairs, strict=True))
        views, fades = equally_exposed(_batched(firsts), _batched(lasts))
        fields = None
        for a, b in views[:-2]:  # coarse levels are cheap enough to run twice
            fields = self.level(a, b, self.level(a, b, fields))
        for a, b in views[-2:]:
            fields = self.level(a, b, fields)
        assert fields
        fields = guarded(fields, *views[-1], fades)
        parts = (part.chunk(len(pairs)) for part in (fields.motion, fields.bend, fields.controls))
        return [SmallPair(first, last, Fields(*own)) for (first, last), *own in zip(pairs, *parts, strict=True)]

    def refine_motion(self, before: SmallPair | None, pair: SmallPair, after: SmallPair | None) -> SmallPair:
        neighbours = [Neighbour(-1, before.fields.motion, before.first.pyramid[-1])] if before else []
        neighbours += [Neighbour(1, after.fields.motion, after.last.pyramid[-1])] if after else []
        if not neighbours:
            return pair
        return replace(pair, fields=in_sequence(pair.fields, pair.first.pyramid[-1], pair.last.pyramid[-1], neighbours))

    def render(self, pair: SmallPair, t: float) -> Planes:
        fields = pair.fields.at(t)
        return tuple(synthesise(a, b, fields, t) for a, b in zip(pair.first.planes, pair.last.planes, strict=True))

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """Each clip counts twice: as it is, in a random grey, and as the material of a made-up scene."""
        settings, count = self.config.model, len(clips)
        mix = draws.uniform(1, 3, 1, 1) + 0.1
        real = (clips.contiguous() * (mix / mix.sum(2, keepdim=True))).sum(2)
        scenes, true_motion = layered_scenes(real, draws)
        fields, picture_loss, motion_loss = None, real.new_zeros(()), real.new_zeros(())
        for triplets in pyramid(torch.cat([real, scenes])):
            first, middle, last = triplets.split(1, dim=1)
            fields = self.level(LumaLevel.of(first), LumaLevel.of(last), fields)
            # The root of each sample's mean square lies between PSNR, which favours still samples, and plain MSE.
            errors = ((synthesise(first, last, fields) - middle).square().mean((1, 2, 3)) + 1e-5).sqrt()
            error = (errors[:count].mean() + settings.scene_weight * errors[count:].mean()) / 2
            miss = 2 * (fields.motion[count:] - resize_motion(true_motion, fields.motion.shape[-2:]))
            picture_loss = settings.coarse_weight * picture_loss + error
            motion_loss = settings.coarse_weight * motion_loss + (miss.square().sum(1) + 0.01).pow(0.4).mean()
        loss = picture_loss + settings.motion_weight * motion_loss
        return Losses({"level": loss}, {"loss": loss, "picture": picture_loss, "motion": motion_loss})
