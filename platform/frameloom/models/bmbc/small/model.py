"""The small model: motion from luma alone, coarse to fine, applied to whatever planes a picture has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...contract import Draws, Losses
from ...layers.warp import centres, resize, resize_motion, sample, vector
from ..config import SmallConfig
from ..interpolator import Interpolator, Planes
from .matching import CELL, LumaLevel
from .network import Fields, LevelNetwork, Neighbour, equally_exposed, guarded, in_sequence, synthesise

MOTION_PIXELS = 180_000
"""The motion of a larger picture is estimated at this size, or at `MOTION_SHARE` of its own if that is more."""
MOTION_SHARE = 1 / 8
COARSEST_SIDE = 12
LAYERS = 3
TOP_SPEED = 14
"""Pixels a frame. Most layers are far slower."""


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
        """Each of B×3×3×H×W triplets counts twice: as it is, in a random grey, and as the material of a made-up scene.

        Not the paper's: L = Σ_l coarse_weightˡ·[rms(Î − I) + motion_weight·mean (‖V̂ − V‖² + 0.01)^0.4], finest first.
        """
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


def layered_scenes(clips: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """From square B×3×H×W grey triplets: new ones, and the B×2×H×W motion of their middle frames.

    Three layers move on their own. They supply the fast motion, occlusion, noise and fades that most footage lacks.
    """
    count, side, device = len(clips), clips.shape[-1], clips.device
    size = (side, side)

    def chance(*shape: int) -> Tensor:
        """In [0, 1), for each layer, with the layers folded into the batch."""
        return draws.uniform(LAYERS, *(shape or (1, 1, 1))).flatten(0, 1)

    def signed(*shape: int) -> Tensor:
        return 2 * chance(*shape) - 1

    def normal(*shape: int) -> Tensor:
        return draws.normal(LAYERS, *shape).flatten(0, 1)

    def per_scene() -> Tensor:
        return draws.uniform(1, 1, 1).repeat_interleave(LAYERS, dim=0)

    texture = torch.stack([clips[:, 1], clips[:, 0].mT, clips[:, 2].flip(1, 2)], dim=1).view(-1, 1, *size)
    mean = texture.mean((2, 3), keepdim=True)
    mottle = resize(signed(1, 8, 8), size) + resize(signed(1, 24, 24), size) * chance()
    texture = (texture - mean) * (0.6 * signed()).exp() + mean + 0.15 * signed() + 0.2 * mottle * chance() ** 3
    blobs = 1.3 * resize(normal(1, 3, 3), (8, 8)) + 0.7 * normal(1, 8, 8) * chance()
    shape = (F.interpolate(blobs, size=size, mode="bicubic") - chance()) * (1 + 2 * chance()).exp() + 0.5
    layers = torch.cat([texture, shape], dim=1)

    dissolves = (per_scene() < 0.08).float()
    is_back = torch.arange(count * LAYERS, device=device).view(-1, 1, 1, 1) % LAYERS == 0
    moves = (chance() > 0.1 + 0.2 * is_back) * (1 - dissolves)
    speed = TOP_SPEED * per_scene() * moves
    coarse = speed * (normal(2, 1, 1) * chance() + 0.3 * normal(2, 3, 3) * chance() ** 2)
    motion = F.interpolate(coarse, size=size, mode="bilinear", align_corners=True)

    zoom, opacity, fading = (0.3 * signed()).exp(), 0.2 + 0.6 * chance(), 0.15 * signed()
    middle = centres(side, side, device) * zoom + 0.3 * signed(2, 1, 1)
    stride = motion * (zoom * vector(2 / side, 2 / side, device))
    frames, covers = [], []
    for time in (-1, 0, 1):
        colour, cover = sample(layers, torch.add(middle, stride, alpha=-time), padding="reflection").split(1, dim=1)
        covers.append(torch.lerp(cover.clamp(0, 1), opacity + time * fading, dissolves))
        frames.append(_composite(colour, covers[-1]))

    times = torch.arange(-1, 2, device=device).view(1, 3, 1, 1)
    gain, offset, noise = draws.uniform(3, 1, 1).split(1, dim=1)
    scenes = torch.cat(frames, dim=1) * (1 + 0.15 * times * (2 * gain - 1) ** 7) + 0.03 * times * (2 * offset - 1) ** 5
    return scenes + 0.08 * noise**4 * (draws.uniform(3, *size) - 0.5), _composite(motion, covers[1])


def _composite(values: Tensor, cover: Tensor) -> Tensor:
    values, cover = (part.unflatten(0, (-1, LAYERS)) for part in (values, cover))
    result = values[:, 0]
    for layer in range(1, LAYERS):
        result = torch.lerp(result, values[:, layer], cover[:, layer])
    return result
