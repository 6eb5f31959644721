"""Image-to-video: the keypoints of frames to come, from those of the first."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..tensors import full_precision
from .keypoints import Keypoints


class KeypointPredictor(nn.Module):
    def __init__(self, keypoints: int, width: int, *, from_first: bool) -> None:
        """`from_first` predicts the change from the first frame, which a short run learns far sooner."""
        super().__init__()
        self.gru = nn.GRU(6 * keypoints, width, batch_first=True)
        self.head = nn.Linear(width, 6 * keypoints)
        self.from_first = from_first

    def forward(self, first: Keypoints, frames: int) -> Keypoints:
        """B rows to B·frames rows. Nothing is fed back and there is no noise: every input but the first is zero."""
        inputs = F.pad(torch.cat([part.flatten(1) for part in first], 1)[:, None], (0, 0, 0, frames - 1))
        with full_precision(inputs.device):
            mean, root = self.head(self.gru(inputs)[0]).view(len(inputs) * frames, -1, 6).split([2, 4], -1)
            root, mean = root.unflatten(-1, (2, 2)), mean.tanh()
            covariance = root.mT @ root
        if self.from_first:
            return Keypoints(first.repeated(frames).mean + mean / 4, covariance / 16)
        return Keypoints(mean, covariance)

    def error(self, truth: Keypoints, frames: int) -> Tensor:
        """`truth` has `frames` rows for each clip. Its first frames are the input, and are not scored."""
        predicted = self(truth.rows(slice(None, None, frames)), frames)
        errors = [(a - b).unflatten(0, (-1, frames))[:, 1:].abs().mean() for a, b in zip(predicted, truth, strict=True)]
        return errors[0] + errors[1]

    def future(self, first: Keypoints, frames: int, *, hold_covariance: bool) -> Keypoints:
        """Ready to render: the first frame is the detected one, and every covariance can be inverted."""
        predicted, held = self(first, frames), first.repeated(frames)
        ridge = 1e-6 * torch.eye(2, device=first.mean.device)
        mean, covariance = (
            predicted.mean.clone(),
            held.covariance.clone() if hold_covariance else predicted.covariance + ridge,
        )
        mean[::frames], covariance[::frames] = first
        return Keypoints(mean, covariance)
