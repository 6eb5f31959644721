"""ImageNet's VGG-16 without its classifier, and the two measures built on it.

It is no part of any model's weights: a trained model runs without it.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import safetensors.torch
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

    def targets(self, pictures: Tensor, side: int | None = None) -> list[Tensor]:
        with torch.no_grad():
            return self._first_four(pictures, side)

    def loss(self, made: Tensor, targets: list[Tensor], side: int | None = None) -> Tensor:
        """The sum of four stages' mean absolute differences, on pictures whose longer side is resized to `side`.

        Its gradient is taken at once, a few pictures at a time, so that no features wait for the backward pass.
        """
        each = max(1, PIXELS_AT_ONCE // targets[0].shape[2:].numel()) if made.is_cpu else len(made)
        total = made.new_zeros(())
        for part, *wanted in zip(*(maps.split(each) for maps in (made, *targets)), strict=True):
            pictures = part.detach().requires_grad_()
            errors = [F.l1_loss(*pair) for pair in zip(self._first_four(pictures, side), wanted, strict=True)]
            error = torch.stack(errors).sum() * len(part) / len(made)
            (slope,) = torch.autograd.grad(error, pictures)
            total = total + error.detach() + ((part - pictures.detach()) * slope).sum()
        return total

    def _first_four(self, pictures: Tensor, side: int | None) -> list[Tensor]:
        shape = pictures.shape[2:]
        size = [max(16, length * side // max(shape)) for length in shape] if side else shape
        return list(islice(self.stages(resize(pictures, size)), 4))

    def lpips(self, truth: Tensor, others: Sequence[Tensor]) -> Tensor:
        """LPIPS 0.1 (Zhang et al., 2018) of each of K batches against the N×3×H×W truth, as K×N.

        d = Σ_l mean_hw Σ_c w_lc (â_lchw − b̂_lchw)², where â has unit length along its channels.
        """

        def unit_features(pictures: Tensor) -> Iterator[Tensor]:
            return (F.normalize(maps.movedim(1, -1), dim=-1, eps=1e-10) for maps in self.stages(pictures))

        true, weights = list(unit_features(truth)), _linear_weights(truth.device)

        def distance(pictures: Tensor) -> Tensor:
            if torch.equal(pictures, truth):
                return truth.new_zeros(len(truth))
            stages = zip(unit_features(pictures), true, weights, strict=True)
            return torch.stack([((a - b).square_() @ weight).mean((1, 2)) for a, b, weight in stages]).sum(0)

        return torch.stack([distance(pictures) for pictures in others])


@functools.cache
def _linear_weights(device: torch.device) -> list[Tensor]:
    """The authors' own; NOTICE has their terms."""
    weights = safetensors.torch.load_file(Path(__file__).with_name("lpips.safetensors"))
    return [weights[f"stage{number}"].to(device) for number in range(len(STAGES))]
