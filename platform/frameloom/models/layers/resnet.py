"""ImageNet's residual networks without their classifiers, with the tensor names of the published weights."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from .hub import imagenet_levels
from .norms import TeamBatchNorm
from .warp import resize

SIDE = 128


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), TeamBatchNorm(outputs)


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(*_normed(inputs, outputs, 1, stride) if inputs != outputs else ())


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(inputs, width, 3, width // inputs)
        self.conv2, self.bn2 = _normed(width, width, 3)
        self.downsample = _shortcut(inputs, width, width // inputs)

    def forward(self, features: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_())) + self.downsample(features)).relu_()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(inputs, width, 1)
        self.conv2, self.bn2 = _normed(width, width, 3, stride)
        self.conv3, self.bn3 = _normed(width, 4 * width, 1)
        self.downsample = _shortcut(inputs, 4 * width, stride)

    def forward(self, features: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_())).relu_()
        return self.bn3(self.conv3(inner)).add_(self.downsample(features)).relu_()


class ResNet(nn.Module):
    def __init__(self, width: int, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(3, width, 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

    def forward(self, pictures: Tensor) -> Tensor:
        features = F.max_pool2d(self.bn1(self.conv1(pictures)).relu_(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(features))))


class ResNet18(ResNet):
    def __init__(self) -> None:
        widths = (64, 128, 256, 512)
        super().__init__(64, [nn.Sequential(BasicBlock(max(64, w // 2), w), BasicBlock(w, w)) for w in widths])

    def embed(self, pictures: Tensor, side: int = SIDE) -> Tensor:
        """N×3×H×W in [0, 1] to N×512."""
        return self(imagenet_levels(resize(pictures, (side, side), antialias=True))).mean((2, 3))


class ResNet50(ResNet):
    """Or a narrower and shallower one. It ends in 32 times `width` channels."""

    def __init__(self, width: int = 64, blocks: Sequence[int] = (3, 4, 6, 3), last_stride: int = 2) -> None:
        stages, inputs = [], width
        for level, (count, stride) in enumerate(zip(blocks, (1, 2, 2, last_stride), strict=True)):
            inner = width * 2**level
            rest = (Bottleneck(4 * inner, inner) for _ in range(count - 1))
            stages.append(nn.Sequential(Bottleneck(inputs, inner, stride), *rest))
            inputs = 4 * inner
        super().__init__(width, stages)
