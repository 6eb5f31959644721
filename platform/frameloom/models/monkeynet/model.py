"""Monkey-Net behind the model contract."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..contract import Draws, Losses, PerceptualModel, Scores
from ..layers.hub import available
from ..layers.losses import coarse_error, least_squares
from ..layers.resnet import ResNet18
from ..layers.warp import corner_grid, resize
from ..spec import Protocol
from ..tensors import full_precision, to_device, to_float, to_uint8
from . import keypoints, scoring
from .config import ANIMATOR, PREDICTOR, VALIDATION, MonkeyNetConfig
from .keypoints import Keypoints, Transfer, render
from .network import Critic, DenseMotion, Detector, Generator, KeypointPredictor, Motion, deform
from .task import Animate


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


class MonkeyNet(PerceptualModel):
    config: MonkeyNetConfig

    def __init__(self, config: MonkeyNetConfig) -> None:
        super().__init__(config)
        self.settings = settings = config.model
        self.detector, self.motion, self.generator = Detector(settings), DenseMotion(settings), Generator(settings)
        if settings.critic_blocks:
            self.critic = Critic(settings)
        self.predictor = KeypointPredictor(settings.keypoints, settings.predictor_width, from_first=settings.from_warp)

    def source(self, pictures: Tensor, points: Keypoints) -> EncodedSource:
        maps = render(points, self.settings.motion_shape, self.settings.map_divisor)
        return EncodedSource(self.generator.encoder(pictures), points, maps)

    def frames(self, source: EncodedSource, driving: Keypoints) -> GeneratedFrames:
        """`driving` has T rows for each of B sources. The pictures are (B·T)×3×H×W."""
        each = len(driving.mean) // len(source.maps)
        maps = render(driving, self.settings.motion_shape, self.settings.map_divisor)
        changes = (maps.movedim(1, -1).unflatten(0, (-1, each)) - source.maps.movedim(1, -1)[:, None]).flatten(0, 1)
        changes = changes.movedim(-1, 1)
        motion = self.motion(source.levels[0], source.points.repeated(each).mean - driving.mean, changes)
        pictures, warped = self.generator(source.levels, motion.flow, changes)
        return GeneratedFrames(pictures, warped, motion, maps)

    def pair_losses(self, pairs: Tensor, draws: Draws | None = None) -> Losses:
        """For B×2×3×H×W sources and driving frames x, predictions x̂, and the critic's features D_i (D_0 is pixels):

        L = Σ_i λ_i·mean|D_i(x̂) − D_i(x)| + mean (1 − D(x̂))², and for the critic, mean[(1 − D(x))² + D(x̂)²].
        """
        settings, count, truth = self.settings, len(pairs), pairs[:, 1]
        pictures = [pairs[:, 0], truth]
        if settings.equivariance_weight:
            assert draws
            copies, affine = distorted(truth, draws)
            pictures.append(copies)
        points = self.detector(torch.cat(pictures))
        driving = points.rows(slice(count, 2 * count))
        made = self.frames(self.source(pairs[:, 0], points.rows(slice(count))), driving)

        terms = {"pixel": F.l1_loss(made.pictures, truth), "warp": F.l1_loss(made.warped, truth)}
        total = settings.pixel_weight * terms["pixel"] + settings.warp_weight * terms["warp"]
        if settings.coarse_weight:
            terms["coarse"] = coarse_error(made.pictures - truth)
            total = total + settings.coarse_weight * terms["coarse"]
        if settings.equivariance_weight:
            terms["equivariance"] = F.l1_loss(mapped(points.mean[2 * count :], affine), driving.mean)
            total = total + settings.equivariance_weight * terms["equivariance"]
        if settings.perceptual_weight:
            terms["perceptual"] = self.vgg.loss(made.pictures, self.vgg.targets(truth))
            total = total + settings.perceptual_weight * terms["perceptual"]
        if not settings.critic_blocks:
            return Losses({ANIMATOR: total}, terms)

        judged = torch.cat([made.pictures, truth])
        if settings.critic_maps:
            full_size = settings.size == settings.motion_size
            maps = made.maps if full_size else render(driving, settings.shape, settings.map_divisor)
            judged = torch.cat([judged, torch.cat([maps, maps])], 1)
        *features, (fake, real) = (output.chunk(2) for output in self.critic(judged))
        matching = [F.l1_loss(*both) for both in features]
        terms["features"] = sum(matching[:-1], matching[-1] / 10)
        terms["adversarial"], terms["critic"] = least_squares(fake, real)
        total = total + settings.feature_weight * terms["features"] + settings.adversarial_weight * terms["adversarial"]
        return Losses({ANIMATOR: total, "critic": terms["critic"]}, terms)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        if stage != PREDICTOR:
            return self.pair_losses(clips, draws)
        with torch.no_grad():
            found = [self.detector(frames) for frames in clips.flatten(0, 1).split(512)]
        error = self.predictor.error(Keypoints(*map(torch.cat, zip(*found, strict=True))), clips.shape[1])
        return Losses({PREDICTOR: error}, {"predicted_keypoints": error})

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        config, length, thorough = self.config, clips.shape[1], protocol.name != VALIDATION
        points, source = self._encode_clips(clips)
        made = {
            "model": self.frames(source, points).pictures.view_as(clips),
            "repeat": clips[:, :1].expand_as(clips),
            "frozen keypoints": self.frames(source, source.points).pictures[:, None].expand_as(clips),
            "black": torch.zeros_like(clips),
        }
        # Validation scores the network itself, since training cannot change motion that is measured.
        if thorough:
            made["model"] = self._animated(clips)
            if Animate().transfer_for(self.settings) == "measured":
                made["relative transfer"] = self._animated(clips, transfer="relative")
            if config.predictor.share:
                made["image to video"] = self._animated(clips, image_to_video=True, frames=length)

        backbone, true_codes, unavailable = None, None, {}
        if thorough and config.backbone:
            backbone, reason = available(ResNet18, config.backbone, self.device)
            true_codes = scoring.embed(clips, backbone) if backbone else None
            unavailable = {} if backbone else dict.fromkeys(scoring.EMBEDDED, reason)
        scores = {name: scoring.score_clips(frames, clips, backbone, true_codes) for name, frames in made.items()}
        features = {
            **scores["model"].features,
            **scoring.against_shapes(points.mean.unflatten(0, clips.shape[:2]), clips),
        }
        return scores | {"model": replace(scores["model"], features=features, unavailable=unavailable)}

    def pool(self, features: Mapping[str, Tensor]) -> dict[str, float]:
        return scoring.pool(features)

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        points, source = self._encode_clips(clips)
        made, length = self.frames(source, points), clips.shape[1]
        # Each clip also drives the first frame of the next one.
        stills = Keypoints(*(part.roll(-1, 0) for part in source.points))
        other = self.source(clips[:, 0].roll(-1, 0), stills)
        carried = Transfer()(stills.repeated(length), source.points.repeated(length), points)
        rows = {
            "truth": keypoints.with_keypoints(clips.flatten(0, 1), points),
            "rebuilt": made.pictures,
            "masks": keypoints.masks_picture(made.motion.masks, clips.shape[3:]),
            "absolute": self.frames(other, points).pictures,
            "relative": self.frames(other, carried).pictures,
        }
        return {label: frames.unflatten(0, clips.shape[:2]) for label, frames in rows.items()}

    def animate(self, still: np.ndarray, driver: Iterable[np.ndarray] | None = None, **options: Any) -> np.ndarray:
        """`stream`, as one uint8 T×H×W×3 array."""
        return np.stack(list(self.stream(still, driver, **options)))

    def stream(
        self, still: np.ndarray, driver: Iterable[np.ndarray] | None = None, **options: Any
    ) -> Iterator[np.ndarray]:
        """The still, moved like `driver`, a few frames at a time. The options are those of `frameloom animate`."""
        return self.run(still, driver, **options)

    def future(self, source: EncodedSource, frames: int) -> Keypoints:
        return self.predictor.future(source.points, frames, hold_covariance=self.settings.hold_covariance)

    def _encode_clips(self, clips: Tensor) -> tuple[Keypoints, EncodedSource]:
        points = self.detector(clips.flatten(0, 1))
        return points, self.source(clips[:, 0], points.rows(slice(None, None, clips.shape[1])))

    def _animated(self, clips: Tensor, **options: Any) -> Tensor:
        """Each clip's first frame, driven by that clip."""
        made = [self.animate(clip[0], clip, **options) for clip in to_uint8(clips)]
        return to_float(to_device(np.stack(made), self.device))


