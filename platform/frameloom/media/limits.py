"""What is refused, and the error that says why. Free of PyAV, so that anything may import it."""

import os
import sys
from dataclasses import dataclass

from ..errors import UserError

MAX_PIXELS = 8192 * 8192
MAX_HOURS = 24
MAX_FRAMES = 5_000_000
UNKNOWN_FORMAT = "not a video or picture in a known format"

PathLike = str | os.PathLike[str]


class Unusable(UserError):
    """A file that cannot be read rightly. `reason` stands alone, for a list of refusals.

    `transient` says that the fault may lie outside the file, so that another try may succeed. It is also true
    wherever the error that is being handled is such a fault, so that no reader need pass it on.
    """

    def __init__(self, path: PathLike, reason: str, *, transient: bool = False) -> None:
        super().__init__(os.fspath(path), reason)
        self.path, self.reason = os.fspath(path), reason
        self.transient = transient or _is_transient(sys.exception())

    def __str__(self) -> str:
        return f"Cannot use {self.path}: {self.reason}."


class NotAVideo(Unusable):
    """A file that holds no footage at all, as opposed to footage that is damaged."""


def _is_transient(error: BaseException | None) -> bool:
    if isinstance(error, OSError):  # FFmpeg and Pillow also use this class for damaged data
        return error.errno is not None and type(error).__module__ == "builtins"
    return error.transient if isinstance(error, Unusable) else isinstance(error, MemoryError)


@dataclass(frozen=True)
class Caps:
    """A server's tighter limits, on what it reads and what it makes."""

    pixels: int
    frames: int


caps: Caps | None = None
"""They hold for the whole process, since decoding and encoding run on several threads."""


class OverCap(UserError):
    """A request that passes a server's caps."""


def check_size(path: PathLike, width: int, height: int) -> None:
    if caps and width * height > caps.pixels:
        raise OverCap(f"{path} is {width}×{height}, past this server's limit of {caps.pixels:,} pixels.")
    if width * height > MAX_PIXELS:
        raise Unusable(path, f"too large: {width}×{height} is past the limit of 8192×8192 pixels")


def check_length(path: PathLike, seconds: float, frames: int = 0) -> None:
    if caps and frames > caps.frames:
        raise OverCap(f"{path} is longer than this server's limit of {caps.frames:,} frames.")
    if seconds > MAX_HOURS * 3600 or frames > MAX_FRAMES:
        raise Unusable(path, f"too long: past the limit of {MAX_HOURS} hours or {MAX_FRAMES:,} frames")


def check_made(frames: int) -> None:
    if caps and frames > caps.frames:
        raise OverCap(f"The result would be longer than this server's limit of {caps.frames:,} frames.")
