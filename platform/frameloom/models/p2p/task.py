"""`frameloom generate`"""

import logging
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from ..task import Input, Length, Rate, Result, Size, Task

if TYPE_CHECKING:
    from .model import P2P

log = logging.getLogger(__name__)
Lengths = Annotated[
    tuple[Length, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int) else value),
    Field(min_length=1),
]


class Generate(Task):
    """Make a clip that passes through the given pictures.

    It leaves the first, passes through any others and arrives at the last.
    """

    command = "generate"
    inputs = (
        Input(
            "points",
            "picture",
            "Pictures, cropped and scaled to the model's size. For a skeleton model, .npy files of one 17×3 pose.",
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
    fps: Rate = Field(default=10, validate_default=True)
    """Frames a second of the output."""

    @classmethod
    def network_size(cls, config: Any) -> Size | None:
        size = config.validation().clips.size  # skeletons have none
        return size and Size(*size)

    def inputs_for(self, config: Any) -> tuple[Input, ...]:
        points = replace(self.inputs[0], many=not self.reconstruct)
        if config.model.network == "skeleton":
            return (replace(points, kind="poses", shape=(17, 3)),)
        return (replace(points, kind="video") if self.reconstruct else points,)

    def least_frames(self) -> int:
        return sum(self.segments or self.frames) * self.samples

    def run(self, model: "P2P", points: Any) -> Result:
        if not model.settings.descriptor:
            log.info("This is an SVG model: it takes the two points as the clip's first two frames, and aims at none.")
        lengths, draws = self.segments or self.frames, {"samples": self.samples, "seed": self.seed}
        if self.reconstruct:
            clips = model.reconstruct(islice(points if model.skeleton else points.at_rate(None), lengths[0]), **draws)
        else:
            if model.skeleton:  # a file may hold its pose as a clip of one
                points = [pose[0] if pose.shape[:-2] == (1,) else pose for pose in points]
            each = lengths if self.segments or len(lengths) > 1 else lengths[0]
            clips = model.generate(points, each, loop=self.loop, continuous=self.continuous, **draws)
        frames = model.side_by_side(clips)
        poses = (clips[0] if len(clips) == 1 else clips) if model.skeleton else None
        facts = {"samples": len(clips)}
        return Result(frames, self.fps, length=clips.shape[1], facts=facts, arrays={"clips": clips}, poses=poses)
