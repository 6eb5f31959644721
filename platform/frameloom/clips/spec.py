"""What a training stage or an evaluation asks of a dataset."""

from typing import Literal

from pydantic import PositiveInt

from ..config import Config


class ClipSpec(Config):
    """A request for clips: uint8 T×H×W×3 for video, float32 T×joints×3 for skeletons."""

    kind: Literal["video", "skeleton"] = "video"
    length: PositiveInt
    """Frames in a clip."""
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
