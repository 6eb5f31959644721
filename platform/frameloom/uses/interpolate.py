"""`frameloom interpolate`"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import tyro

from ..clips.retiming import rate_of, retiming_of
from ..errors import UserError
from . import Done
from .options import Json, Model

FILES = ("input",)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Raise a video's frame rate, or slow it down. Without --factor, --fps or --slow, the rate is doubled."""

    model: Model
    input: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="IN")]
    """A video, or a folder of frames."""
    output: Annotated[str, tyro.conf.arg(aliases=["-o"], metavar="OUT")]
    """Ends in .mp4, .gif, .npy, or / for PNG frames. Only .mp4 has sound."""
    factor: int | None = None
    """Make this many frames of each one. Every original is kept."""
    fps: str | None = None
    """A constant frame rate for the output, such as 60, 59.94 or 60000/1001."""
    slow: str | None = None
    """Slow motion: last this many times as long. Alone, it keeps the frame rate."""
    input_fps: str | None = None
    """The frame rate of a folder of frames. By default 25."""
    crf: int = 17
    """Quality of an .mp4, from 0 (lossless) to 51."""
    mute: bool = False
    """Leave the sound out."""
    json: Json = False


def run(arguments: Arguments, load: Callable[[], Any]) -> Done:
    from ..media.outputs import check_output
    from ..media.reader import open_video

    check_output(arguments.output, [arguments.input, arguments.model])
    if not 0 <= arguments.crf <= 51:
        raise UserError("--crf must be from 0 to 51.")
    with open_video(arguments.input) as video:
        if (input_fps := rate_of("--input-fps", arguments.input_fps)) and video.timed:
            raise UserError(f"--input-fps is for folders of frames; {arguments.input} has a frame rate of its own.")
        retiming = retiming_of(input_fps or video.rate, arguments.factor, arguments.fps, arguments.slow)
        model = load()
        from .interpolation import interpolate_video

        done = interpolate_video(model, video, arguments.output, retiming, crf=arguments.crf, mute=arguments.mute)
    text = (
        f"Wrote {done.frames} frames ({done.new_frames} new) to {arguments.output}: "
        f"{done.seconds:.2f} s at {done.fps:.5g} a second. Scene cuts left sharp: {done.cuts}."
    )
    return Done({"output": arguments.output, **dataclasses.asdict(done)}, text)
