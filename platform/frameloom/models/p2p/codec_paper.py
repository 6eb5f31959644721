"""The paper's picture encoder and decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.norms import TeamBatchNorm
from .codec import FrameDecoder, FrameEncoder, initialise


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
