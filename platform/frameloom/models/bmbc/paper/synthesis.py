"""From motion to a picture: six warped candidates, and a network that chooses a filter over them for every pixel."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.warp import positions, sample_masked
from ..config import FilterNet

NUM_CANDIDATES = 6
PIXELS_PER_BAND = 2**19
"""Larger pictures are made in bands of rows: at 4K, the network's input alone would take 13 GB."""


def candidate_points(forward: Tensor, backward: Tensor, bilateral: Tensor, t: float) -> list[Tensor]:
    """Where each candidate reads: the even ones in the first frame, the odd ones in the last.

    The flows F01 and F10 give four approximate bilateral motions, by being assumed to hold at time t too.
    """
    halves = (forward / 2, -backward / 2, bilateral)
    return [positions(half, scale) for half in halves for scale in (-2 * t, 2 * (1 - t))]


def apply_filters(candidates: Tensor, weights: Tensor) -> Tensor:
    """B×K×3×H×W candidates, zero outside, under B×K×size×size×H×W weights that the colours share."""
    size, (height, width) = weights.shape[2], candidates.shape[-2:]
    padded = F.pad(candidates, (size // 2,) * 4)
    total = torch.zeros_like(candidates)
    for y, x in itertools.product(range(size), repeat=2):
        total.addcmul_(padded[..., y : y + height, x : x + width], weights[:, :, y, x, None])
    return total.sum(1)


class DenseBlock(nn.Module):
    def __init__(self, config: FilterNet) -> None:
        super().__init__()
        widths = [config.width + i * config.growth for i in range(config.layers + 1)]
        self.layers = nn.ModuleList(nn.Conv2d(width, config.growth, 3, padding=1) for width in widths[:-1])
        self.fuse = nn.Conv2d(widths[-1], config.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        grown = x
        for layer in self.layers:
            grown = torch.cat([grown, layer(grown).relu_()], dim=1)
        return x + self.fuse(grown)


class FilterNetwork(nn.Module):
    """A residual dense network."""

    def __init__(self, config: FilterNet, *, quick_start: bool) -> None:
        super().__init__()
        self.config, self.quick_start = config, quick_start
        inputs = NUM_CANDIDATES * (3 + config.context_channels) + (0 if config.variant == "none" else 6)
        self.first = nn.Conv2d(inputs, config.width, 3, padding=1)
        self.second = nn.Conv2d(config.width, config.width, 3, padding=1)
        self.blocks = nn.ModuleList(DenseBlock(config) for _ in range(config.blocks))
        self.fuse = nn.Sequential(
            nn.Conv2d(config.blocks * config.width, config.width, 1),
            nn.Conv2d(config.width, config.width, 3, padding=1),
        )
        self.out = nn.Conv2d(config.width, NUM_CANDIDATES * config.size**2, 3, padding=1)
        if quick_start:  # as the mean of the candidates
            for module in self.modules():
                if isinstance(module, nn.Conv2d) and module.bias is not None:
                    nn.init.kaiming_normal_(module.weight)
                    nn.init.zeros_(module.bias)
            nn.init.zeros_(self.out.weight)
            self.get_parameter("out.bias").data[config.size**2 // 2 :: config.size**2] = 4

    def weights(self, x: Tensor) -> Tensor:
        """B×6×size×size×H×W. One softmax covers the taps of all candidates together."""
        shallow = self.first(x - 0.5 if self.quick_start else x)
        x = self.second(shallow)
        stages = [x := block(x) for block in self.blocks]
        logits = self.out(shallow + self.fuse(torch.cat(stages, dim=1))).float().contiguous()
        return logits.softmax(1).unflatten(1, (NUM_CANDIDATES, self.config.size, self.config.size))

    def forward(self, first: Tensor, last: Tensor, points: list[Tensor]) -> Tensor:
        """`first` and `last` are frames with their context maps behind them."""
        height, width = first.shape[-2:]
        reach = max(4 + self.config.blocks * self.config.layers, self.config.size // 2)
        rows = max(PIXELS_PER_BAND // width, 2 * reach)
        bands = []
        for top in range(0, height, rows):
            band = slice(max(0, top - reach), top + rows + reach)
            warped = [sample_masked((first, last)[k % 2], where[:, :, band]) for k, where in enumerate(points)]
            inputs = warped if self.config.variant == "none" else [first[:, :3, band], *warped, last[:, :3, band]]
            weights = self.weights(torch.cat([part.movedim(1, -1) for part in inputs], -1).movedim(-1, 1))
            picture = apply_filters(torch.stack([part[:, :3] for part in warped], dim=1).contiguous(), weights)
            bands.append(picture[:, :, top - band.start :][:, :, :rows])
        return torch.cat(bands, dim=2)
