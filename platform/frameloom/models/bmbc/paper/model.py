"""BMBC as published, with its two losses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...contract import Draws, Losses
from ...layers.hub import read_weights
from ...layers.warp import resize, resize_motion, warp
from ..config import PaperConfig
from ..interpolator import Interpolator, Planes
from .network import FilterNetwork, MotionNetwork, PyramidLevel, candidate_points

MOTION_PIXELS = 1280 * 720
"""The motion of larger pictures is estimated at about this size. At 4K its dense blocks would take 10 GB."""


@dataclass(frozen=True)
class PaperFrame:
    source: Tensor
    """The picture, with its context map behind it."""
    pyramid: list[PyramidLevel]


@dataclass(frozen=True)
class PaperPair:
    first: PaperFrame
    last: PaperFrame
    forward: Tensor
    backward: Tensor


def charbonnier(error: Tensor) -> Tensor:
    return (error.square() + 1e-12).sqrt().mean()


class PaperModel(Interpolator[PaperFrame, PaperPair]):
    config: PaperConfig

    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config)
        net = config.model
        self.motion = MotionNetwork(net.motion, quick_start=net.quick_start)
        self.filter = FilterNetwork(net.filter, quick_start=net.quick_start)
        channels = net.filter.context_channels
        self.context = nn.Conv2d(3, channels, 7, padding=3, bias=False).requires_grad_(False) if channels else None

    def prepare(self, training_data: Iterable[np.ndarray]) -> None:
        if self.context is not None and (source := self.config.model.context_weights):
            weights = read_weights(source, {"conv1.weight": tuple(self.context.weight.shape)})
            self.context.load_state_dict({"weight": weights["conv1.weight"]})

    def encode_frame(self, planes: Planes) -> PaperFrame:
        (rgb,) = planes
        maps = [rgb] if self.context is None else [rgb, self.context(rgb).relu_().float()]
        source = torch.cat(maps, dim=1).contiguous(memory_format=torch.channels_last)
        return PaperFrame(source, self.motion.pyramid(self._fitted(rgb)))

    def estimate_motion(self, first: PaperFrame, last: PaperFrame) -> PaperPair:
        return PaperPair(first, last, 2 * self.bilateral(first, last, 0.0), -2 * self.bilateral(first, last, 1.0))

    def render(self, pair: PaperPair, t: float) -> Planes:
        points = candidate_points(pair.forward, pair.backward, self.bilateral(pair.first, pair.last, t), t)
        return (self.filter(pair.first.source, pair.last.source, points),)

    def bilateral(self, first: PaperFrame, last: PaperFrame, t: float) -> Tensor:
        """B_t, B×2×H×W at the frames' own size."""
        return resize_motion(self.motion(first.pyramid, last.pyramid, t)[0], first.source.shape[-2:])

    def _fitted(self, rgb: Tensor) -> Tensor:
        """Resized, not padded, to a size that the motion network takes."""
        multiple = self.config.model.motion.multiple
        shrink = max(1.0, math.sqrt(math.prod(rgb.shape[-2:]) / MOTION_PIXELS))
        size = [multiple * max(2, math.ceil(side / shrink / multiple)) for side in rgb.shape[-2:]]
        return resize(rgb, size, antialias=shrink > 1)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """For B×3×3×H×W triplets, with ρ the Charbonnier penalty and l the pyramid's level, 0 the finest.

        Motion: L_p + λ·L_s, with L_p = Σ_l 2⁻ˡ·[ρ(warp(I_0, V_t→0) − I_t) + ρ(warp(I_1, V_t→1) − I_t)] and
        L_s = ‖∇V_t→0‖₁ + ‖∇V_t→1‖₁. Filter: L_d = ρ(Î_t − I_t). Where the paper sums over pixels, these are means.
        """
        if stage == "filter":
            loss = charbonnier(self.between(clips[:, 0], clips[:, 2], [0.5])[:, 0] - clips[:, 1])
            return Losses({"filter": loss}, {"loss": loss})

        # The ends teach the ordinary flows, from which four of the six candidates come.
        index = draws.choice(lambda own: int(own.shared.integers(3))) if stage == "motion-ends" else 1
        t, frames = index / 2, [self._fitted(frame) for frame in clips.unbind(1)]
        fields = self.motion(self.motion.pyramid(frames[0]), self.motion.pyramid(frames[2]), t)
        errors = []
        for level, motion in enumerate(fields):
            frames = [F.avg_pool2d(frame, 2) for frame in frames] if level else frames
            for source, scale in (frames[0], -2 * t), (frames[2], 2 * (1 - t)):
                errors.append(charbonnier(warp(source, motion, scale) - frames[index]) / 2**level)
        photometric = torch.stack(errors).sum()
        smoothness = 2 * (fields[0].diff(dim=-1).abs().mean() + fields[0].diff(dim=-2).abs().mean())
        loss = photometric + self.config.model.smoothness * smoothness
        return Losses({"motion": loss}, {"loss": loss, "photometric": photometric, "smoothness": smoothness})
