"""`frameloom generate`"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from ..errors import UserError
from ..media import limits
from . import Done
from .options import Json, Model, check_fps, check_frames

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)
FILES = ("points",)


@dataclass(frozen=True)
class Arguments:
    """Make a clip that leaves the first picture, passes through any others and arrives at the last."""

    model: Model
    points: tyro.conf.Positional[tuple[str, ...]]
    """Pictures, cropped and scaled to the model's size. For a skeleton model, .npy files of one 17×3 pose."""
    output: Annotated[str, tyro.conf.arg(aliases=["-o"])]
    """Ends in .mp4, .gif, .npy, or / for PNG frames. Skeletons are drawn, except into .npy."""
    frames: tuple[int, ...] = (10,)
    """The whole clip's length, or one length for each pair of neighbouring points."""
    samples: int = 1
    """Different clips to draw. They are laid side by side."""
    seed: int = 0
    loop: bool = False
    """Return to the first point."""
    continuous: bool = False
    """Start each stretch from the frame that the last one reached, not from the given point."""
    reconstruct: bool = False
    """Take one video (or array of poses) in place of points, and render its first frames again through the model."""
    fps: float = 10
    """Frames a second of the output."""
    json: Json = False


def run(arguments: Arguments, load: Callable[[], Any]) -> Done:
    from ..media.writer import check_output, write_clip

    check_output(arguments.output, [*arguments.points, arguments.model])
    check_fps(arguments.fps)
    check_frames("--frames", *arguments.frames)
    if not arguments.frames or (arguments.reconstruct and len(arguments.points) != 1):
        raise UserError("--frames needs a number, and --reconstruct exactly one video.")
    limits.check_made(sum(arguments.frames) * arguments.samples)
    model = load()
    if not model.settings.descriptor:
        log.info("This is an SVG model: it takes the two points as the clip's first two frames, and aims at nothing.")

    if arguments.reconstruct:
        clip = _read_clip(arguments.points[0], arguments.frames[0], model)
        clips = model.reconstruct(clip, samples=arguments.samples, seed=arguments.seed)
    else:
        clips = model.generate(
            [_read_point(path, model) for path in arguments.points],
            arguments.frames if len(arguments.frames) > 1 else arguments.frames[0],
            samples=arguments.samples,
            seed=arguments.seed,
            loop=arguments.loop,
            continuous=arguments.continuous,
        )
    if model.skeleton and arguments.output.lower().endswith(".npy"):
        _save_poses(arguments.output, clips[0] if len(clips) == 1 else clips)
    else:
        write_clip(arguments.output, _side_by_side(model.draw(clips) if model.skeleton else clips), arguments.fps)
    result = {"output": arguments.output, "frames": clips.shape[1], "samples": len(clips)}
    return Done(result, f"Wrote {clips.shape[1]} frames to {arguments.output}.")


def _read_point(path: str, model: Any) -> "np.ndarray":
    from ..media.reader import read_image

    if not model.skeleton:
        return read_image(path, size=model.frame_shape[:2])
    pose = _read_poses(path)
    return pose[0] if pose.ndim == 3 and len(pose) == 1 else pose


def _read_clip(path: str, frames: int, model: Any) -> "np.ndarray":
    from itertools import islice

    import numpy as np

    from ..media.reader import open_video

    if model.skeleton:
        return _read_poses(path)[:frames]
    with open_video(path) as video:
        return np.array([frame for _, frame in islice(video.frames(size=model.frame_shape[:2]), max(0, frames))])


def _read_poses(path: str) -> "np.ndarray":
    import numpy as np

    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise UserError(f"This model takes poses in .npy files, and cannot read {path}: {error}") from None


def _save_poses(path: str, poses: "np.ndarray") -> None:
    import numpy as np

    from ..media.outputs import staged

    with staged(path) as partial, partial.open("wb") as file:
        np.save(file, poses)


def _side_by_side(clips: "np.ndarray") -> "np.ndarray":
    """S×T×H×W×3 as one clip, in rows of eight, or in a square where there are many."""
    import numpy as np

    columns = min(len(clips), max(8, math.isqrt(len(clips))))
    grid = np.concatenate([clips, np.zeros_like(clips[: -len(clips) % columns])])
    return np.concatenate([np.concatenate(grid[at : at + columns], 2) for at in range(0, len(grid), columns)], 1)
