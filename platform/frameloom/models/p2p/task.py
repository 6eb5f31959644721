"""`frameloom generate`"""

import logging
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from ..task import ASK_FPS, ASK_SIZE, Ask, Input, Length, Rate, Result, Size, SizedTask, Use

if TYPE_CHECKING:
    from ...clips.footage import Footage
    from .model import P2P, Samples

log = logging.getLogger(__name__)
RATE = Fraction(10)
Lengths = Annotated[
    tuple[Length, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int) else value),
    Field(min_length=1),
]


class Generate(SizedTask):
    """Make a clip that passes through the given pictures.

    It leaves the first, passes through any others and arrives at the last.
    """

    command = "generate"
    inputs = (
        Input(
            "points",
            "picture",
            "Pictures, which are cropped and scaled to the first. For a skeleton model, .npy files of one 17×3 pose.",
            many=True,
        ),
    )

    frames: Lengths = Field(default=10, validate_default=True)
    """The whole clip's length, or one length for each pair of neighbouring points."""
    segments: tuple[Length, ...] = ()
    """One length for each pair of neighbouring points. MLflow's `predict` takes only one number as `frames`."""
    samples: int = 1
    """Different clips to draw. They are laid side by side."""
    seed: int = 0
    """Decides the samples."""
    loop: bool = False
    """Return to the first point."""
    continuous: bool = False
    """Start each stretch from the frame that the last one reached, not from the given point."""
    reconstruct: bool = False
    """Take one video (or array of poses) in place of points, and render its first frames again through the model."""
    fps: Rate | None = None
    """Frames a second of the output. By default 10; a reconstructed video keeps its own, and its sound."""

    @classmethod
    def network_size(cls, config: Any) -> Size | None:
        size = config.validation().clips.size  # skeletons have none
        return size and Size(*size)

    def inputs_for(self, config: Any) -> tuple[Input, ...]:
        points = replace(self.inputs[0], many=not self.reconstruct)
        if config.model.network == "skeleton":
            return (replace(points, kind="poses", shape=(17, 3)),)
        return (replace(points, kind="video") if self.reconstruct else points,)

    @classmethod
    def uses(cls, config: Any) -> tuple[Use, ...]:
        points = Ask("points", "Pictures", "Two or more. The clip passes through them in this order.")
        clip = Ask("points", "Video", "The model renders its first frames again.")
        if config.model.network == "skeleton":
            points = Ask("points", "Poses", "Two or more .npy files in order, each with one 17×3 pose.")
            clip = Ask("points", "Poses", "A .npy file of T×17×3 poses, whose first ones the model makes again.")
        samples = Ask("samples", "Different clips", "They are laid side by side.")
        seed = Ask("seed", "Seed", "Another number gives other clips.")
        options = Ask("frames", "Length in frames"), samples, seed, ASK_SIZE, ASK_FPS
        rebuild = Use("Rebuild a clip", (clip, *options), {"reconstruct": True})
        if not config.model.descriptor:
            return Use("Continue two frames", (points._replace(help="The clip's first two frames."), *options)), rebuild
        loop = Ask("loop", "Return to the start")
        continuous = Ask("continuous", "Never jump", "Each stretch starts from the frame that the last one reached.")
        return Use("From start to end", (points, *options, loop, continuous)), rebuild

    def reads_to_the_end(self) -> bool:
        return False

    def least_frames(self) -> int:
        return sum(self.segments or self.frames) * self.samples

    def run(self, model: "P2P", points: Any) -> Result:
        if not model.settings.descriptor:
            log.info("This is an SVG model: it takes the two points as the clip's first two frames, and aims at none.")
        if model.settings.network == "paper":
            size = model.settings.shape[::-1]
            log.info("The paper's network paints the pictures' centre at %d×%d. --size only scales that.", *size)
        if self.reconstruct and not model.skeleton:
            return self._reconstructed(model, points)
        if not model.skeleton:
            return self._result(model.through(points, self))
        if self.reconstruct:
            clips = model.again(points[: self._count], self).array()
        else:  # a file may hold its pose as a clip of one
            clips = model.through([pose[0] if pose.shape[:-2] == (1,) else pose for pose in points], self).array()
        drawn = self._result(model.figures(clips, self.output_size))
        return replace(drawn, arrays=lambda: {"clips": clips}, poses=clips[0] if len(clips) == 1 else clips)

    @property
    def _count(self) -> int:
        """Of the frames to reconstruct."""
        return (self.segments or self.frames)[0]

    def _result(self, samples: "Samples") -> Result:
        count, length = samples.shape[:2]
        return Result(
            samples.side_by_side(),
            self.fps or RATE,
            length=length,
            facts={"samples": count},
            arrays=lambda: {"clips": samples.array()},
        )

    def _reconstructed(self, model: "P2P", video: "Footage") -> Result:
        if self.fps or not video.has_clock:
            return self._result(model.again(islice(video.at_rate(None), self._count), self))
        if self.size or self.samples > 1 or not model.settings.warps:  # the video's pixel format has the video's size
            result = self._result(model.again(islice(video.at_rate(video.rate), self._count), self))
            return replace(result, rate=video.rate, source=video)
        from ...clips.footage import forked

        given, blanks = forked(islice(video, self._count), pictures=False)
        result = self._result(samples := model.again(given, self))
        frames = (
            replace(blank, picture=blank.format.from_rgb(step[0]))
            for blank, step in zip(blanks, samples.steps, strict=True)
        )
        return replace(result, frames=frames, rate=video.rate, source=video)
