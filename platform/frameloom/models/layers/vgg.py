"""ImageNet's VGG-16 without its classifier, and the two measures built on it.

It is no part of any model's weights: a trained model runs without it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .hub import imagenet_levels
from .warp import resize

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
PIXELS_AT_ONCE = 3 * 224 * 224


class VGG16(nn.Module):
    """Layers are numbered as in the published weights."""

    def __init__(self) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, count in STAGES:
            for _ in range(count):
                self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)])
                inputs = width
            self.features.append(nn.MaxPool2d(2))

    def stages(self, pictures: Tensor) -> Iterator[Tensor]:
        """relu1_2, relu2_2, relu3_3, relu4_3 and relu5_3, each computed only when it is asked for."""
        features = imagenet_levels(pictures).contiguous(memory_format=torch.channels_last)
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                yield features
            features = layer(features)

    def targets(self, pictures: Tensor, side: int) -> list[Tensor]:
        with torch.no_grad():
            return self._first_four(pictures, side)

    def loss(self, made: Tensor, targets: list[Tensor], side: int) -> Tensor:
        """The sum of four stages' mean absolute differences, on pictures resized to `side`.

        Its gradient is taken at once, a few pictures at a time, so that no features wait for the backward pass.
        """
        each, total = max(1, PIXELS_AT_ONCE // side**2) if made.is_cpu else len(made), made.new_zeros(())
        for part, *wanted in zip(*(maps.split(each) for maps in (made, *targets)), strict=True):
            pictures = part.detach().requires_grad_()
            errors = [F.l1_loss(*pair) for pair in zip(self._first_four(pictures, side), wanted, strict=True)]
            error = torch.stack(errors).sum() * len(part) / len(made)
            (slope,) = torch.autograd.grad(error, pictures)
            total = total + error.detach() + ((part - pictures.detach()) * slope).sum()
        return total

    def _first_four(self, pictures: Tensor, side: int) -> list[Tensor]:
        return list(islice(self.stages(resize(pictures, (side, side))), 4))


def perceptual_distance(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    """From 0 to 5 for each picture: over all `stages`, the sum of 1 − the mean cosine. Not LPIPS, which has weights."""
    return torch.stack([1 - F.cosine_similarity(*pair).mean((1, 2)) for pair in zip(a, b, strict=True)]).sum(0)
