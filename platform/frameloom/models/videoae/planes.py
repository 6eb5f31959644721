"""A scene as four picture planes seen through a pinhole, which a few minutes of training can fill.

A volume's channels are the picture's own colours, a logit that says how much of a pixel lies on the plane, and
ones, which a move turns into zeros where the source showed nothing. The paper's networks must learn colour,
projection and pose from nothing; here they are given.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import voxels
from ..layers.alignment import central_differences, lucas_kanade_global
from ..layers.warp import centres, grid_sample, resize, sample_views
from ..tensors import exact, full_precision, zero_init
from .config import SceneConfig
from .network import Scene

FOCAL = 2.0
"""In half-widths of the picture: a lens of 53°. It only sets how a zoom weighs against a sideways move."""
SIDES = (8, 8, 16, 16, 16, 32, 32, 64, 64)
"""One step at each."""
NEARNESS = (1.75, 1.35, 1.0, 0.55)
"""Inverse depths, against that of the surface which the aligner follows."""
COLOURS, CHANNELS = 3, 5


class Aligner(nn.Module):
    """A trajectory encoder that starts out working: Gauss-Newton steps on the pictures' difference, coarse to fine.

    A network that regresses the pose needs thousands of steps to find it, and often settles on a constant instead. Here
    a network only learns which pixels to trust. It finds a roll, two shifts and a zoom; a pan counts as a shift.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.trust = nn.Sequential(
            nn.Conv2d(2, width, 4, 2, 1),
            nn.LeakyReLU(),
            nn.Conv2d(width, width, 4, 2, 1),
            nn.LeakyReLU(),
            last := nn.Conv2d(width, 1, 3, padding=1),
        )
        nn.init.zeros_(last.weight)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        with full_precision(source.device):
            both = exact(torch.cat([source, target]))
            levels = {side: _with_slopes(resize(both, (side, side), antialias=True)) for side in dict.fromkeys(SIDES)}
            # x in the target shows what (1 + a + ib)·x + (c + id) does in the source, with points as complex numbers.
            motion = both.new_zeros(len(source), 4)
            with torch.no_grad():
                for side in SIDES[:-1]:
                    motion = self._improved(motion, *levels[side].chunk(2), learned=False)
            a, b, x, y = self._improved(motion, *levels[SIDES[-1]].chunk(2), learned=True).unbind(1)
        zero = torch.zeros_like(a)
        return torch.stack([zero, zero, torch.atan2(b, 1 + a), x, y, FOCAL * (1 - torch.hypot(1 + a, b))], 1)

    def _improved(self, motion: Tensor, source: Tensor, target: Tensor, *, learned: bool) -> Tensor:
        side = source.shape[-1]
        x, y = centres(side, side, source.device).unbind(1)
        a, b, c, d = motion[..., None, None].unbind(1)
        points = torch.stack([x + a * x - b * y + c, y + a * y + b * x + d], -1)
        seen = grid_sample(source, points, padding="border", corners=False)
        residual = target[:, :3] - seen[:, :3]
        across, down = ((seen[:, 3:] + target[:, 3:]) / 2).chunk(2, 1)

        inside = ((1 - points.abs().amax(-1)) * side / 2 - 0.5).clamp(0, 1)[:, None]
        error = residual.square().mean(1, keepdim=True)
        # Cauchy weights, on the scale of a typical error: what moves by itself counts little.
        typical = ((error.sqrt() * inside).sum((2, 3), True) / (inside.sum((2, 3), True) + 1)).square() + 1e-6
        weight = inside / (1 + F.avg_pool2d(error, 3, 1, 1) / typical)
        if learned:
            slope = (across.square() + down.square()).mean(1, keepdim=True) / side**2
            logits = self.trust(torch.cat([(error / typical).log1p(), (1000 * slope).log1p()], 1))
            weight = weight * resize(2 * logits.sigmoid(), (side, side))

        columns = torch.stack([across * x + down * y, down * x - across * y, across, down, residual], 1)
        # The ridge keeps a blank picture, which says nothing, where it is.
        change = lucas_kanade_global(columns, weight, ridge=1e-4 * side**2)
        return motion + change.clamp(-3 / side, 3 / side)


def _with_slopes(pictures: Tensor) -> Tensor:
    """Colours, then their slopes across and down, for each half-width of the picture."""
    slopes = [difference * (pictures.shape[-1] / 4) for difference in central_differences(pictures)]
    return torch.cat([pictures, *slopes], 1).contiguous()


def convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.LeakyReLU(inplace=True))


