"""The motion network: a feature pyramid, and a decoder for each level from the coarsest to the second."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.warp import resize, warp_masked
from ..config import MotionNet
from .cost_volume import cost_volume, normalise

SLOPE = 0.1


@dataclass(frozen=True)
class PyramidLevel:
    """One level of one frame."""

    plain: Tensor
    normalised: Tensor


def _layer(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.LeakyReLU(SLOPE, inplace=True))


def _joined(*maps: Tensor) -> Tensor:
    return torch.cat([part.contiguous(memory_format=torch.channels_last) for part in maps], dim=1)


class MotionDecoder(nn.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...], *, hands_down: bool) -> None:
        super().__init__()
        self.dense = nn.ModuleList(_layer(inputs + sum(widths[:i]), width) for i, width in enumerate(widths))
        self.width = inputs + sum(widths)
        self.head = nn.Conv2d(self.width, 2, 3, padding=1)
        if hands_down:
            self.up_motion = nn.ConvTranspose2d(2, 2, 4, 2, 1)
            self.up_features = nn.ConvTranspose2d(self.width, 2, 4, 2, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.dense:
            new = layer(x)
            x = torch.cat([new, x.to(new.dtype)], dim=1)
        return self.head(x).float(), x


class MotionNetwork(nn.Module):
    """Estimates B_t: half the displacement, from first frame to last, of the path that crosses each pixel at t."""

    def __init__(self, config: MotionNet, *, quick_start: bool) -> None:
        super().__init__()
        self.config, self.quick_start = config, quick_start
        self.levels = nn.ModuleList(
            nn.Sequential(
                _layer(inputs, width, stride=2 if level else 1),
                *(_layer(width, width) for _ in range(config.convolutions - 1)),
            )
            for level, (inputs, width) in enumerate(zip((3, *config.widths), config.widths, strict=False))
        )
        coarsest = len(config.radii) - 1
        decoders = [
            MotionDecoder(
                (2 * radius + 1) ** 2 + (0 if i == coarsest else 2 * width + 4), config.dense, hands_down=i > 0
            )
            for i, (radius, width) in enumerate(zip(config.radii, config.widths[1:], strict=True))
        ]
        self.decoders = nn.ModuleList(decoders)
        widths = (decoders[0].width, *config.refiner)
        refiner_head = nn.Conv2d(widths[-1], 2, 3, padding=1)
        self.refiner = nn.Sequential(
            *(_layer(widths[i], widths[i + 1], dilation=dilation) for i, dilation in enumerate(config.dilations)),
            refiner_head,
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None:
                nn.init.kaiming_normal_(module.weight)
                nn.init.zeros_(module.bias)
        if quick_start:
            for head in (refiner_head, *(decoder.head for decoder in decoders)):
                nn.init.zeros_(head.weight)
            taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
            for decoder in decoders[1:]:
                decoder.up_motion.weight.data.copy_(torch.eye(2)[..., None, None] * taps.outer(taps))

    def pyramid(self, frames: Tensor) -> list[PyramidLevel]:
        """From the second level on. Sides must be multiples of `config.multiple`."""
        x = ((frames - 0.5) * 4 if self.quick_start else frames).contiguous(memory_format=torch.channels_last)
        maps = [x := level(x) for level in self.levels]
        return [PyramidLevel(plain, normalise(plain)) for plain in maps[1:]]

    def forward(self, first: list[PyramidLevel], last: list[PyramidLevel], t: float) -> list[Tensor]:
        """B_t at every level, finest first, each in its own pixels."""
        fields: list[Tensor] = []
        handed: tuple[Tensor, ...] = ()
        for i in reversed(range(len(self.decoders))):
            a, b, decoder, scale = first[i], last[i], self.decoders[i], self.config.unit / 2 ** (i + 1)
            assert isinstance(decoder, MotionDecoder)
            motion = scale * handed[0] if handed else torch.zeros_like(a.normalised[:, :2])
            inputs = [F.leaky_relu(cost_volume(a.normalised, b.normalised, motion, t, self.config.radii[i]), SLOPE)]
            if handed:
                inputs += [warp_masked(a.plain, motion, -2 * t), warp_masked(b.plain, motion, 2 * (1 - t)), *handed]
            raw, x = decoder(_joined(*inputs))
            if i:
                handed = decoder.up_motion(raw).float(), decoder.up_features(x).float()
            else:
                raw = raw + self.refiner(x) + (handed[0] if self.quick_start and handed else 0)
            fields.insert(0, scale * raw)
        return [2 * resize(fields[0], [2 * side for side in fields[0].shape[-2:]]), *fields]
