"""Camera paths, as T×6 poses (yaw, pitch, roll and a shift) and as T×3×4 camera-to-world matrices."""

import numpy as np

from ...errors import UserError, suggest

# Axis and direction, with x right, y down and z forward.
STRAIGHT = {"right": (3, 1), "left": (3, -1), "down": (4, 1), "up": (4, -1), "forward": (5, 1), "back": (5, -1)}
PATHS = ("circle", "orbit", "still", *STRAIGHT)
MAX_FRAMES = 10_000


def camera_path(name: str, frames: int, amount: float, pivot: float) -> np.ndarray:
    """`amount` is the farthest move in half-widths of the picture, or for `orbit` the widest turn in radians."""
    if name not in PATHS:
        raise UserError(f"There is no path {name}. {suggest(name, PATHS)}")
    if not 1 <= frames <= MAX_FRAMES:
        raise UserError(f"A path has from 1 to {MAX_FRAMES:,} frames, not {frames}.")
    if not 0 <= amount <= 1:
        raise UserError(f"The amount of a move must be from 0 to 1, not {amount}.")
    poses, angle = np.zeros((frames, 6)), 2 * np.pi * np.arange(frames) / frames
    if name in STRAIGHT:
        axis, direction = STRAIGHT[name]
        poses[:, axis] = direction * amount * (np.linspace(0, 1, frames) if frames > 1 else 1)
    elif name == "circle":
        poses[:, 3], poses[:, 4] = amount / 2 * np.sin(angle), amount / 2 * (np.cos(angle) - 1)
    elif name == "orbit":
        yaw = poses[:, 0] = amount * np.sin(angle)
        poses[:, 3], poses[:, 5] = -pivot * np.sin(yaw), pivot * (1 - np.cos(yaw))
    return poses


def poses_of(cameras: np.ndarray) -> np.ndarray:
    """T×3×4 camera-to-world matrices, as poses that are relative to the first."""
    cameras = np.asarray(cameras, np.float64)
    if cameras.ndim != 3 or cameras.shape[1:] != (3, 4) or not 1 <= len(cameras) <= MAX_FRAMES:
        raise UserError(f"A path is from 1 to {MAX_FRAMES:,} matrices of 3×4, not an array of {cameras.shape}.")
    turns, places = cameras[..., :3], cameras[..., 3]
    if not np.isfinite(cameras).all() or not np.allclose(turns @ turns.transpose(0, 2, 1), np.eye(3), atol=0.01):
        raise UserError("The first three columns of each of a path's matrices must be a rotation.")
    r, shift = turns[0].T @ turns, (places - places[0]) @ turns[0]
    yaw, pitch = np.arcsin(r[:, 0, 2].clip(-1, 1)), np.arctan2(-r[:, 1, 2], r[:, 2, 2])
    return np.column_stack([yaw, pitch, np.arctan2(-r[:, 0, 1], r[:, 0, 0]), shift])


def rigid(matrices: np.ndarray) -> np.ndarray:
    """T×4×4 matrices that may hold a scale, as T×3×4 rotations and positions."""
    turns = matrices[:, :3, :3]
    return np.concatenate([turns / np.cbrt(np.linalg.det(turns))[:, None, None], matrices[:, :3, 3:]], 2)
