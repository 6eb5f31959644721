"""The absolute trajectory error, between paths of T×3 camera positions."""

import numpy as np


def aligned_errors(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each position's distance from the truth, after the best rotation, scale and shift (Umeyama, 1991)."""
    x, y = (path - path.mean(0) for path in (estimate.astype(np.float64), truth.astype(np.float64)))
    left, values, right = np.linalg.svd(y.T @ x / len(x))
    signs = np.array([1, 1, np.sign(np.linalg.det(left) * np.linalg.det(right))])  # a mirror image is no match
    spread = np.square(x).sum(1).mean()
    scale = values @ signs / spread if spread else 0
    return np.linalg.norm(y - scale * x @ (left * signs @ right).T, axis=1)


def ate(estimates: np.ndarray, truths: np.ndarray) -> dict[str, np.ndarray]:
    """For B×T×3 paths, each clip's mean, root mean square and largest error, in the truth's units."""
    errors = np.stack([aligned_errors(*pair) for pair in zip(estimates, truths, strict=True)])
    return {"ate": errors.mean(1), "ate_rmse": np.sqrt(np.square(errors).mean(1)), "ate_max": errors.max(1)}


def centres(world_to_camera: np.ndarray) -> np.ndarray:
    """…×3×4 matrices [R | t] to the cameras' positions, −Rᵀt."""
    return -np.einsum("...ji,...j->...i", world_to_camera[..., :3], world_to_camera[..., 3])
