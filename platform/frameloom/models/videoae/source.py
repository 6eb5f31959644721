"""A picture that is to be seen anew: the small copy that the network takes, and the way back to its own size."""

from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...clips.footage import RGB, Frame, PixelFormat
from ..layers.alignment import shrink
from ..layers.warp import pixel_grid, resize, sample
from ..tensors import to_device, to_levels
from .aligner import FINE_SIDES


@dataclass(frozen=True)
class Source:
    """Each is 1×3×H×W. The smaller two show the whole picture, stretched."""

    full: Tensor
    fine: Tensor
    """For the aligner: an error that is invisible at the network's size is several pixels at the picture's."""
    small: Tensor
    format: PixelFormat = RGB

    @classmethod
    def of(cls, frame: Frame, shape: tuple[int, int], device: torch.device) -> Self:
        full = to_device(frame.format.split(frame.picture, yuv=False)[0][None], device).float().div_(frame.format.peak)
        finest = max((side for side in FINE_SIDES if side <= min(full.shape[2:])), default=0)
        fine = shrink(full, [max(side, finest) for side in shape])
        return cls(full, fine, resize(fine, shape, antialias=True), frame.format)

    @property
    def aspect(self) -> float:
        return self.format.aspect(*self.full.shape[2:])

    def enlarged(self, view: Tensor, motion: Tensor | None = None, seen: Tensor | float = 1) -> Any:
        """The network's 1×3×h×w view at the picture's own size, in the picture's pixel format.

        The original pixels follow `motion`, and whatever else the network did to the small copy is added where
        the source was `seen`. What it paints past the border would be a smudge at this size.
        """
        size, device = self.full.shape[2:], view.device
        if motion is not None and size != view.shape[2:]:
            rest = view - sample(self.small, pixel_grid(view.shape[2:], device) + motion, mode="bicubic")
            points = F.interpolate(_at_corners(motion), size, mode="bilinear", align_corners=True)
            view = sample(self.full, points.add_(pixel_grid(size, device)), mode="bicubic")
            view += resize(rest * seen, size, antialias=size[0] < rest.shape[2])
        return self.format.join((to_levels(view[0] * self.format.peak, self.format.peak),))


def _at_corners(motion: Tensor) -> Tensor:
    """From cells' centres to their corners. It runs straight on to the border, where resizing would flatten it."""
    padded = 2 * F.pad(motion, (1,) * 4, "replicate") - F.pad(motion, (1,) * 4, "reflect")
    return F.avg_pool2d(padded, 2, 1)
