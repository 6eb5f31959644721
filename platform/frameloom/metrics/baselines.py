"""Predictions that need no model. A result means little until it stands beside them."""

from collections.abc import Sequence

import torch
from torch import Tensor


def cross_fade(first: Tensor, last: Tensor, times: Sequence[float]) -> Tensor:
    """B×… frames to B×len(times)×…, from `first` at time 0 to `last` at time 1."""
    return torch.stack([torch.lerp(first, last, float(time)) for time in times], dim=1)
