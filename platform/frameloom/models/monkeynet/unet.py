"""The U-Net that the detector, the motion network and the generator are made of."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.norms import TeamBatchNorm
from ..tensors import full_precision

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