def mapped(points: Tensor, affine: Tensor) -> Tensor:
    """N×P×2 points through N×2×3 maps."""
    with full_precision(points.device):
        return points @ affine[..., :2].mT + affine[:, None, :, 2]


def distorted(pictures: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Recoloured and moved copies, and the N×2×3 maps from their places to the originals'.

    The detector sees a still of any shape stretched, so widths vary most. What a copy has beyond the original's edges
    is filled with the picture on its side, which stands for a wider view's background.
    """
    noise = 2 * draws.uniform(17).to(pictures.dtype) - 1
    (turn, zoom, stretch, x, y), brightness, colours = noise[:, :5].T, noise[:, 5:8], noise[:, 8:].view(-1, 3, 3)
    cos, sin, across, down = (
        (0.6 * turn).cos(),
        (0.6 * turn).sin(),
        (0.2 * zoom + 0.6 * stretch).exp(),
        (0.2 * zoom).exp(),
    )
    affine = torch.stack([cos * across, -sin * down, x / 4, sin * across, cos * down, y / 4], 1).view(-1, 2, 3)
    grid = corner_grid(pictures.shape[2:], pictures)
    field = mapped(grid.view(1, -1, 2), affine).view(-1, *grid.shape)
    sideways = resize(pictures.mT, pictures.shape[2:])
    copies = torch.where(field[:, None, ..., 0].abs() > 1, sideways, deform(pictures, field, "border"))
    copies = copies + ((colours / 4)[..., None, None] * (copies[:, None] - 0.5)).sum(2)
    return (copies + 0.1 * brightness[..., None, None]).clamp(0, 1), affine
