"""What the three encoder-decoder pairs have in common.

Frames and codes carry two leading dimensions, G×B: G groups (time steps in training, samples in generation)
of the same B clips. Whatever depends only on the control frames is computed once, for B, and broadcast over G.
"""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class FrameEncoder(nn.Module, ABC):
    @abstractmethod
    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        """G×B×frame to codes, G×B×code, and skip features, each G×B×…. The paper's ignore the control frames."""


class FrameDecoder(nn.Module, ABC):
    @abstractmethod
    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        """The work that is the same for every step. `skips` are the start frame's, B×… each."""

    @abstractmethod
    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        """G×B×code to G×B×frame. `times` holds G (or 1) positions in the clip, between 0 and 1."""


def initialise(module: nn.Module) -> None:
    """The paper's initial weights, for `Module.apply`."""
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.BatchNorm2d):
        nn.init.normal_(module.weight, float(isinstance(module, nn.BatchNorm2d)), 0.02)
        assert module.bias is not None
        nn.init.zeros_(module.bias)
