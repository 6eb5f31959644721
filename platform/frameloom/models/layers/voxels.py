"""Rigid motion and flow on feature volumes, N×C×D×H×W.

A point is (x, y, z) along width, height and depth, with the volume's outer faces at -1 and 1. A pose matrix takes
points of the new view to those of the source. All of it stays in fp32: bf16 resolves only an eighth of a cell.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensors import exact, full_precision
from .warp import pixel_grid, sample_rows, sample_views, views_as_batch


def pose_matrix(poses: Tensor) -> Tensor:
    """…×6 (yaw, pitch and roll in radians, then a shift) to …×4×4, with the rotation Rx(pitch)·Ry(yaw)·Rz(roll)."""
    poses = exact(poses)
    (cy, cx, cz), (sy, sx, sz) = poses[..., :3].cos().unbind(-1), poses[..., :3].sin().unbind(-1)
    x, y, z = poses[..., 3:].unbind(-1)
    zero = torch.zeros_like(x)
    rows = [
        *(cy * cz, -cy * sz, sy, x),
        *(sx * sy * cz + cx * sz, cx * cz - sx * sy * sz, -sx * cy, y),
        *(sx * sz - cx * sy * cz, cx * sy * sz + sx * cz, cx * cy, z),
        *(zero, zero, zero, zero + 1),
    ]
    return torch.stack(rows, -1).unflatten(-1, (4, 4))


def cells(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """D×H×W×3: the centres of a volume's cells."""
    return pixel_grid(shape, device).movedim(0, -1).contiguous()


def moved(points: Tensor, matrices: Tensor) -> Tensor:
    """D×H×W×3 points under N×K×4×4 matrices, as N×K×D×H×W×3."""
    with full_precision(points.device):
        rows = F.pad(points.flatten(0, -2), (0, 1), value=1).to(matrices.dtype)
        return (rows @ matrices[..., :3, :].mT).unflatten(2, points.shape[:-1])


def transform(volumes: Tensor, matrices: Tensor) -> Tensor:
    """Each volume from K viewpoints, N×K×4×4, as N·K volumes. It is read K times, not copied."""
    return read(volumes, moved(cells(volumes.shape[2:], volumes.device), matrices))


def displace(volumes: Tensor, flow: Tensor) -> Tensor:
    """The volumes read at u + flow(u). `flow` is N×D×H×W×3."""
    return read(volumes, (cells(volumes.shape[2:], volumes.device) + exact(flow))[:, None])


def read(volumes: Tensor, points: Tensor) -> Tensor:
    """Trilinear, with zeros outside. N×K×D×H×W×3 points give N·K volumes."""
    if volumes.is_cpu and volumes.shape[1] >= 8:
        return sample_rows(exact(volumes), points).flatten(0, 1).movedim(-1, 1)
    return views_as_batch(sample_views(exact(volumes), points, padding="zeros", corners=False))
