"""`frameloom interpolate`"""

from collections import Counter
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from ...clips.retiming import MAX_RATE, Retiming
from ..task import Ask, Input, Rate, Result, Task, Use

if TYPE_CHECKING:
    from ...clips.footage import Footage
    from .interpolator import Interpolator


class Interpolate(Task):
    """Raise a video's frame rate, or slow it down.

    Without --factor, --fps or --slow, the rate is doubled.
    """

    command = "interpolate"
    default_model = "builtin:bmbc"
    inputs = (Input("input", "video", "A video, or a folder of frames.", array="frames"),)

    factor: Annotated[int, Field(ge=1, le=MAX_RATE)] | None = None
    """Make this many frames of each one. Every original is kept, unless the video repeats frames."""
    fps: Rate | None = None
    """A constant frame rate for the output, such as 60, 59.94 or 60000/1001."""
    slow: Rate | None = None
    """Slow motion: last this many times as long. Alone, it keeps the frame rate."""
    input_fps: Rate | None = None
    """The frame rate of a folder of frames. By default 25."""
    keep_repeats: bool = False
    """Leave repeated frames (animation on twos, 24 inside 30, telecine) as they are, and do not even the motion."""
    pairwise: bool = False
    """Give only the frames at --times between each two neighbours, with no regard for cuts or repeats."""
    times: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1, max_length=MAX_RATE)] = (0.5,)
    """For --pairwise: 0 is the earlier frame, and 1 the later."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.factor and self.fps:
            raise ValueError("Give --factor or --fps, not both.")
        if self.slow and self.slow < 1:
            raise ValueError("--slow says how many times as long the video lasts, so half speed is --slow 2.")
        if (self.factor or self.fps or self.slow) if self.pairwise else self.times != (0.5,):
            raise ValueError("--times goes with --pairwise, and --factor, --fps and --slow without it.")
        return self

    @classmethod
    def uses(cls, config: Any) -> tuple[Use, ...]:
        video = Ask("input", "Video")
        repeats = Ask("keep_repeats", "Keep repeated frames", "They are otherwise replaced by motion.")
        factor = Ask("factor", "Frames for each one", "2 turns 30 frames a second into 60.")
        fps = Ask("fps", "New frame rate", "Such as 60 or 59.94.")
        slow = Ask("slow", "Times as long", "2 is half speed.")
        return (
            Use("Make it smoother", (video, factor, repeats), {"factor": 2}),
            Use("Set the frame rate", (video, fps, repeats), {"fps": 60}),
            Use("Slow it down", (video, slow, repeats), {"slow": 4}),
        )

    def run(self, model: "Interpolator", video: "Footage") -> Result:
        from ...clips.repeats import exposures
        from .stream import retimed

        if self.input_fps:
            video.assume(self.input_fps)
        if self.pairwise:
            made = (frame for pair in pairwise(video.at_rate(None)) for frame in model.interpolate(*pair, self.times))
            return Result(made, video.rate, length=video.length and (video.length - 1) * len(self.times))
        retiming, counts = self._retiming(video.rate), Counter(new_frames=0, source_frames=0, repeats=0, cuts=0)
        length = video.length and round(video.length / video.rate * retiming.slow * retiming.rate)
        frames = retimed(model, exposures(video, keep_repeats=self.keep_repeats), retiming, counts)
        return Result(frames, retiming.rate, video, retiming.slow, length, counts)

    def _retiming(self, rate: Fraction) -> Retiming:
        slow = self.slow or Fraction(1)
        if self.factor or self.fps:
            return Retiming(rate, self.factor or 1, self.fps, slow)
        if slow.denominator == 1:
            return Retiming(rate, slow.numerator if self.slow else 2, None, slow)
        return Retiming(rate, 1, rate, slow)
