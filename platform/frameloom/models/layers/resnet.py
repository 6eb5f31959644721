"""ImageNet's ResNet-18 without its classifier, with the tensor names of the published weights."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import UserError
from ..tensors import place
from .hub import read_weights
from .warp import resize

SIDE = 128


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_())) + self.downsample(features)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width)) for width in (64, 128, 256, 512)
        )

    def forward(self, pictures: Tensor, side: int = SIDE) -> Tensor:
        """N×3×H×W in [0, 1] to N×512."""
        mean, deviation = pictures.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        features = (resize(pictures, (side, side), antialias=True) - mean) / deviation
        features = F.max_pool2d(self.bn1(self.conv1(features)).relu_(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(features)))).mean((2, 3))


@functools.cache
def pretrained_resnet18(source: str, device: torch.device) -> tuple[ResNet18 | None, str]:
    """The network, or why it cannot be had. Either is remembered, so the hub is asked once."""
    network = ResNet18()
    shapes = {name: tuple(value.shape) for name, value in network.state_dict().items() if value.ndim}
    try:
        network.load_state_dict(read_weights(source, shapes), strict=False)
    except UserError as error:
        return None, str(error)
    return place(network, device).eval().requires_grad_(False), ""
