"""The posterior, the prior and the predictor, and the clock they read. Sequences are steps×B×width."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from ..tensors import full_precision

State = tuple[Tensor, Tensor] | None


class Recurrent(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, layers: int, *, shortcut: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.lstm = nn.LSTM(width, width, layers)
        self.head = nn.Linear(width, outputs)
        self.shortcut = shortcut

    def forward(self, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        # Variances, and the differences between means that the KL term squares, are too fine for bf16.
        with full_precision(inputs.device):
            embedded = self.embed(inputs.to(self.embed.weight.dtype))
            outputs, state = self.lstm(embedded, state)
            return self.head(outputs + embedded if self.shortcut else outputs), state


def sample(gaussian: Tensor, noise: Tensor) -> Tensor:
    """`gaussian` holds means, then log-variances."""
    mean, log_variance = gaussian.chunk(2, -1)
    return mean + (log_variance / 2).exp() * noise


def clock(steps: Sequence[int]) -> np.ndarray:
    """For each step of a clip that ends on the last one: the time left, the gap just crossed, and its position.

    The position stops just short of 1, so that a decoder that blends by it still has to learn to arrive.
    """
    times, last = np.array(steps, np.float64), steps[-1]
    left, gaps = (last - times + 1) / last, np.diff(times, prepend=0) / last
    return np.stack([left, gaps, times / (last + 0.2)], -1)
