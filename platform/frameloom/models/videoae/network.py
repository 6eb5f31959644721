"""A picture to a volume, a pair to a pose, and a moved volume to a picture: the interface, and the paper's networks.

At width 64 they have the paper's sizes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import voxels
from ..layers.norms import TeamBatchNorm
from ..layers.resnet import ResNet50
from ..layers.warp import vector
from ..tensors import exact, full_precision
from .config import SceneConfig, VideoAEModelConfig

ANCHOR_EVERY = 12
DEPTH = 32


class Scene(nn.Module, ABC):
    """`aspect` is the height over the width that pictures had before they were stretched, if they were."""

    encoder: nn.Module
    """N×3×H×W in [0, 1] to N×C×D×h×w volumes."""
    trajectory: nn.Module
    """Two such batches, the source first, and an `aspect`, to N×6 poses."""
    renderer: nn.Module
    """N volumes to pictures, not clamped."""
    channels: int
    pivot: float
    """How far the scene's middle lies ahead of the point that a pose turns about."""
    paints: bool
    """Whether the renderer paints every pixel. If so, its pictures have its size, and it ignores `aspect`."""

    @abstractmethod
    def matrix(self, poses: Tensor) -> Tensor:
        """…×6 to …×4×4."""

    @abstractmethod
    def transform(self, volumes: Tensor, matrices: Tensor, aspect: float | None = None) -> Tensor:
        """N volumes under N×K×4×4 matrices, as N·K volumes."""

    @abstractmethod
    def displace(self, volumes: Tensor, flow: Tensor) -> Tensor:
        """The volumes read at u + flow(u). `flow` is N×D×H×W×3."""

    def move(self, volumes: Tensor, matrices: Tensor, aspect: float | None = None) -> Tensor:
        """`transform` with one matrix for each volume."""
        return self.transform(volumes, matrices[:, None], aspect)

    def between(self, source: Tensor, target: Tensor, aspect: float | None = None) -> Tensor:
        return self.matrix(self.trajectory(source, target, aspect))

    def step(self, source: Tensor, target: Tensor, aspect: float | None = None) -> Tensor:
        """`between`, less what the network gives for two equal frames."""
        if not self.paints:
            return self.between(source, target, aspect).double()
        still, moving = self.between(torch.cat([source, source]), torch.cat([source, target])).double().chunk(2)
        return torch.linalg.solve_ex(still, moving).result

    def picture(self, volumes: Tensor) -> Tensor:
        return self.renderer(volumes).float().clamp(0, 1)

    def followed(
        self, volumes: Tensor, driver: Iterable[Tensor], aspect: float | None = None, driver_aspect: float | None = None
    ) -> Iterator[Tensor]:
        """The volumes, moved as the driver's camera moves. Every twelfth frame becomes the anchor of later poses.

        A network that paints then starts again from its own picture. Planes would only blur, so they chain the poses.
        """
        anchor = camera = None
        for number, frames in enumerate(driver):
            anchor = frames if anchor is None else anchor
            matrices = self.between(anchor, frames, driver_aspect)
            matrices = matrices if camera is None else (camera.double() @ matrices.double()).to(matrices.dtype)
            yield (moved := self.move(volumes, matrices, aspect))
            if number and number % ANCHOR_EVERY == 0:
                anchor = frames
                volumes, camera = (self.encoder(self.picture(moved)), None) if self.paints else (volumes, matrices)

    def tracked(self, runs: Iterable[Tensor], aspect: float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Of a video in runs of frames: each frame, and the float64 camera that takes its points to the first's."""
        before: Tensor | None = None
        for run in runs:
            if before is None:
                before, run, camera = run[:1], run[1:], torch.eye(4, dtype=torch.float64, device=run.device)
                yield before[0], camera
            if len(run):
                for frame, step in zip(run, self.step(torch.cat([before, run[:-1]]), run, aspect), strict=True):
                    yield frame, (camera := camera @ step)
                before = run[-1:]


class VoxelEncoder(nn.Module):
    def __init__(self, width: int, blocks: tuple[int, ...]) -> None:
        super().__init__()
        self.trunk = ResNet50(width, blocks, last_stride=1)
        self.up1 = nn.ConvTranspose3d(4 * width, 2 * width, 4, 2, 1)
        self.up2 = nn.ConvTranspose3d(2 * width, width // 2, 4, 2, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        lifted = self.trunk(pictures).unflatten(1, (-1, DEPTH // 4)).contiguous(memory_format=torch.channels_last_3d)
        return F.leaky_relu_(self.up2(F.leaky_relu_(self.up1(lifted))))


class TrajectoryEncoder(nn.Module):
    def __init__(self, settings: SceneConfig) -> None:
        super().__init__()
        widths = [6, *(max(4, settings.width * quarters // 4) for quarters in (1, 2, 4, 8, 16, 16, 16))]
        self.layers = nn.Sequential()
        for kernel, (inputs, outputs) in zip((7, 5, 3, 3, 3, 3, 3), pairwise(widths), strict=True):
            self.layers.extend([nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2), nn.ReLU(inplace=True)])
        self.head = nn.Conv2d(widths[-1], 6, 1)
        self.scales = settings.rotation_scale, settings.shift_scale

    def forward(self, source: Tensor, target: Tensor, aspect: float | None = None) -> Tensor:
        with full_precision(source.device):  # poses start near 0.01, and this network is a hundredth of the work
            turn, shift = self.head(self.layers(exact(torch.cat([source, target], 1)))).mean((2, 3)).chunk(2, 1)
        return torch.cat([turn * self.scales[0], shift * self.scales[1]], 1)


class VoxelRenderer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.refine1 = nn.Conv3d(width // 2, width, 3, padding=1)
        self.refine2 = nn.Conv3d(width, width, 3, padding=1)
        self.mix = nn.Conv2d(DEPTH * width, 8 * width, 1)
        self.up1 = nn.ConvTranspose2d(8 * width, 4 * width, 4, 2, 1)
        self.up2 = nn.ConvTranspose2d(4 * width, width, 4, 2, 1)
        self.out = nn.ConvTranspose2d(width, 3, 3, 1, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        # The second activation follows the fold, so that training keeps one copy of the largest tensor, not two.
        folded = self.refine2(F.leaky_relu_(self.refine1(volumes))).permute(0, 3, 4, 1, 2).flatten(3)
        folded = F.leaky_relu_(folded).movedim(-1, 1)
        return self.out(F.leaky_relu_(self.up2(F.leaky_relu_(self.up1(F.leaky_relu_(self.mix(folded)))))))


class VoxelScene(Scene):
    pivot, paints = 0.0, True

    def __init__(self, settings: SceneConfig) -> None:
        super().__init__()
        self.channels = settings.width // 2
        self.encoder = VoxelEncoder(settings.width, settings.blocks)
        self.trajectory, self.renderer = TrajectoryEncoder(settings), VoxelRenderer(settings.width)

    def matrix(self, poses: Tensor) -> Tensor:
        return voxels.pose_matrix(poses)

    def transform(self, volumes: Tensor, matrices: Tensor, aspect: float | None = None) -> Tensor:
        """A pose measures y in half-widths, as it does x, so that a roll does not shear a volume that is not square."""
        height, width = volumes.shape[3:]
        unit = F.pad(vector(1, height / width, volumes.device).flatten(), (0, 2), value=1)
        return voxels.transform(volumes, matrices * (unit / unit[:, None]))

    def displace(self, volumes: Tensor, flow: Tensor) -> Tensor:
        return voxels.displace(volumes, flow)


def critic(settings: VideoAEModelConfig) -> nn.Module:
    """One verdict a picture. It has a strided layer less for each halving of 256 px."""
    height, width = settings.shape
    halvings = min(6, min(height, width).bit_length() - 3)
    widths = [3, *(settings.width * factor for factor in (1, 2, 2, 2, 4, 8)[:halvings])]
    layers = nn.Sequential()
    for level, (inputs, outputs) in enumerate(pairwise(widths)):
        layers.append(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False))
        if level >= 2:
            layers.append(TeamBatchNorm(outputs) if settings.critic == "batch" else nn.GroupNorm(outputs, outputs))
        layers.append(nn.LeakyReLU(0.2))
    return layers.append(nn.Conv2d(widths[-1], 1, (height >> halvings, width >> halvings), bias=False))
