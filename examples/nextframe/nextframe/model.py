from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from frameloom.metrics.image import psnr, quantise
from frameloom.models.contract import Draws, Losses, Scores, VideoModel
from frameloom.models.spec import Protocol
from frameloom.models.tensors import to_uint8

from .presets import NextFrameConfig


class NextFrame(VideoModel):
    config: NextFrameConfig

    def __init__(self, config: NextFrameConfig) -> None:
        super().__init__(config)
        width = config.model.width
        self.layers = nn.Sequential(nn.Conv2d(3, width, 5, padding=2), nn.ReLU(), nn.Conv2d(width, 3, 5, padding=2))

    def continued(self, clips: Tensor) -> Tensor:
        """The first two frames of B×T×3×H×W clips, and a third."""
        third = clips[:, 1] + self.layers(clips[:, 1] - clips[:, 0])
        return torch.cat([clips[:, :2], third[:, None]], 1)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        error = (self.continued(clips) - clips)[:, 2]
        terms = {"l2": error.square().mean(), "l1": error.abs().mean()}
        return Losses({"main": terms["l2"] + self.config.model.l1_weight * terms["l1"]}, terms)

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        made = {"model": quantise(self.continued(clips)), "repeat": clips[:, [0, 1, 1]]}
        return {
            name: Scores({"psnr": psnr(own[:, 2], clips[:, 2])}, frames=own, predicted=slice(2, None))
            for name, own in made.items()
        }

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        return {"truth": clips, "model": self.continued(clips)}

    @torch.inference_mode()
    def after(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        clip = torch.stack([self.fitted(earlier), self.fitted(later)], 1)
        return to_uint8(self.continued(clip))[0, 2]
