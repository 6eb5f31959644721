"""Three encoder-decoder pairs: the paper's for pictures and for skeletons, and a small one that warps.

Frames and codes carry two leading dimensions, G×B: G groups (time steps in training, samples in generation)
of the same B clips. Whatever depends only on the control frames is computed once, for B, and broadcast over G.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.norms import TeamBatchNorm
from ..layers.warp import corner_grid, sample_views
from ..tensors import full_precision, zero_init
from .config import JOINTS, SIZE

FLOW_UNIT = 0.25  # of half the picture: 8 pixels


class FrameEncoder(nn.Module, ABC):
    @abstractmethod
    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        """G×B×frame to codes, G×B×code, and skip features, each G×B×…. The paper's ignore the control frames."""


class FrameDecoder(nn.Module, ABC):
    @abstractmethod
    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        """The work that is the same for every step. `skips` are the start frame's, B×… each."""

    @abstractmethod
    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        """G×B×code to G×B×frame. `times` holds G (or 1) positions in the clip, between 0 and 1."""


def initialise(module: nn.Module) -> None:
    """The paper's initial weights, for `Module.apply`."""
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.BatchNorm2d):
        nn.init.normal_(module.weight, float(isinstance(module, nn.BatchNorm2d)), 0.02)
        assert module.bias is not None
        nn.init.zeros_(module.bias)


def _normalise(norm: nn.Module, features: Tensor, groups: int) -> Tensor:
    """Convolutions see all time steps as one batch, but batch statistics belong to one time step."""
    if not norm.training or groups == 1:
        return norm(features)
    return torch.cat([norm(group) for group in features.chunk(groups)])


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(1)


class PaperEncoder(FrameEncoder):
    def __init__(self, channels: int, width: int, code: int) -> None:
        super().__init__()
        widths = [channels, width, 2 * width, 4 * width, 8 * width]
        self.convs = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1) for i in range(4))
        self.convs.append(nn.Conv2d(widths[-1], code, 4))
        self.norms = nn.ModuleList(TeamBatchNorm(count) for count in [*widths[1:], code])
        self.apply(initialise)

    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        lead, features, skips = frames.shape[:2], frames.flatten(0, 1), []
        for conv, norm in zip(self.convs[:-1], self.norms, strict=False):
            features = F.leaky_relu_(_normalise(norm, conv(features), lead[0]), 0.2)
            skips.append(features.unflatten(0, lead))
        # A kernel that covers its whole input is a matrix product, which is far quicker to differentiate.
        last = self.convs[-1]
        codes = F.linear(_rows(features), _rows(last.get_parameter("weight")), last.get_parameter("bias"))
        return _normalise(self.norms[-1], codes[..., None, None], lead[0]).tanh().reshape(*lead, -1), skips


class PaperDecoder(FrameDecoder):
    """A transposed convolution of [features; skip] is a sum of two, and the skip's half is the same at every step."""

    def __init__(self, channels: int, width: int, code: int) -> None:
        super().__init__()
        widths = [8 * width, 4 * width, 2 * width, width, channels]
        self.first = nn.ConvTranspose2d(code, widths[0], 4)
        self.convs = nn.ModuleList(nn.ConvTranspose2d(2 * widths[i], widths[i + 1], 4, 2, 1) for i in range(4))
        self.norms = nn.ModuleList(TeamBatchNorm(count) for count in widths[:-1])
        self.apply(initialise)

    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        return [
            F.conv_transpose2d(skip, conv.get_parameter("weight")[skip.shape[1] :], conv.get_parameter("bias"), 2, 1)
            for conv, skip in zip(self.convs, reversed(skips), strict=True)
        ]

    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        lead = codes.shape[:2]
        features = (codes.flatten(0, 1) @ _rows(self.first.weight)).unflatten(1, (4, 4, -1))
        features = (features + self.first.get_parameter("bias").to(features.dtype)).movedim(-1, 1)
        for norm, conv, skip_half in zip(self.norms, self.convs, context, strict=True):
            features = F.leaky_relu_(_normalise(norm, features, lead[0]), 0.2)
            features = F.conv_transpose2d(features, conv.get_parameter("weight")[: features.shape[1]], None, 2, 1)
            features = (features.unflatten(0, lead) + skip_half).flatten(0, 1)
        return features.to(torch.promote_types(features.dtype, torch.float32)).sigmoid().unflatten(0, lead)


class SkeletonBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = inputs // 2
        self.short = nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())
        self.long = nn.Sequential(
            nn.Linear(inputs, half), nn.ReLU(), nn.Linear(half, half), nn.ReLU(), nn.Linear(half, outputs), nn.ReLU()
        )
        self.norm = nn.LayerNorm(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.short(features) + self.long(features))


class SkeletonEncoder(FrameEncoder):
    def __init__(self, code: int) -> None:
        super().__init__()
        self.first, self.second, self.head = (
            SkeletonBlock(3 * JOINTS, code),
            SkeletonBlock(code, code),
            nn.Linear(code, code),
        )
        self.apply(initialise)

    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        first = self.first(frames.flatten(-2))
        second = self.second(first)
        return self.head(second).tanh(), [first, second]


class SkeletonDecoder(FrameDecoder):
    def __init__(self, code: int) -> None:
        super().__init__()
        self.first, self.second, self.head = (
            SkeletonBlock(code, code),
            SkeletonBlock(2 * code, code),
            nn.Linear(2 * code, 3 * JOINTS),
        )
        self.apply(initialise)

    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        return skips

    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        first, second = (skip.expand(len(codes), -1, -1) for skip in context)
        features = self.second(torch.cat([self.first(codes), second], -1))
        return self.head(torch.cat([features, first], -1)).unflatten(-1, (JOINTS, 3)).to(first.dtype)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2)
    nn.init.kaiming_normal_(conv.weight, 0.1)
    return nn.Sequential(conv, nn.LeakyReLU(0.1, inplace=True))


def _standardise(pictures: Tensor, like: Tensor) -> Tensor:
    """Without the scene's mean colour and contrast, which say nothing about motion."""
    mean = like.mean((-2, -1), keepdim=True)
    spread = ((like - mean).square().mean((-3, -2, -1), keepdim=True) + 1e-3).sqrt()
    return (pictures - mean) / spread


