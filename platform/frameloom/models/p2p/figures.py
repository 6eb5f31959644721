"""Skeletons as stick figures."""

import torch
from torch import Tensor

PARENTS = (0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15)  # of joints 1 to 16, in Human3.6M's order
RIGHT, LEFT, HEAD = (1, 2, 3, 14, 15, 16), (4, 5, 6, 11, 12, 13), 10


def draw_figures(poses: Tensor, size: int = 128) -> Tensor:
    """B×T×17×3 to B×T×3×size×size, seen from the front: right limbs red, left limbs blue.

    A clip's frames share one view, so that travel shows. Datasets differ on whether y points up; the head tells.
    """
    points = poses[..., :2].float()
    head_up = (points[:, :, HEAD, 1] - points[:, :, 0, 1]).mean(1) > 0
    points = torch.stack([points[..., 0], torch.where(head_up[:, None, None], -points[..., 1], points[..., 1])], -1)
    low, high = points.amin((1, 2), keepdim=True), points.amax((1, 2), keepdim=True)
    points = (points - (low + high) / 2) / (high - low).amax(-1, keepdim=True).clamp(min=1e-6) * 0.85 * size + size / 2

    axis = torch.arange(size, device=poses.device) + 0.5
    pixels = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    canvas = points.new_ones(*poses.shape[:2], 3, size, size)
    for joint, parent in enumerate(PARENTS, 1):
        origin = points[:, :, parent, None, None]
        bone, offsets = points[:, :, joint, None, None] - origin, pixels - origin
        along = ((offsets * bone).sum(-1, keepdim=True) / bone.square().sum(-1, keepdim=True).clamp(min=1e-6)).clamp(
            0, 1
        )
        ink = (size / 128 + 0.75 - (offsets - along * bone).norm(dim=-1)).clamp(0, 1)
        colour = (0.85, 0.2, 0.2) if joint in RIGHT else (0.2, 0.35, 0.85) if joint in LEFT else (0.15, 0.15, 0.15)
        canvas = torch.lerp(canvas, canvas.new_tensor(colour)[:, None, None], ink[:, :, None])
    return canvas
