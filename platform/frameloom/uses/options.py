"""The arguments that every use of a model has."""

from typing import Annotated

import tyro

from ..errors import UserError
from ..media.limits import MAX_FRAMES

DEFAULT_FPS = 25
MODEL_HELP = "models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a model's folder."

Model = Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODEL", help=MODEL_HELP)]
Json = Annotated[bool, tyro.conf.arg(help="Print the result as JSON.")]


def check_frames(flag: str, *values: float | None) -> None:
    """For lengths, and for times that count frames."""
    if any(value is not None and value > MAX_FRAMES for value in values):
        raise UserError(f"{flag} can be at most {MAX_FRAMES:,}, which is the most frames that a video may have.")


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps <= 1000:
        raise UserError("--fps must be above 0 and at most 1000.")
