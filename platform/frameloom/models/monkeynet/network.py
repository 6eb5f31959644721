"""The U-Net, the detector, the dense motion network, the generator, the critic and the keypoint predictor.

B sources may drive B·T frames: each source's own work is done once, and its frames lie next to each other.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.norms import TeamBatchNorm
from ..layers.warp import corner_grid, sample_views, views_as_batch
from ..tensors import full_precision, zero_init
from .config import MonkeyNetModelConfig
from .keypoints import Keypoints, from_logits, symmetric, with_floor

FOLD_FROM = 8  # below this side, deriving the folded kernel costs more than it saves


def widths_of(base: int, cap: int, depth: int) -> list[int]:
    return [min(cap, base * 2**level) for level in range(depth + 1)]


class UNetEncoder(nn.Module):
    def __init__(self, inputs: int, widths: list[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, after, 3, padding=1), TeamBatchNorm(after), nn.ReLU(True), nn.AvgPool2d(2))
            for before, after in zip([inputs, *widths[1:-1]], widths[1:], strict=True)
        )

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """The input itself, then each level's features."""
        levels = [pictures]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        return levels


class UpBlock(nn.Module):
    """Nearest doubling and then a 3×3 convolution, which equal one transposed 4×4 convolution at 4/9 of the cost."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, padding=1), TeamBatchNorm(outputs)

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[-1] < FOLD_FROM:
            features = self.conv(F.interpolate(features, scale_factor=2))
        else:
            # Along each axis, the taps (a, b, c) become (c, b + c, a + b, a).
            taps = F.pad(self.conv.weight.flip(2, 3), (1, 1, 1, 1))
            taps = taps[:, :, 1:] + taps[:, :, :-1]
            taps = (taps[..., 1:] + taps[..., :-1]).transpose(0, 1).contiguous(memory_format=torch.channels_last)
            features = F.conv_transpose2d(features, taps, self.conv.bias, 2, 1)
        return self.norm(features).relu_()


class UNetDecoder(nn.Module):
    """Every level that it is given carries `extra` more channels than the encoder made."""

    def __init__(self, inputs: int, widths: list[int], extra: int = 0) -> None:
        super().__init__()
        depth = len(widths) - 1
        self.blocks = nn.ModuleList(
            UpBlock(widths[level] * (1 if level == depth else 2) + extra, widths[level - 1])
            for level in range(depth, 0, -1)
        )
        self.outputs = widths[0] + inputs + extra

    def forward(self, levels: list[Tensor]) -> Tensor:
        features = levels[-1]
        for block, skip in zip(self.blocks, levels[-2::-1], strict=True):
            features = block(features)
            features = torch.cat([features, skip.to(features.dtype)], 1)
        return features


class UNet(nn.Module):
    def __init__(self, inputs: int, widths: list[int], outputs: int) -> None:
        super().__init__()
        self.encoder, self.decoder = UNetEncoder(inputs, widths), UNetDecoder(inputs, widths)
        self.head = nn.Conv2d(self.decoder.outputs, outputs, 3, padding=1)

    def forward(self, pictures: Tensor) -> Tensor:
        """The head runs in the input's precision: positions and flows come out of it."""
        features = self.decoder(self.encoder(pictures.contiguous(memory_format=torch.channels_last)))
        with full_precision(pictures.device):
            return self.head(features.to(pictures.dtype))


def deform(pictures: Tensor, fields: Tensor, padding: str = "zeros") -> Tensor:
    """B×C×H×W read at (B·T)×h×w×2 places, as (B·T)×C×h×w."""
    points = fields.unflatten(0, (len(pictures), -1))
    return views_as_batch(sample_views(pictures.to(fields.dtype), points, padding=padding, corners=True))


def shrink(pictures: Tensor, settings: MonkeyNetModelConfig) -> Tensor:
    return F.interpolate(pictures, settings.motion_shape, mode="area" if settings.from_warp else "nearest")


