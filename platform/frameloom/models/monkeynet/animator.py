"""From keypoints to frames, and the losses that train it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..contract import Losses
from ..layers.gan import least_squares
from ..layers.losses import coarse_error
from .config import ANIMATOR, MonkeyNetModelConfig
from .keypoints import Keypoints, render
from .network import Critic, DenseMotion, Detector, Generator, Motion


class EncodedSource(NamedTuple):
    """All that is computed once for each source picture."""

    levels: list[Tensor]
    points: Keypoints
    maps: Tensor


class GeneratedFrames(NamedTuple):
    pictures: Tensor
    warped: Tensor
    motion: Motion
    maps: Tensor
    """The driving keypoints'."""


class Animator(nn.Module):
    def add_modules(self, settings: MonkeyNetModelConfig) -> None:
        self.settings = settings
        self.detector, self.motion, self.generator = Detector(settings), DenseMotion(settings), Generator(settings)
        if settings.critic_blocks:
            self.critic = Critic(settings)

    def source(self, pictures: Tensor, points: Keypoints) -> EncodedSource:
        maps = render(points, self.settings.motion_size, self.settings.map_divisor)
        return EncodedSource(self.generator.encoder(pictures), points, maps)

    def frames(self, source: EncodedSource, driving: Keypoints) -> GeneratedFrames:
        """`driving` has T rows for each source."""
        each = len(driving.mean) // len(source.maps)
        maps = render(driving, self.settings.motion_size, self.settings.map_divisor)
        changes = (maps.movedim(1, -1).unflatten(0, (-1, each)) - source.maps.movedim(1, -1)[:, None]).flatten(0, 1)
        changes = changes.movedim(-1, 1)
        motion = self.motion(source.levels[0], source.points.repeated(each).mean - driving.mean, changes)
        pictures, warped = self.generator(source.levels, motion.flow, changes)
        return GeneratedFrames(pictures, warped, motion, maps)

    def pair_losses(self, pairs: Tensor) -> Losses:
        """One pass serves both sides: the trainer differentiates each objective for its own parts only."""
        settings, count, truth = self.settings, len(pairs), pairs[:, 1]
        points = self.detector(torch.cat([pairs[:, 0], truth]))
        driving = points.rows(slice(count, None))
        made = self.frames(self.source(pairs[:, 0], points.rows(slice(count))), driving)

        terms = {"pixel": F.l1_loss(made.pictures, truth), "warp": F.l1_loss(made.warped, truth)}
        total = settings.pixel_weight * terms["pixel"] + settings.warp_weight * terms["warp"]
        if settings.coarse_weight:
            terms["coarse"] = coarse_error(made.pictures - truth)
            total = total + settings.coarse_weight * terms["coarse"]
        if not settings.critic_blocks:
            return Losses({ANIMATOR: total}, terms)

        judged = torch.cat([made.pictures, truth])
        if settings.critic_maps:
            full_size = settings.size == settings.motion_size
            maps = made.maps if full_size else render(driving, settings.size, settings.map_divisor)
            judged = torch.cat([judged, torch.cat([maps, maps])], 1)
        *features, (fake, real) = (output.chunk(2) for output in self.critic(judged))
        matching = [F.l1_loss(*both) for both in features]
        terms["features"] = sum(matching[:-1], matching[-1] / 10)
        terms["adversarial"], terms["critic"] = least_squares(fake, real)
        total = total + settings.feature_weight * terms["features"] + settings.adversarial_weight * terms["adversarial"]
        return Losses({ANIMATOR: total, "critic": terms["critic"]}, terms)
