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
from ..layers.warp import centres, pixel_grid, resize, sample_views, vector
from ..tensors import exact, zero_init
from .aligner import FOCAL, Aligner
from .config import SceneConfig
from .network import Scene

NEARNESS = (1.75, 1.35, 1.0, 0.55)
"""Inverse depths, against that of the surface which the aligner follows."""
COLOURS, CHANNELS = 3, 5


def convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.LeakyReLU(inplace=True))


def zero_init_conv(inputs: int, outputs: int) -> nn.Conv2d:
    return zero_init(nn.Conv2d(inputs, outputs, 3, padding=1))


def composite(volumes: Tensor) -> Tensor:
    """N×C×H×W: each pixel from the planes that claim it."""
    return (volumes * volumes[:, COLOURS, None].softmax(2)).sum(2)


def traced(volumes: Tensor) -> Tensor:
    """With three more channels: two that add up every later move, and logits that continue past the border."""
    return torch.cat([F.pad(volumes, (0, 0, 0, 0, 0, 0, 0, 2)), volumes[:, COLOURS, None]], 1)


def motion_of(volumes: Tensor) -> tuple[Tensor, Tensor]:
    """Of `traced` volumes: how far off each pixel lies in the source (N×2×H×W), and whether all planes saw it there."""
    return (volumes[:, CHANNELS:-1] * volumes[:, -1:].softmax(2)).sum(2), volumes[:, CHANNELS - 1, None].amin(2)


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
        flat = composite(volumes[:, :CHANNELS])
        fine = self.fine(flat.contiguous(memory_format=torch.channels_last))
        both = torch.cat([fine, F.interpolate(self.coarse(fine), scale_factor=2)], 1)
        # Only what was not seen is painted. Elsewhere any change is an error, which would silence the network.
        return (flat[:, :COLOURS] + 1) / 2 + F.pixel_shuffle(self.head(both), 2) * (1 - flat[:, -1:]) / 4


class PlaneScene(Scene):
    channels, pivot, paints = CHANNELS, FOCAL, False

    def __init__(self, settings: SceneConfig) -> None:
        super().__init__()
        self.encoder, self.renderer = PlaneEncoder(settings.width), PlaneRenderer(settings.width)
        self.trajectory = Aligner(settings)

    def matrix(self, poses: Tensor) -> Tensor:
        """Every view measures in its own distance to the scene, so a move forward also shrinks the unit."""
        rigid = voxels.pose_matrix(poses)
        scale = (FOCAL - rigid[..., 2:3, 3:]) / (FOCAL * rigid[..., 2:3, 2:3])
        return torch.cat([rigid[..., :3] * scale, rigid[..., 3:]], -1)

    def transform(self, volumes: Tensor, matrices: Tensor, aspect: float | None = None) -> Tensor:
        height, width = volumes.shape[-2:]
        aspect = aspect or height / width
        points = voxels.moved(_points(height, width, aspect, volumes.device), matrices)
        lens = vector(FOCAL, FOCAL / aspect, volumes.device).flatten()
        return _read(volumes, lens * points[..., :2] / points[..., 2:].clamp(min=0.01))

    def displace(self, volumes: Tensor, flow: Tensor) -> Tensor:
        """Within each plane."""
        height, width = volumes.shape[-2:]
        return _read(volumes, (centres(height, width, flow.device).movedim(1, -1) + exact(flow[..., :2]))[:, None])


@functools.lru_cache(maxsize=4)
@torch.inference_mode(False)  # a cached tensor may later meet autograd
def _points(height: int, width: int, aspect: float, device: torch.device) -> Tensor:
    """D×H×W×3: where each pixel's ray meets each plane."""
    rays = F.pad((centres(height, width, device) * vector(1, aspect, device))[0].movedim(0, -1), (0, 1), value=FOCAL)
    return torch.stack([rays / nearness for nearness in NEARNESS])


def _read(volumes: Tensor, points: Tensor) -> Tensor:
    """At N×K×D×H×W×2 points. Colours continue past the border; all else is zero there, which marks the place."""
    planes, points = exact(volumes).transpose(1, 2).flatten(0, 1), points.transpose(1, 2).flatten(0, 1)
    parts = [
        sample_views(planes[:, :COLOURS], points, mode="bicubic", padding="border", corners=False),
        sample_views(planes[:, COLOURS:CHANNELS], points, padding="zeros", corners=False),
    ]
    if volumes.shape[1] > CHANNELS:
        move = points.movedim(-1, 2) - pixel_grid(points.shape[2:4], points.device)
        traces = sample_views(planes[:, CHANNELS:], points, padding="border", corners=False)
        parts.append(traces + F.pad(move, (0, 0, 0, 0, 0, 1)))
    parts = [part.unflatten(0, (len(volumes), -1)).transpose(1, 2) for part in parts]  # N×K×D×C×H×W
    return torch.cat(parts, 3).flatten(0, 1).transpose(1, 2)
