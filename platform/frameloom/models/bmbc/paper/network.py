"""BMBC's networks: the bilateral cost volume, the motion network, and the dynamic filters that blend six candidates.

The cost volume says how well the two frames agree along each straight path through a pixel at time t.
"""

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...layers.alignment import search_window
from ...layers.warp import is_inside, positions, resize, sample, sample_masked, warp_masked
from ..config import FilterNet, MotionNet

VALUES_PER_CHUNK = {"cpu": 2**21}
"""Samples taken at once. A CPU wants them in its cache; a GPU wants few launches."""
SLOPE = 0.1
NUM_CANDIDATES = 6
PIXELS_PER_BAND = 2**19
"""Larger pictures are made in bands of rows: at 4K, the network's input alone would take 13 GB."""


def normalise(features: Tensor) -> Tensor:
    features = features.float().contiguous()  # the sampler is quickest on planes
    return features * (features.square().sum(1, keepdim=True) + 1e-6).rsqrt()


def cost_volume(first: Tensor, last: Tensor, motion: Tensor, t: float, radius: int) -> Tensor:
    """B×(2r+1)²×H×W products of normalised features, in the order of rows of offsets.

    `motion` is half the displacement from `first` to `last`. It is read at x for every offset, so this is not a
    correlation of two warped maps.
    """
    offsets = search_window(radius, motion.device)[..., None, None]
    at_once = max(1, VALUES_PER_CHUNK.get(motion.device.type, 2**27) // first.numel())
    costs = []
    for chunk in offsets.split(at_once):
        paths = motion[:, None] + chunk
        (early, early_inside), (late, late_inside) = _along(first, paths, -2 * t), _along(last, paths, 2 * (1 - t))
        costs.append((early * late).sum(1) * early_inside * late_inside)
    return torch.cat(costs, dim=1)


def _along(features: Tensor, paths: Tensor, scale: float) -> tuple[Tensor, Tensor | int]:
    """Features (B×C×offsets×H×W) at the ends of B×offsets×2×H×W paths, and whether those lie in the picture."""
    if scale == 0:
        return features[:, :, None], 1
    points = positions(paths, scale)
    if len(features) == 1:  # a CPU's threads share out the batch, so the offsets pose as one
        values = sample(features.expand(paths.shape[1], -1, -1, -1), points[0]).transpose(0, 1)[None]
    else:
        values = sample(features, points.transpose(1, 2).flatten(2, 3)).unflatten(2, (paths.shape[1], -1))
    return values, is_inside(points, features.shape[-2:])[:, :, 0]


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
        """B_t, B×2×h×w, at every level, finest first, each in its own pixels."""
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
        """B×3×H×W, from B×(3 + context)×H×W frames with their context maps, and six B×2×H×W `points`."""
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
