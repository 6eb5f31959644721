"""Pictures on their way into and out of a model."""

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from .layers.warp import resize
from .tensors import to_device, to_float


def square_picture(frame: np.ndarray, size: int, device: torch.device, *, crop: bool = True) -> Tensor:
    """uint8 H×W×3 as 1×3×size×size: its central square, or without `crop` all of it, stretched."""
    stacked = np.asarray(frame)[None]
    if stacked.dtype != np.uint8 or stacked.ndim != 4 or stacked.shape[-1] != 3 or not stacked.size:
        raise UserError(f"Pictures must be uint8 H×W×3, not {stacked.dtype} of shape {stacked.shape[1:]}.")
    if crop:
        height, width = stacked.shape[1:3]
        top, left, side = max(0, height - width) // 2, max(0, width - height) // 2, min(height, width)
        stacked = stacked[:, top : top + side, left : left + side]
    return resize(to_float(to_device(stacked, device)), (size, size), antialias=True)


def between_ends(clips: Tensor, inner: Tensor) -> Tensor:
    """B×T×… clips with all but their first and last frames replaced."""
    return torch.cat([clips[:, :1], inner.to(clips.dtype), clips[:, -1:]], 1)
