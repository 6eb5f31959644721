"""Carrying a driver's keypoints over to a still."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..tensors import full_precision
from .keypoints import Keypoints


@dataclass(frozen=True)
class Transfer:
    relative: bool = True
    """Apply the driver's motion since its first frame to the still's keypoints, in place of copying its own."""
    scale: bool = False
    """Scale that motion by the ratio of the two subjects' sizes."""
    clamp: bool = False
    """Keep keypoints inside the picture."""
    adapt_covariance: bool = False
    """Change the still's covariances as the driver's changed, in place of copying the driver's."""

    def __call__(self, still: Keypoints, first: Keypoints, driving: Keypoints) -> Keypoints:
        """`still` and `first`, the driver's first frame, have one row each."""
        mean, covariance = driving
        if self.relative:
            areas = (hull_area(still.mean[0]), hull_area(first.mean[0])) if self.scale else (0, 0)
            ratio = (areas[0] / areas[1]) ** 0.5 if min(areas) > 1e-8 else 1
            mean = still.mean + ratio * (mean - first.mean)
            if self.adapt_covariance:
                covariance = _adapted(covariance, first.covariance, still.covariance)
        return Keypoints(mean.clamp(-1, 1) if self.clamp else mean, covariance)


def hull_area(points: Tensor) -> float:
    """Of the convex hull of K×2 points, by walking its lower side and then its upper one."""
    ordered, area = sorted(map(tuple, points.tolist())), 0.0
    for side in (ordered, ordered[::-1]):
        chain: list[complex] = []
        for point in (complex(*point) for point in side):
            while len(chain) > 1 and _cross(chain[-1] - chain[-2], point - chain[-2]) <= 0:
                chain.pop()
            chain.append(point)
        area += sum(map(_cross, chain, chain[1:])) / 2
    return area


def _cross(a: complex, b: complex) -> float:
    return (a.conjugate() * b).imag


def _adapted(driving: Tensor, first: Tensor, still: Tensor) -> Tensor:
    with full_precision(driving.device):
        product = driving @ torch.linalg.pinv(first, hermitian=True) @ still
        values, vectors = torch.linalg.eigh((product + product.mT) / 2)
        return vectors @ torch.diag_embed(torch.where(values > 0, values, 1e-6)) @ vectors.mT
