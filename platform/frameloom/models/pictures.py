"""Pictures on their way into and out of a model."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..clips.footage import Frame, as_rgb
from .layers.warp import resize
from .task import Size
from .tensors import to_device, to_float


def fit_picture(picture: np.ndarray | Frame, size: Size | None, device: torch.device) -> Tensor:
    """uint8 H×W×3 as 1×3×h×w: its largest central part of that shape, or all of it, stretched."""
    rgb = as_rgb(picture)
    if size is None:
        return to_float(to_device(rgb[None], device))
    if size.fit == "crop":
        height, width = rgb.shape[:2]
        rows, columns = min(height, width * size.height // size.width), min(width, height * size.width // size.height)
        rgb = rgb[(height - rows) // 2 :, (width - columns) // 2 :][: max(1, rows), : max(1, columns)]
    # Shrunk while it is 8-bit and on the host: ten times as quick, and CUDA cannot shrink a photo that far.
    small = min(size.width, rgb.shape[1]), min(size.height, rgb.shape[0])
    rgb = np.asarray(Image.fromarray(rgb).resize(small, Image.Resampling.BILINEAR))
    return resize(to_float(to_device(rgb[None], device)), (size.height, size.width), antialias=True)


def between_ends(clips: Tensor, inner: Tensor) -> Tensor:
    """B×T×… clips with all but their first and last frames replaced."""
    return torch.cat([clips[:, :1], inner.to(clips.dtype), clips[:, -1:]], 1)
