"""The small model: motion from a shrunk picture, coarse to fine, applied to whatever planes the picture has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...contract import Draws, Losses
from ...layers.alignment import halve
from ...layers.warp import resize, resize_motion
from ...tensors import full_precision
from ..config import SmallConfig
from ..interpolator import Interpolator, Planes
from .fields import Fields, synthesise
from .matching import CELL, SEARCH_RADIUS, Level, cell_means
from .network import LevelNetwork
from .rules import Neighbour, equally_exposed, guarded, in_sequence
from .scenes import layered_scenes

MOTION_SIZE = {"grey": (180_000, 1 / 8), "colour": (85_000, 1 / 12)}
"""The motion of a larger picture is estimated at this many pixels, or at this share of its own if that is more."""
SMALL_PICTURE = 115_000
"""Up to this many pixels, shrinking would blur the finest level for little gain in time."""
COARSEST_SIDE = 12
"""In use, the network in colour gets one level more, which finds fast pans over plain walls."""
FINEST_RADIUS = 1
"""Of the search at the finest level, where a search in colour costs most and finds least."""
CHROMA_WEIGHT = 1.5
"""Chroma varies less than luma, and is less noisy."""


@dataclass(frozen=True)
class SmallFrame:
    planes: Planes
    pyramid: list[Level]


@dataclass(frozen=True)
class SmallPair:
    first: SmallFrame
    last: SmallFrame
    fields: Fields


def pyramid(luma: Tensor, chroma: Tensor | None, coarsest: int = COARSEST_SIDE) -> list[Level]:
    """Coarsest first. `chroma` may have any size."""
    pixels, (most, share) = math.prod(luma.shape[-2:]), MOTION_SIZE["grey" if chroma is None else "colour"]
    scale = 1.0 if pixels <= SMALL_PICTURE else math.sqrt(min(1, max(most / pixels, share)))
    height, width = (side * scale for side in luma.shape[-2:])
    levels: list[Level] = []
    while not levels or min(height, width) >= coarsest:
        size = [CELL * max(1, round(side / CELL)) for side in (height, width)]
        luma = resize(luma, size, antialias=True)
        chroma = chroma if chroma is None else resize(chroma, [side // 2 for side in size], antialias=True)
        levels.insert(0, Level.of(luma, chroma if chroma is None else CHROMA_WEIGHT * chroma))
        height, width = height / 2, width / 2
    return levels


def luma_of(rgb: Tensor) -> Tensor:
    return (0.299 * rgb[:, :1]).add_(rgb[:, 1:2], alpha=0.587).add_(rgb[:, 2:], alpha=0.114)


def chroma_of(rgb: Tensor) -> Tensor:
    """Centred on zero."""
    luma = luma_of(rgb)
    return torch.cat([(rgb[:, 2:] - luma).mul_(0.564), (rgb[:, :1] - luma).mul_(0.713)], dim=1)


def _batched(pyramids: list[list[Level]]) -> list[Level]:
    levels = zip(*pyramids, strict=True)
    return [Level(torch.cat([v.luma for v in views]), torch.cat([v.outline for v in views])) for views in levels]


class SmallModel(Interpolator[SmallFrame, SmallPair]):
    config: SmallConfig
    takes_yuv = True
    is_light = True
    can_widen = True

    def __init__(self, config: SmallConfig) -> None:
        super().__init__(config)
        self.level = LevelNetwork(config.model)
        self._in_colour = bool(config.model.context)

    def encode_frame(self, planes: Planes) -> SmallFrame:
        planes = tuple(plane.contiguous() for plane in planes)
        luma, chroma = luma_of(planes[0]) if len(planes) == 1 else planes[0], None
        if self._in_colour and len(planes) == 1:
            is_large = min(luma.shape[-2:]) ** 2 > 4 * SMALL_PICTURE  # its chroma will be shrunk far more than this
            chroma = chroma_of(halve(planes[0]) if is_large else planes[0])
        elif self._in_colour:
            chroma = planes[1] - 0.5
        return SmallFrame(planes, pyramid(luma, chroma, COARSEST_SIDE // 2 if self._in_colour else COARSEST_SIDE))

    def estimate_motion(self, first: SmallFrame, last: SmallFrame) -> SmallPair:
        return self.estimate_motions([(first, last)])[0]

    def estimate_motions(self, pairs: Sequence[tuple[SmallFrame, SmallFrame]]) -> list[SmallPair]:
        """As one batch, because most of the work is thousands of operations on small maps."""
        firsts, lasts = ([frame.pyramid for frame in side] for side in zip(*pairs, strict=True))
        views, fades = equally_exposed(_batched(firsts), _batched(lasts))
        estimate = None
        for a, b in views[:-2]:  # coarse levels are cheap enough to run twice
            estimate = self.level(a, b, self.level(a, b, estimate))
        for a, b in views[-2:-1]:
            estimate = self.level(a, b, estimate)
        estimate = self.level(*views[-1], estimate, FINEST_RADIUS if self._in_colour else SEARCH_RADIUS)
        fields = guarded(estimate.fields, *views[-1], fades)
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
        planes = zip(pair.first.planes, pair.last.planes, strict=True)
        return tuple(synthesise(a, b, fields, t, sharp=self._in_colour) for a, b in planes)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """Each of B×3×3×H×W triplets is used as it is, recoloured, and as the material of made-up scenes.

        Not the paper's: L = Σ_l coarse_weightˡ·[rms(Î − I) + structure_weight·S(Î, I)
        + motion_weight·mean (‖V̂ − V‖² + 0.01)^0.4], finest first.
        """
        settings, count = self.config.model, len(clips)
        with full_precision(clips.device):
            real = _recoloured(clips, draws)
            scenes, motions = zip(*(_scenes(real[:, i % 3], draws) for i in range(settings.scenes)), strict=True)
            frames, true_motion = torch.cat([real, *scenes]).transpose(0, 1).flatten(0, 1), torch.cat(motions)
            levels = pyramid(frames[:, :1].contiguous(), frames[:, 1:].contiguous() if self._in_colour else None)

        def mean(errors: Tensor) -> Tensor:
            return (errors[:count].mean() + settings.scene_weight * errors[count:].mean()) / 2

        estimate, terms = None, real.new_zeros(3)
        if len(levels) > 2 and draws.choice(lambda own: own.shared.random() < 0.5):
            levels[0] = levels[1]  # in use, coarse levels run twice
        for level in levels:
            first, middle, last = map(Level, level.luma.chunk(3), level.outline.chunk(3))
            estimate = self.level(first, last, estimate)
            with full_precision(clips.device):
                fields = estimate.fields
                made = synthesise(first.luma, last.luma, fields, sharp=self._in_colour)
                squares = (made - middle.luma).square().mean((1, 2, 3))
                if self._in_colour:
                    before, chroma, after = (view.outline[:, 1:3] for view in (first, middle, last))
                    squares = squares + (synthesise(before, after, fields, sharp=True) - chroma).square().mean(
                        (1, 2, 3)
                    )
                miss = 2 * (fields.motion[count:] - resize_motion(true_motion, fields.motion.shape[-2:]))
                own = [
                    # The root of each sample's mean square lies between PSNR, which favours still samples, and MSE.
                    mean((squares + 1e-5).sqrt()),
                    mean(structure_error(made, middle.luma)),
                    (miss.square().sum(1) + 0.01).pow(0.4).mean(),
                ]
                terms = settings.coarse_weight * terms + torch.stack(own)
        picture, structure, motion = terms
        loss = picture + settings.structure_weight * structure + settings.motion_weight * motion
        return Losses({"level": loss}, {"loss": loss, "picture": picture, "structure": structure, "motion": motion})


def structure_error(made: Tensor, truth: Tensor) -> Tensor:
    """For each picture: how far its slopes and their strength are from the truth's, relative to each cell's contrast.

    Unlike a plain difference, it gives no reward for blurring what cannot be placed exactly.
    """

    def energy(plane: Tensor) -> Tensor:
        across, down = (plane.diff(dim=dim, append=plane.narrow(dim, -1, 1)) for dim in (3, 2))
        return cell_means(across * across + down * down)

    own, true = energy(made) + 1e-5, energy(truth) + 1e-5
    return ((energy(made - truth) + 2 * (own.sqrt() - true.sqrt()).square()) / (own + true + 2e-4)).mean((1, 2, 3))


def _scenes(pictures: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """`layered_scenes` are square, so others are cut from them."""
    height, width = pictures.shape[2:]
    if height == width:
        return layered_scenes(pictures, draws)
    square = [max(height, width)] * 2
    scenes, motion = layered_scenes(resize(pictures, square), draws)
    return scenes[..., :height, :width], resize_motion(motion, square)[..., :height, :width]


def _recoloured(clips: Tensor, draws: Draws) -> Tensor:
    """B×3×3×H×W in YUV, with a random contrast, hue and saturation, so that a few videos stand for many."""
    rgb = clips.flatten(0, 1).contiguous()
    luma, chroma = (part.unflatten(0, (-1, 3)) for part in (luma_of(rgb), chroma_of(rgb)))
    contrast, hue, saturation = draws.uniform(3, 1, 1, 1).split(1, dim=1)
    angle, (u, v) = math.pi * (2 * hue - 1) ** 3, (1.3 * saturation.sqrt() * chroma).split(1, dim=2)
    luma = 0.5 + (luma - 0.5) * (0.6 + 0.6 * contrast)
    return torch.cat([luma, u * angle.cos() - v * angle.sin(), u * angle.sin() + v * angle.cos()], dim=2)
