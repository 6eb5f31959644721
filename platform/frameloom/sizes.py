"""A picture's size as users write it: N for a square, or WxH."""

import re
from typing import Annotated

from pydantic import BeforeValidator

MAX_SIDE = 4096


def sides_of(size: object, most: int = MAX_SIDE) -> tuple[int, int]:
    """Width and height. From Python, `size` may be those already."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size).strip().lower()
    found = re.fullmatch(r"([0-9]{1,9})(?:\s*[x×]\s*([0-9]{1,9}))?", text)
    width, height = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not (0 < width <= most and 0 < height <= most):
        raise ValueError(f"must be N or WxH, such as 256 or 1280x720, with sides of at most {most}")
    return width, height


def written(width: int, height: int) -> int | str:
    return width if width == height else f"{width}x{height}"


FrameSize = Annotated[int | str, BeforeValidator(lambda size: written(*sides_of(size)))]
"""A setting. Each size is stored in one way, so that `64x64` resumes a run that began with `64`."""


def require_sides(name: str, size: int | str, *, multiple: int, least: int) -> None:
    """Refuses a size that a network cannot take, with the nearest below and above that it can."""
    sides, least = sides_of(size), -(-least // multiple) * multiple
    below = [max(least, side // multiple * multiple) for side in sides]
    above = [max(least, -(-side // multiple) * multiple) for side in sides]
    if tuple(below) != sides:
        nearest = " or ".join(dict.fromkeys(str(written(*one)) for one in (below, above)))
        raise ValueError(f"{name} {size} must have sides that are multiples of {multiple}, from {least}. Use {nearest}")
