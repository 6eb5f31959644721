"""Flow and correction: the poster's for voxels, and a coarse-to-fine one for planes that is learned in minutes.

All start by changing nothing, so training begins at the static model.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.alignment import pad_edges
from ..layers.warp import resize, resize_motion, vector, warp
from ..tensors import exact, zero_init
from ..videoae.planes import COLOURS, NEARNESS, composite, convolution, zero_init_conv
from .config import FlowConfig

REACH = 2
CANDIDATES = (2 * REACH + 1) ** 2


class VoxelFlow(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down1 = nn.Conv3d(2 * channels, 4 * channels, 3, 2, 1, bias=False)
        self.down2 = nn.Conv3d(4 * channels, 8 * channels, 3, 2, 1, bias=False)
        self.middle = nn.Conv3d(8 * channels, 8 * channels, 3, 1, 1, bias=False)
        self.up1 = nn.ConvTranspose3d(8 * channels, 4 * channels, 3, 2, bias=False)
        self.up2 = nn.ConvTranspose3d(4 * channels, 3, 4, 2, 2, bias=False)
        nn.init.xavier_uniform_(self.up1.weight, gain=5 / 3)
        nn.init.zeros_(self.up2.weight)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """N×D×H×W×3: for each cell of the target, how far off its content lies in the source."""
        features = self.middle(self.down2(self.down1(torch.cat([source, target], 1)).relu_()).relu_()).relu_()
        return box_filter(exact(self.up2(self.up1(features).tanh_())).tanh()).movedim(1, -1)


def box_filter(volumes: Tensor) -> Tensor:
    """The mean over 3×3×3 cells with zeros outside, one axis at a time."""
    summed = F.pad(volumes, (1,) * 6)
    for axis, length in enumerate(volumes.shape[2:], 2):
        summed = summed.narrow(axis, 0, length) + summed.narrow(axis, 1, length) + summed.narrow(axis, 2, length)
    return summed / 27


class VoxelCorrection(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(channels + 3, channels + 8, 3, padding=1)
        self.conv2 = zero_init(nn.Conv3d(channels + 8, channels, 3, padding=1))

    def forward(self, volumes: Tensor, flow: Tensor) -> Tensor:
        both = torch.cat([volumes.movedim(1, -1), flow], -1).movedim(-1, 1)
        return volumes + self.conv2(F.leaky_relu_(self.conv1(both)))


class PlaneFlow(nn.Module):
    def __init__(self, settings: FlowConfig) -> None:
        super().__init__()
        self.shrinks, width = settings.shrinks, settings.flow_channels
        self.levels = nn.ModuleList(
            nn.Sequential(
                convolution(CANDIDATES + 2 * COLOURS + 4, width),
                convolution(width, width, dilation=2),
                zero_init_conv(width, 2),
            )
            for _ in self.shrinks
        )

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """N×D×H×W×3. All planes share one motion, and nothing moves between them."""
        a, z = (composite(volumes)[:, :COLOURS].float() for volumes in (source, target))
        shape, motion = a.shape[2:], a.new_zeros(len(a), 2, 1, 1)
        for shrink, level in zip(self.shrinks, self.levels, strict=True):
            motion = resize_motion(motion, [side // shrink for side in shape])
            with torch.no_grad():
                matching = _matching_features(warp(a, resize_motion(motion, shape)), z, shrink)
            features = torch.cat([matching, motion], 1).contiguous(memory_format=torch.channels_last)
            motion = motion + exact(level(features.to(source.dtype)))
        pixel = vector(2 / motion.shape[3], 2 / motion.shape[2], motion.device)
        flow = resize(motion * pixel, shape).movedim(1, -1)
        return F.pad(flow, (0, 1))[:, None].expand(-1, len(NEARNESS), -1, -1, -1)


def _matching_features(source: Tensor, target: Tensor, shrink: int) -> Tensor:
    """How well each nearby shift fits, the best guess among them, and the pictures."""
    source, target = F.avg_pool2d(source, shrink), F.avg_pool2d(target, shrink)
    (height, width), span = source.shape[2:], 2 * REACH + 1
    shifted = pad_edges(source, REACH).contiguous().unfold(2, height, 1).unfold(3, width, 1)
    costs = (shifted - target.contiguous()[:, :, None, None]).abs_().sum(1).flatten(1, 2)
    costs = F.avg_pool2d(costs.contiguous(memory_format=torch.channels_last), 3, 1, 1, count_include_pad=False)
    fit = 1 - costs / (costs.mean(1, keepdim=True) + 0.02)
    belief, offsets = (12 * fit).softmax(1).unflatten(1, (span, span)), torch.arange(span, device=fit.device) - REACH
    guess = [(belief.sum(axis) * offsets[:, None, None]).sum(1, keepdim=True) for axis in (1, 2)]
    return torch.cat([fit, *guess, target, 4 * (source - target)], 1)


class PlaneCorrection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(convolution(4 * (COLOURS + 2), width), zero_init_conv(width, 4 * COLOURS))

    def forward(self, volumes: Tensor, flow: Tensor) -> Tensor:
        """Changes the colours of all planes alike."""
        pixels = flow[:, 0, ..., :2].movedim(-1, 1) * vector(volumes.shape[4] / 4, volumes.shape[3] / 4, flow.device)
        seen = F.pixel_unshuffle(torch.cat([composite(volumes)[:, :COLOURS], pixels], 1), 2)
        change = F.pixel_shuffle(self.layers(seen.contiguous(memory_format=torch.channels_last)), 2) / 8
        return volumes + F.pad(change, (0, 0, 0, 0, 0, volumes.shape[1] - COLOURS))[:, :, None]
