"""The poster's flow encoder and correction. Both start by changing nothing, so training begins at the static model."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..tensors import exact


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
        self.conv2 = nn.Conv3d(channels + 8, channels, 3, padding=1)
        for parameter in self.conv2.parameters():
            nn.init.zeros_(parameter)

    def forward(self, volumes: Tensor, flow: Tensor) -> Tensor:
        both = torch.cat([volumes.movedim(1, -1), flow], -1).movedim(-1, 1)
        return volumes + self.conv2(F.leaky_relu_(self.conv1(both)))