class Detector(nn.Module):
    def __init__(self, settings: MonkeyNetModelConfig) -> None:
        super().__init__()
        self.settings = settings
        self.unet = UNet(3, widths_of(settings.width, settings.max_width, settings.motion_depth), settings.keypoints)

    def forward(self, pictures: Tensor) -> Keypoints:
        settings = self.settings
        mean, covariance = from_logits(self.unet(shrink(pictures, settings)))
        if settings.covariance != "full":
            variance = (covariance[..., 0, 0] + covariance[..., 1, 1]) / 2
            variance = torch.full_like(variance, 0.01) if settings.covariance == "fixed" else variance
            covariance = symmetric(variance, torch.zeros_like(variance), variance)
        return Keypoints(
            mean, with_floor(covariance, settings.variance_floor) if settings.variance_floor else covariance
        )


class Motion(NamedTuple):
    flow: Tensor
    """N×2×h×w: where each pixel reads from, less where it lies."""
    masks: Tensor
    """N×(K + 1)×h×w, the background's first."""


class DenseMotion(nn.Module):
    def __init__(self, settings: MonkeyNetModelConfig) -> None:
        super().__init__()
        self.settings, parts = settings, settings.keypoints + 1
        inputs = parts * (1 + 2 * settings.shift_planes + 3 * settings.shifted_sources)
        self.groups = nn.Sequential()
        for _ in range(settings.group_blocks):
            self.groups.extend([nn.Conv2d(inputs, inputs, 1, groups=parts), TeamBatchNorm(inputs), nn.ReLU(True)])
        self.unet = UNet(inputs, widths_of(settings.width, settings.max_width, settings.motion_depth), parts + 2)
        nn.init.constant_(zero_init(self.unet.head).get_parameter("bias")[:1], 2)  # the background starts ahead

    def forward(self, source: Tensor, shifts: Tensor, changes: Tensor) -> Motion:
        """`shifts`, N×K×2, are source less driving keypoints; `changes`, N×K×h×w, driving less source maps."""
        settings, (count, _, *shape) = self.settings, changes.shape
        shifts = F.pad(shifts, (0, 0, 1, 0))
        planes = [F.pad(changes.movedim(1, -1), (1, 0))[..., None]]  # each N×h×w×(K + 1)×channels
        if settings.shift_planes:
            planes.append(shifts[:, None, None].expand(-1, *shape, -1, -1))
        if settings.shifted_sources:
            fields = (corner_grid(shape, shifts)[:, :, None] + shifts[:, None, None]).flatten(2, 3)
            shifted = deform(shrink(source, settings), fields, "border" if settings.from_warp else "zeros")
            planes.append(shifted.movedim(1, -1).view(count, *shape, -1, 3))
        inputs = self.groups(torch.cat(planes, -1).flatten(-2).movedim(-1, 1))
        logits, residual = self.unet(inputs.to(shifts.dtype)).movedim(1, -1).split([settings.keypoints + 1, 2], -1)

        masks = logits.softmax(-1)
        with full_precision(masks.device):
            by_parts = torch.bmm(masks.flatten(1, 2), shifts).view_as(residual)
        flow = by_parts * settings.masks + residual * settings.residual
        return Motion(flow.movedim(-1, 1), masks.movedim(-1, 1))


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__()
        for _ in range(2):
            self.extend([TeamBatchNorm(width), nn.ReLU(True), nn.Conv2d(width, width, 3, padding=1)])

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Generator(nn.Module):
    def __init__(self, settings: MonkeyNetModelConfig) -> None:
        super().__init__()
        self.settings = settings
        widths = widths_of(settings.width, settings.max_width, settings.depth)
        self.encoder = UNetEncoder(3, widths)
        self.decoder = UNetDecoder(3, widths, settings.keypoints * settings.generator_maps)
        self.refine = nn.Sequential(*(ResidualBlock(self.decoder.outputs) for _ in range(settings.residual_blocks)))
        self.head = nn.Conv2d(self.decoder.outputs, 3 + settings.from_warp, 1)

    def forward(self, levels: list[Tensor], flow: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction, and the plainly warped source. `levels` are the encoder's, of the source."""
        settings = self.settings
        warped = [self._warp(level, flow) for level in levels]
        if settings.generator_maps:
            inputs = [torch.cat([level, self._resize(changes, level.shape[2:])], 1) for level in warped]
        features = self.refine(self.decoder(inputs if settings.generator_maps else warped))
        with full_precision(flow.device):
            logits = self.head(features.to(flow.dtype))
        if not settings.from_warp:
            return logits.sigmoid(), warped[0]
        return torch.lerp(warped[0], logits[:, :3].sigmoid(), (logits[:, 3:] - 3).sigmoid()), warped[0]

    def _warp(self, level: Tensor, flow: Tensor) -> Tensor:
        size = level.shape[2:]
        if self.settings.from_warp:  # a zero flow must then be the identity at every size, edges included
            return deform(level, corner_grid(size, flow) + self._resize(flow, size).movedim(1, -1), "border")
        field = flow + corner_grid(flow.shape[2:], flow).movedim(-1, 0)
        return deform(level, self._resize(field, size).movedim(1, -1))

    def _resize(self, maps: Tensor, size: torch.Size) -> Tensor:
        return maps if maps.shape[2:] == size else F.interpolate(maps, size, mode=self.settings.field_resize)


class Critic(nn.Module):
    def __init__(self, settings: MonkeyNetModelConfig) -> None:
        super().__init__()
        widths = [3 + settings.keypoints * settings.critic_maps]
        widths += [settings.critic_width * min(4, 2**block) for block in range(settings.critic_blocks)]
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(widths[block], widths[block + 1], 4),
                # One group per channel is instance norm, and unlike InstanceNorm2d it keeps channels-last.
                nn.GroupNorm(widths[block + 1], widths[block + 1]) if block else nn.Identity(),
                nn.LeakyReLU(0.2, True),
                nn.AvgPool2d(2),
            )
            for block in range(settings.critic_blocks)
        )
        self.head = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """Each block's features, then the score."""
        outputs, features = [], inputs
        for block in self.blocks:
            outputs.append(features := block(features))
        return [output.to(inputs.dtype) for output in (*outputs, self.head(features))]