class SmallEncoder(FrameEncoder):
    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            _conv(6, width, 4, 4), _conv(width, 2 * width, 4, 2), _conv(2 * width, 2 * width, 4, 2)
        )
        self.head = nn.Linear(2 * width * (SIZE // 16) ** 2, code)
        self.direct = nn.Linear(6 * (SIZE // 8) ** 2, code)

    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        # Differences show how far the motion has come, and hide the scene, which the decoder sees for itself.
        changes = torch.cat([(frames - control).flatten(0, 1) for control in (start, end)], 1)
        codes = self.head(self.convs(4 * changes).flatten(1)) + self.direct(F.avg_pool2d(4 * changes, 8).flatten(1))
        return F.layer_norm(codes, codes.shape[-1:]).tanh().unflatten(0, frames.shape[:2]), []


class PairNet(nn.Module):
    """Features of two pictures together, at 1/8, 1/4 and 1/2 size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [9, width, 2 * width, 4 * width, 6 * width]
        self.down = nn.ModuleList(
            nn.Sequential(_conv(widths[i], widths[i + 1], 4, 2), _conv(widths[i + 1], widths[i + 1])) for i in range(4)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(widths[i + 1], widths[i], 1) for i in (3, 2, 1))
        self.up = nn.ModuleList(_conv(widths[i], widths[i]) for i in (3, 2, 1))

    def forward(self, start: Tensor, end: Tensor) -> list[Tensor]:
        start, end = _standardise(start, start), _standardise(end, start)
        features = torch.cat([start, end, end - start], 1).contiguous(memory_format=torch.channels_last)
        skips, levels = [], []
        for down in self.down:
            features = down(features)
            skips.append(features)
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            features = up(skip + F.interpolate(narrow(features), scale_factor=2, mode="bilinear"))
            levels.append(features)
        return levels


class WarpDecoder(FrameDecoder):
    """Warps both control frames. Not from the paper.

    The paper's decoder sees only the start frame, so all it knows of the target must pass through a few latent numbers;
    in minutes of training it does not arrive. Here a U-Net looks at both control frames once per clip, and a light
    head, steered by the predicted code, turns its features into each step's fields: the straight motion from start to
    end, a detour from it, a mask that chooses between the two warped frames, and a residual.
    """

    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        widths = [4 * width, 2 * width, width]
        self.pair = PairNet(width)
        self.steer = nn.Sequential(nn.Linear(code + 3, 8 * width), nn.LeakyReLU(0.1))
        self.gains = nn.ModuleList(nn.Linear(8 * width, 2 * count) for count in widths)
        self.layout = nn.Linear(code, 8 * (SIZE // 8) ** 2)
        self.spread = nn.Conv2d(8, widths[0], 3, padding=1)
        self.shift = nn.Linear(8 * width, 4)
        self.mix = nn.ModuleList(_conv(widths[i], widths[i + 1]) for i in range(2))
        self.coarse_flows = nn.ModuleList(nn.Conv2d(count, 4, 1) for count in widths[1:])
        self.head = nn.Conv2d(width, 8, 3, padding=1)
        for layer in (self.head, self.shift, *self.coarse_flows):  # training starts from a cross-fade
            zero_init(layer)

    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        return [torch.stack([start, end]), *self.pair(start, end)]

    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        ends, *levels = context
        lead = codes.shape[:2]
        times = times[:, None, None].expand(*lead, 1)
        centred = 4 * times - 2
        steer = self.steer(torch.cat([codes, centred, centred.abs() - 1, centred.square() - 1], -1))

        features = self.spread(self.layout(codes).view(-1, SIZE // 8, SIZE // 8, 8).movedim(-1, 1))
        flows = self.shift(steer).view(-1, 4, 1, 1)
        for index, (level, gains) in enumerate(zip(levels, self.gains, strict=True)):
            gain, shift = gains(steer)[:, :, None, None].chunk(2, -1)
            steered = torch.addcmul(shift, level.movedim(1, -1), 1 + gain).flatten(0, 1).movedim(-1, 1)
            features = F.leaky_relu_(steered + features, 0.1)
            if index < len(self.mix):
                features = self.mix[index](features)
                flows = _double(flows + self.coarse_flows[index](features))
                features = F.interpolate(features, scale_factor=2)
        head = self.head(features)
        with full_precision(codes.device):
            fields = torch.cat([head[:, :4] + flows, head[:, 4:]], 1).to(ends.dtype)
            return _compose(ends, _double(fields).unflatten(0, lead), times[..., None, None])


def _double(fields: Tensor) -> Tensor:
    return F.interpolate(fields, scale_factor=2, mode="bilinear")


def _compose(ends: Tensor, fields: Tensor, times: Tensor) -> Tensor:
    """G×B×3×H×W, from the 2×B×3×H×W control frames and G×B×8×H×W fields."""
    motion, detour, logit, residual = fields.split([2, 2, 1, 3], 2)
    bulge = times * (1 - times)
    on_detour = torch.addcmul(corner_grid(SIZE, fields), detour.movedim(2, -1), 4 * bulge * FLOW_UNIT)

    def warp(picture: Tensor, reach: Tensor) -> Tensor:
        points = torch.addcmul(on_detour, motion.movedim(2, -1), reach * FLOW_UNIT).transpose(0, 1)
        return sample_views(picture, points, padding="border", corners=True).transpose(0, 1)

    share = (2 * logit + times.logit()).sigmoid()
    blend = torch.lerp(warp(ends[0], -times), warp(ends[1], 1 - times), share)
    return torch.addcmul(blend, residual, bulge)