def zero_init_conv(inputs: int, outputs: int) -> nn.Conv2d:
    return zero_init(nn.Conv2d(inputs, outputs, 3, padding=1))


def composite(volumes: Tensor) -> Tensor:
    """N×C×H×W: each pixel from the planes that claim it."""
    return (volumes * volumes[:, COLOURS, None].softmax(2)).sum(2)


class PlaneEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Sequential(convolution(COLOURS, width, 2), convolution(width, 2 * width, 2))
        self.wide = nn.Sequential(*(convolution(2 * width, 2 * width, dilation=gap) for gap in (2, 4)))
        self.head = zero_init_conv(2 * width, len(NEARNESS))
        self.head.bias = nn.Parameter(torch.tensor([2.0 * (nearness == 1) for nearness in NEARNESS]))

    def forward(self, pictures: Tensor) -> Tensor:
        colours = 2 * pictures - 1
        features = self.near(colours)
        logits = resize(exact(self.head(features + self.wide(features))), pictures.shape[-2:])[:, :, None]
        planes = [colours[:, None].expand(-1, len(NEARNESS), -1, -1, -1), logits, torch.ones_like(logits)]
        return torch.cat(planes, 2).contiguous().transpose(1, 2)


class PlaneRenderer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine = convolution(CHANNELS, width, 2)
        self.coarse = nn.Sequential(
            convolution(width, 2 * width, 2),
            convolution(2 * width, 2 * width, dilation=2),
            convolution(2 * width, width),
        )
        self.head = zero_init_conv(2 * width, 4 * COLOURS)

    def forward(self, volumes: Tensor) -> Tensor:
        flat = composite(volumes)
        fine = self.fine(flat.contiguous(memory_format=torch.channels_last))
        both = torch.cat([fine, F.interpolate(self.coarse(fine), scale_factor=2)], 1)
        # Only what was not seen is painted. Elsewhere any change is an error, which would silence the network.
        return (flat[:, :COLOURS] + 1) / 2 + F.pixel_shuffle(self.head(both), 2) * (1 - flat[:, -1:]) / 4


class PlaneScene(Scene):
    channels, pivot = CHANNELS, FOCAL

    def __init__(self, settings: SceneConfig) -> None:
        super().__init__()
        self.encoder, self.renderer = PlaneEncoder(settings.width), PlaneRenderer(settings.width)
        self.trajectory = Aligner(settings.width // 2)

    def matrix(self, poses: Tensor) -> Tensor:
        """Every view measures in its own distance to the scene, so a move forward also shrinks the unit."""
        rigid = voxels.pose_matrix(poses)
        scale = (FOCAL - rigid[..., 2:3, 3:]) / (FOCAL * rigid[..., 2:3, 2:3])
        return torch.cat([rigid[..., :3] * scale, rigid[..., 3:]], -1)

    def transform(self, volumes: Tensor, matrices: Tensor) -> Tensor:
        points = voxels.moved(_points(volumes.shape[-1], volumes.device), matrices)
        return _read(volumes, FOCAL * points[..., :2] / points[..., 2:].clamp(min=0.01))

    def displace(self, volumes: Tensor, flow: Tensor) -> Tensor:
        """Within each plane."""
        side = volumes.shape[-1]
        return _read(volumes, (centres(side, side, flow.device).movedim(1, -1) + exact(flow[..., :2]))[:, None])


@functools.lru_cache(maxsize=4)
@torch.inference_mode(False)  # a cached tensor may later meet autograd
def _points(side: int, device: torch.device) -> Tensor:
    """D×H×W×3: where each pixel's ray meets each plane."""
    rays = F.pad(centres(side, side, device)[0].movedim(0, -1), (0, 1), value=FOCAL)
    return torch.stack([rays / nearness for nearness in NEARNESS])


def _read(volumes: Tensor, points: Tensor) -> Tensor:
    """At N×K×D×H×W×2 points. Colours continue past the border; all else is zero there, which marks the place."""
    planes, points = exact(volumes).transpose(1, 2).flatten(0, 1), points.transpose(1, 2).flatten(0, 1)
    parts = [
        sample_views(planes[:, :COLOURS], points, mode="bicubic", padding="border", corners=False),
        sample_views(planes[:, COLOURS:], points, padding="zeros", corners=False),
    ]
    parts = [part.unflatten(0, (len(volumes), -1)).transpose(1, 2) for part in parts]  # N×K×D×C×H×W
    return torch.cat(parts, 3).flatten(0, 1).transpose(1, 2)