class KeypointPredictor(nn.Module):
    """Image-to-video: the keypoints of frames to come, from those of the first."""

    def __init__(self, keypoints: int, width: int, *, from_first: bool) -> None:
        """`from_first` predicts the change from the first frame, which a short run learns far sooner."""
        super().__init__()
        self.gru = nn.GRU(6 * keypoints, width, batch_first=True)
        self.head = nn.Linear(width, 6 * keypoints)
        self.from_first = from_first

    def forward(self, first: Keypoints, frames: int) -> Keypoints:
        """B rows to B·frames rows. Nothing is fed back and there is no noise: every input but the first is zero."""
        inputs = F.pad(torch.cat([part.flatten(1) for part in first], 1)[:, None], (0, 0, 0, frames - 1))
        with full_precision(inputs.device):
            mean, root = self.head(self.gru(inputs)[0]).view(len(inputs) * frames, -1, 6).split([2, 4], -1)
            root, mean = root.unflatten(-1, (2, 2)), mean.tanh()
            covariance = root.mT @ root
        if self.from_first:
            return Keypoints(first.repeated(frames).mean + mean / 4, covariance / 16)
        return Keypoints(mean, covariance)

    def error(self, truth: Keypoints, frames: int) -> Tensor:
        """L = mean|μ̂ − μ| + mean|Σ̂ − Σ|. `truth` has `frames` rows for each clip; the first is the input."""
        predicted = self(truth.rows(slice(None, None, frames)), frames)
        errors = [(a - b).unflatten(0, (-1, frames))[:, 1:].abs().mean() for a, b in zip(predicted, truth, strict=True)]
        return errors[0] + errors[1]

    def future(self, first: Keypoints, frames: int, *, hold_covariance: bool) -> Keypoints:
        """Ready to render: the first frame is the detected one, and every covariance can be inverted."""
        predicted, held = self(first, frames), first.repeated(frames)
        ridge = 1e-6 * torch.eye(2, device=first.mean.device)
        mean, covariance = (
            predicted.mean.clone(),
            held.covariance.clone() if hold_covariance else predicted.covariance + ridge,
        )
        mean[::frames], covariance[::frames] = first
        return Keypoints(mean, covariance)
