"""The paper's skeleton encoder and decoder."""

import torch
from torch import Tensor, nn

from .codec import FrameDecoder, FrameEncoder, initialise
from .config import JOINTS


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
