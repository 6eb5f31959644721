"""What a training stage or an evaluation asks of a dataset."""

import math
from typing import Literal

from pydantic import Field, PositiveInt

from ..config import Config

BYTES_PER_TASK = 32 * 2**20
MAX_STEPS_PER_TASK = 64


class ClipSpec(Config):
    """A request for clips: uint8 T×H×W×3 for video, float32 T×joints×3 for skeletons."""

    kind: Literal["video", "skeleton"] = "video"
    length: PositiveInt
    """Frames in a clip."""
    min_length: PositiveInt | None = None
    """For held-out clips only: a shot too short for `length` is taken whole, if that gives this many frames."""
    strides: tuple[PositiveInt, ...] = (1,)
    """Distance between frames. Each clip draws one of those that fit its shot; held-out clips use the first."""
    sampling: Literal["window", "scattered"] = "window"
    """`scattered` draws frames anywhere in one sample, with replacement, and sorts them."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """Width and height. None keeps the stored size, which only held-out clips of video may ask for."""
    fit: Literal["resize", "crop"] = "resize"
    """`resize` scales the largest centred region of that shape down; `crop` cuts a window, centred when held out."""
    scales: tuple[PositiveInt, ...] = (1,)
    """Shrink factors before a crop. Each clip draws one of those that leave room for it."""
    crop_candidates: PositiveInt = 1
    """Try this many windows, and keep the one that changes most from the first frame to the last."""
    mirror: bool = False
    """Mirror half the clips, left to right."""
    rotate: bool = False
    """Turn by a multiple of 90° (of 180° when the clip is not square)."""
    reverse: bool = False
    """Play half the clips backwards."""
    tilt: float = Field(default=0, ge=0, le=180)
    """Turn by up to this many degrees either way, leaving the corners black."""
    zoom: float = Field(default=0, ge=0, lt=1)
    """Rescale by up to this share either way, then crop at random or repeat the edges."""
    hue: float = Field(default=0, ge=0, le=0.5)
    """Shift the hue by up to this share of the circle either way."""
    described: bool = False
    """Each clip comes with its source, times, label and caption. A model finds them in `draws.info`."""

    @property
    def bytes_per_clip(self) -> int:
        """Roughly, for skeletons."""
        return self.length * (3 * math.prod(self.size) if self.size else 256)

    def steps_per_task(self, clips_per_step: int) -> int:
        """For Ray Data, whose cost is mostly for each task."""
        return min(MAX_STEPS_PER_TASK, max(1, BYTES_PER_TASK // (clips_per_step * self.bytes_per_clip)))
