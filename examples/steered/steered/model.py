from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frameloom.metrics.image import psnr
from frameloom.models.contract import Draws, Losses, Scores, VideoModel
from frameloom.models.spec import Protocol
from frameloom.models.tensors import to_device, to_uint8, zero_init

from .presets import SteeredConfig


class Steered(VideoModel):
    config: SteeredConfig

    def __init__(self, config: SteeredConfig) -> None:
        super().__init__(config)
        self.filters = zero_init(nn.Embedding(len(config.labels) + 1, 9))

    def continued(self, first: Tensor, labels: list[str]) -> Tensor:
        """B×3×H×W frames as clips of two. The second is the first, through its label's 3×3 filter."""
        known = self.config.labels
        numbers = np.array([known.index(label) if label in known else len(known) for label in labels])
        weights = self.filters(to_device(numbers, self.device)).softmax(1)
        neighbours = F.unfold(F.pad(first, (1, 1, 1, 1), "replicate"), 3).unflatten(1, (3, 9))
        return torch.stack([first, torch.einsum("bn,bcnp->bcp", weights, neighbours).reshape(first.shape)], 1)

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        error = F.mse_loss(self.continued(clips[:, 0], [clip.label for clip in draws.info]), clips)
        return Losses({"main": error}, {"l2": error})

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        made = {"model": self.preview(clips, draws)["model"], "repeat": clips[:, [0, 0]]}
        return {
            name: Scores({"psnr": psnr(own[:, 1], clips[:, 1])}, frames=own, predicted=slice(1, None))
            for name, own in made.items()
        }

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        return {"truth": clips, "model": self.continued(clips[:, 0], [clip.label for clip in draws.info])}

    @torch.inference_mode()
    def moved(self, still: np.ndarray, label: str) -> np.ndarray:
        return to_uint8(self.continued(self.fitted(still), [label]))[0]
