"""Skeletons as stick figures."""

import numpy as np

PARENTS = (0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15)  # of joints 1 to 16, in Human3.6M's order
RIGHT, LEFT, HEAD = (1, 2, 3, 14, 15, 16), (4, 5, 6, 11, 12, 13), 10
COLOURS = dict.fromkeys(RIGHT, (0.85, 0.2, 0.2)) | dict.fromkeys(LEFT, (0.2, 0.35, 0.85))


def stick_figures(poses: np.ndarray, size: int = 128) -> np.ndarray:
    """T×joints×3 to uint8 T×size×size×3, from the front: right limbs red, left blue. Other than 17 joints are dots.

    The frames share one view, so that travel shows. Datasets differ on whether y points up; the head tells.
    """
    points, has_bones = poses[..., :2].astype(np.float32), poses.shape[1] == len(PARENTS) + 1
    if not has_bones or (points[:, HEAD, 1] - points[:, 0, 1]).mean() > 0:
        points[..., 1] *= -1
    low, high = points.min((0, 1)), points.max((0, 1))
    points = (points - (low + high) / 2) / max((high - low).max(), 1e-6) * 0.85 * size + size / 2
    x, y = points.transpose(2, 1, 0)[..., None, None]  # each joints×T×1×1
    pixels, canvas = np.arange(size, dtype=np.float32) + 0.5, np.ones((len(poses), size, size, 3), np.float32)
    for joint, parent in enumerate(PARENTS, 1) if has_bones else enumerate(range(poses.shape[1])):
        bone_x, bone_y, dx, dy = (
            x[joint] - x[parent],
            y[joint] - y[parent],
            pixels - x[parent],
            pixels[:, None] - y[parent],
        )
        along = ((dx * bone_x + dy * bone_y) / np.maximum(bone_x**2 + bone_y**2, 1e-6)).clip(0, 1)
        ink = (size / 128 + 0.75 - np.hypot(dx - along * bone_x, dy - along * bone_y)).clip(0, 1)
        inked, colour = ink > 0, np.array(COLOURS.get(joint, 0.15) if has_bones else 0.15, np.float32)
        canvas[inked] += (colour - canvas[inked]) * ink[inked, None]
    return (canvas * 255).round().astype(np.uint8)
