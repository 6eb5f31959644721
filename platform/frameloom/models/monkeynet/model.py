"""Monkey-Net behind the model contract."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ..contract import Draws, Losses, Scores, VideoModel
from ..layers.hub import available
from ..layers.losses import coarse_error, least_squares
from ..layers.resnet import ResNet18
from ..spec import Protocol
from ..tensors import autocast, to_uint8
from . import keypoints, scoring
from .config import ANIMATOR, PREDICTOR, VALIDATION, MonkeyNetConfig
from .keypoints import Keypoints, Transfer, render
from .network import Critic, DenseMotion, Detector, Generator, KeypointPredictor, Motion
from .task import Animate

PIXELS_AT_ONCE = 16 * 64 * 64
MAX_PREDICTED_FRAMES = 10_000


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


class MonkeyNet(VideoModel):
    config: MonkeyNetConfig

    def __init__(self, config: MonkeyNetConfig) -> None:
        super().__init__(config)
        self.settings = settings = config.model
        self.size = settings.size
        self.detector, self.motion, self.generator = Detector(settings), DenseMotion(settings), Generator(settings)
        if settings.critic_blocks:
            self.critic = Critic(settings)
        self.predictor = KeypointPredictor(settings.keypoints, settings.predictor_width, from_first=settings.from_warp)

    def source(self, pictures: Tensor, points: Keypoints) -> EncodedSource:
        maps = render(points, self.settings.motion_size, self.settings.map_divisor)
        return EncodedSource(self.generator.encoder(pictures), points, maps)

    def frames(self, source: EncodedSource, driving: Keypoints) -> GeneratedFrames:
        """`driving` has T rows for each of B sources. The pictures are (B·T)×3×H×W."""
        each = len(driving.mean) // len(source.maps)
        maps = render(driving, self.settings.motion_size, self.settings.map_divisor)
        changes = (maps.movedim(1, -1).unflatten(0, (-1, each)) - source.maps.movedim(1, -1)[:, None]).flatten(0, 1)
        changes = changes.movedim(-1, 1)
        motion = self.motion(source.levels[0], source.points.repeated(each).mean - driving.mean, changes)
        pictures, warped = self.generator(source.levels, motion.flow, changes)
        return GeneratedFrames(pictures, warped, motion, maps)

    def pair_losses(self, pairs: Tensor) -> Losses:
        """For B×2×3×H×W sources and driving frames x, predictions x̂, and the critic's features D_i (D_0 is pixels):

        L = Σ_i λ_i·mean|D_i(x̂) − D_i(x)| + mean (1 − D(x̂))², and for the critic, mean[(1 − D(x))² + D(x̂)²].
        """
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

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        if stage != PREDICTOR:
            return self.pair_losses(clips)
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
        if thorough and config.predictor.share:
            made["image to video"] = self.frames(source, self._future(source, length)).pictures.view_as(clips)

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
            "masks": keypoints.masks_picture(made.motion.masks, self.size),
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

    @torch.inference_mode()
    def moved(self, still: np.ndarray, driver: Iterable[np.ndarray] | None, options: Animate) -> Iterator[np.ndarray]:
        is_relative = (options.transfer or self.settings.transfer) == "relative" and driver is not None
        if (options.scale or options.adapt_covariance) and not is_relative:
            raise UserError("Scaling and adapting covariances apply to relative transfer from a driver only.")
        picture = self.fitted(still)
        with autocast(self.config.precision, self.device):
            source = self.source(picture, self.detector(picture))
        carry = Transfer(is_relative, options.scale, options.clamp, options.adapt_covariance)
        first, frames = None, options.frames
        for shown, seen in (
            self._predicted(source, frames) if driver is None else self._detected(islice(driver, frames))
        ):
            first = first or seen.rows(slice(1))
            with autocast(self.config.precision, self.device):
                made = self.frames(source, driving := carry(source.points, first, seen))
            yield from to_uint8(self._panels(shown, seen, made, driving) if options.explain else made.pictures)

    @property
    def _at_once(self) -> int:
        return max(1, PIXELS_AT_ONCE * (16 if self.device.type == "cuda" else 1) // self.size**2)

    def _encode_clips(self, clips: Tensor) -> tuple[Keypoints, EncodedSource]:
        points = self.detector(clips.flatten(0, 1))
        return points, self.source(clips[:, 0], points.rows(slice(None, None, clips.shape[1])))

    def _future(self, source: EncodedSource, frames: int) -> Keypoints:
        return self.predictor.future(source.points, frames, hold_covariance=self.settings.hold_covariance)

    def _detected(self, driver: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Keypoints]]:
        # Shrunk as they come, so that a batch of 4K frames is never held.
        while batch := [self.fitted(frame) for frame in islice(driver, self._at_once)]:
            with autocast(self.config.precision, self.device):
                points = self.detector(pictures := torch.cat(batch))
            yield pictures, points

    def _predicted(self, source: EncodedSource, frames: int | None) -> Iterator[tuple[Tensor, Keypoints]]:
        if not self.config.predictor.share:
            raise UserError("This model was trained without its keypoint predictor, so it needs a driver.")
        if (frames := frames or self.config.predictor.frames) > MAX_PREDICTED_FRAMES:
            raise UserError(f"Without a driver, the limit is {MAX_PREDICTED_FRAMES:,} frames.")
        future = self._future(source, frames)
        for start in range(0, frames, self._at_once):
            points = future.rows(slice(start, start + self._at_once))
            yield source.levels[0].expand(len(points.mean), -1, -1, -1), points

    def _panels(self, shown: Tensor, seen: Keypoints, made: GeneratedFrames, driving: Keypoints) -> Tensor:
        panels = [
            made.pictures,
            keypoints.with_keypoints(shown, seen),
            keypoints.with_keypoints(made.pictures, driving),
            keypoints.masks_picture(made.motion.masks, self.size),
            keypoints.flow_picture(made.motion.flow, self.size),
        ]
        return torch.cat(panels, -1)
