"""The paper's encoders and decoders, for pictures and for skeletons.

Frames and codes carry two leading dimensions, G×B: G groups (time steps in training, samples in generation)
of the same B clips. Whatever depends only on the control frames is computed once, for B, and broadcast over G.
Convolutions see all groups as one batch, but batch statistics belong to one group.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.norms import TeamBatchNorm
from .config import JOINTS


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


def shrunk(shape: tuple[int, int], factor: int) -> tuple[int, int]:
    return shape[0] // factor, shape[1] // factor


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(1)


class PaperEncoder(FrameEncoder):
    def __init__(self, channels: int, width: int, code: int, shape: tuple[int, int]) -> None:
        super().__init__()
        widths = [channels, width, 2 * width, 4 * width, 8 * width]
        self.convs = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1) for i in range(4))
        self.convs.append(nn.Conv2d(widths[-1], code, shrunk(shape, 16)))
        self.norms = nn.ModuleList(TeamBatchNorm(count) for count in [*widths[1:], code])
        self.apply(initialise)

    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        lead, features, skips = frames.shape[:2], frames.flatten(0, 1), []
        for conv, norm in zip(self.convs[:-1], self.norms, strict=False):
            features = F.leaky_relu_(norm(conv(features), groups=lead[0]), 0.2)
            skips.append(features.unflatten(0, lead))
        # A kernel that covers its whole input is a matrix product, which is far quicker to differentiate.
        last = self.convs[-1]
        codes = F.linear(_rows(features), _rows(last.get_parameter("weight")), last.get_parameter("bias"))
        return self.norms[-1](codes[..., None, None], groups=lead[0]).tanh().reshape(*lead, -1), skips


class PaperDecoder(FrameDecoder):
    """A transposed convolution of [features; skip] is a sum of two, and the skip's half is the same at every step."""

    def __init__(self, channels: int, width: int, code: int, shape: tuple[int, int]) -> None:
        super().__init__()
        widths = [8 * width, 4 * width, 2 * width, width, channels]
        self.first = nn.ConvTranspose2d(code, widths[0], shrunk(shape, 16))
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
        features = (codes.flatten(0, 1) @ _rows(self.first.weight)).unflatten(1, (*self.first.kernel_size, -1))
        features = (features + self.first.get_parameter("bias").to(features.dtype)).movedim(-1, 1)
        for norm, conv, skip_half in zip(self.norms, self.convs, context, strict=True):
            features = F.leaky_relu_(norm(features, groups=lead[0]), 0.2)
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
