"""`frameloom interpolate`"""

import dataclasses
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from ..errors import UserError
from ..media.retiming import Retiming
from .common import emit, load_for, parse

if TYPE_CHECKING:
    from ..media.reader import Video

MAX_FACTOR = 1000
NTSC = {text: Fraction(rate * 1000, 1001) for text, rate in
        {"23.976": 24, "23.98": 24, "29.97": 30, "47.952": 48, "59.94": 60, "119.88": 120}.items()}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Raise a video's frame rate, or slow it down. Without --factor, --fps or --slow, the rate is doubled."""

    model: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODEL")]
    """models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a model's folder."""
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
    json: bool = False
    """Print the result as JSON."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "interpolate")
    from ..media.outputs import check_output
    from ..media.reader import open_video

    check_output(arguments.output, [arguments.input, arguments.model])
    if not 0 <= arguments.crf <= 51:
        raise UserError("--crf must be from 0 to 51.")
    with open_video(arguments.input) as video:
        retiming = _retiming(arguments, video)
        model: Any = load_for("interpolate", arguments.model)
        from ..interpolation import interpolate_video
        from ..models.tensors import tune_host

        tune_host()
        done = interpolate_video(model, video, arguments.output, retiming, crf=arguments.crf, mute=arguments.mute)
    text = (
        f"Wrote {done.frames} frames ({done.new_frames} new) to {arguments.output}: "
        f"{done.seconds:.2f} s at {done.fps:.5g} a second. Scene cuts left sharp: {done.cuts}."
    )
    emit({"output": arguments.output, **dataclasses.asdict(done)}, text, as_json=arguments.json)


def _retiming(arguments: Arguments, video: "Video") -> Retiming:
    fps, input_fps = _number("--fps", arguments.fps), _number("--input-fps", arguments.input_fps)
    slow, factor = _number("--slow", arguments.slow) or Fraction(1), arguments.factor
    if factor is not None and fps:
        raise UserError("Give --factor or --fps, not both.")
    if factor is not None and not 1 <= factor <= MAX_FACTOR:
        raise UserError(f"--factor must be from 1 to {MAX_FACTOR}.")
    if slow < 1:
        raise UserError("--slow says how many times as long the video lasts, so half speed is --slow 2.")
    if input_fps and video.timed:
        raise UserError(f"--input-fps is for folders of frames; {arguments.input} has a frame rate of its own.")
    rate = input_fps or video.rate
    if not fps and not factor:
        if slow.denominator == 1:
            factor = slow.numerator if arguments.slow else 2
        else:
            fps = rate
    return Retiming(rate, factor or 1, fps, slow)


def _number(flag: str, text: str | None) -> Fraction | None:
    if text is None:
        return None
    try:
        top, _, bottom = text.partition("/")
        value = NTSC.get(text) or Fraction(float(top) / float(bottom or 1)).limit_denominator(1001)
    except (ValueError, ArithmeticError):
        raise UserError(f"{flag} takes a number, such as 60, 59.94 or 60000/1001, not {text}.") from None
    if not Fraction(1, 100) <= value <= MAX_FACTOR:
        raise UserError(f"{flag} must be from 0.01 to {MAX_FACTOR}.")
    return value
