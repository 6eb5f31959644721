"""`frameloom animate`"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import tyro

from . import Done
from .options import DEFAULT_FPS, Json, Model, check_fps, check_frames

FILES = ("still", "driver")


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Move a still picture like a driving video or, without one, as the model expects it to move."""

    model: Model
    still: tyro.conf.Positional[str]
    """A picture of any size. Its central square is used, at the model's size."""
    driver: tyro.conf.Positional[str | None] = None
    """A video or a folder of frames. For relative transfer, it should begin in the still's pose."""
    output: Annotated[str, tyro.conf.arg(aliases=["-o"])]
    """Ends in .mp4, .gif, .npy, or / for PNG frames. Only .mp4 has sound."""
    transfer: Literal["relative", "absolute"] | None = None
    """`relative` applies the driver's motion to the still's own pose; `absolute` copies the driver's pose."""
    scale: bool = False
    """Scale relative motion by the ratio of the two subjects' sizes."""
    clamp: bool = False
    """Keep keypoints inside the picture."""
    adapt_covariance: bool = False
    """Change the shape of the still's keypoints as the driver's changed, in place of copying it."""
    frames: int | None = None
    """Stop after this many frames. Without a driver, the default is the length that the model trained on."""
    fps: float | None = None
    """Frames a second. By default the driver's, or 25."""
    explain: bool = False
    """Add four panels: the driver and the result with their keypoints, the masks, and the flow."""
    mute: bool = False
    """Leave the driver's sound out."""
    json: Json = False


def run(arguments: Arguments, load: Callable[[], Any]) -> Done:
    from ..media.reader import open_video, read_image
    from ..media.sound import sound_of
    from ..media.writer import check_output, write_clip
    from ..progress import Progress

    check_output(arguments.output, filter(None, [arguments.still, arguments.driver, arguments.model]))
    check_fps(arguments.fps)
    check_frames("--frames", arguments.frames)
    with contextlib.ExitStack() as stack:
        video = stack.enter_context(open_video(arguments.driver)) if arguments.driver else None
        model = load()
        size, rate = (model.size, model.size), arguments.fps or (video.rate if video else DEFAULT_FPS)
        # Read at the output's rate, so that a driver with a variable one keeps its timing.
        driver = (frame for _, frame in video.frames(size, fps=rate)) if video else None
        names = ("transfer", "scale", "clamp", "adapt_covariance", "frames", "explain")
        frames = model.stream(
            read_image(arguments.still, size), driver, **{name: getattr(arguments, name) for name in names}
        )
        counted = stack.enter_context(Progress("frames", None)).counting(frames)
        count = write_clip(arguments.output, counted, rate, None if arguments.mute else sound_of(video))
    result = {"output": arguments.output, "frames": count, "fps": float(rate)}
    return Done(result, f"Wrote {count} frames to {arguments.output}.")
